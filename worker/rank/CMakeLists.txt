file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
traind_program(traind-rank SOURCES ${sources}
  PRIVATE traind_data traind_engine traind_task absl::synchronization CLI11::CLI11
          nlohmann_json::nlohmann_json utf8_range::utf8_validity)
set_source_files_properties(main.cc PROPERTIES
  COMPILE_DEFINITIONS "TRAIND_VERSION=\"${PROJECT_VERSION}\"" COMPILE_OPTIONS -O0)
