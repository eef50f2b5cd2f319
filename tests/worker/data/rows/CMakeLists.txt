set(data "${PROJECT_SOURCE_DIR}/worker/data")
file(GLOB sources CONFIGURE_DEPENDS *.cc "${data}/rows/*.cc")
list(APPEND sources "${data}/text/long_text.cc" "${data}/text/tokenizer_config.cc")
traind_sanitized_test(rows_test SOURCES ${sources} PRIVATE traind_data nlohmann_json::nlohmann_json)
