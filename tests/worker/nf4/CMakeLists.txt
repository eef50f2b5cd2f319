set(model "${PROJECT_SOURCE_DIR}/worker/model")
traind_sanitized_test(nf4_test
  SOURCES nf4_test.cc "${model}/bitsandbytes.cc" "${model}/nf4.cc" "${model}/nf4_source.cc"
          "${model}/stored_quantization.cc"
  PRIVATE traind_model nlohmann_json::nlohmann_json)
