traind_test(client_test PRIVATE trainctl_verbs)
target_compile_definitions(client_test PRIVATE "TRAIND_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\"")

file(GLOB sources CONFIGURE_DEPENDS
  job_file/*.cc "${PROJECT_SOURCE_DIR}/client/job_file/*.cc" "${PROJECT_SOURCE_DIR}/common/spec/*.cc")
traind_sanitized_test(job_file_test SOURCES ${sources} PRIVATE traind_job_file yaml-cpp::yaml-cpp
                      utf8_range::utf8_validity)
target_compile_definitions(job_file_test PRIVATE "TRAIND_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\"")
