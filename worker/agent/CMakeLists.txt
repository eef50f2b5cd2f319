traind_library(traind_agent
  PUBLIC traind_daemon traind_data traind_rpc traind_spec traind_storage traind_task)
traind_program(traind-worker SOURCES main.cc OPTIMIZE -O0 PRIVATE traind_agent CLI11::CLI11)
target_compile_definitions(traind-worker PRIVATE "TRAIND_VERSION=\"${PROJECT_VERSION}\"")
