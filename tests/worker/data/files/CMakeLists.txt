set(data "${PROJECT_SOURCE_DIR}/worker/data")
traind_sanitized_test(data_files_test
  SOURCES row_file_test.cc "${data}/row_file.cc"
  PRIVATE traind_data nlohmann_json::nlohmann_json)
target_compile_definitions(data_files_test PRIVATE "SAMPLES=\"${CMAKE_CURRENT_SOURCE_DIR}\"")
