file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.cc)
list(REMOVE_ITEM sources main.cc)
traind_library(traind_agent SOURCES ${sources}
  PUBLIC traind_daemon traind_data traind_rpc traind_spec traind_storage traind_task
  PRIVATE re2::re2 yaml-cpp::yaml-cpp)
traind_program(traind-worker SOURCES main.cc OPTIMIZE -O0 PRIVATE traind_agent CLI11::CLI11)
target_compile_definitions(traind-worker PRIVATE "TRAIND_VERSION=\"${PROJECT_VERSION}\"")
