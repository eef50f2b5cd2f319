file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/gguf_file\\.cc$")
traind_library(traind_model SOURCES ${sources}
  PUBLIC common absl::time
  PRIVATE nlohmann_json::nlohmann_json CURL::libcurl OpenSSL::Crypto absl::cord absl::synchronization
          re2::re2)
# Every weight passes through these loops while it is loaded.
set_source_files_properties(dtype.cc quantization/nf4.cc quantization/nf4_source.cc
  quantization/packed_reader.cc quantization/scaled_weights.cc unlearned_rows.cc
  PROPERTIES COMPILE_OPTIONS -O3)
# The linker takes a unit whole. With these apart, only programs that download need libcurl.
set_source_files_properties(model_folder.cc adapters/trained_base.cc hub/settings.cc
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
# Apart, so that only the engine needs ggml.
traind_library(traind_gguf SOURCES gguf/gguf_file.cc PUBLIC traind_model PRIVATE ggml::base)
