traind_library(common
  PUBLIC absl::status absl::statusor absl::strings absl::str_format Threads::Threads
  PRIVATE OpenSSL::Crypto)
traind_library(traind_spec FOLDER spec PUBLIC common traind_proto absl::time)
traind_library(traind_rpc FOLDER rpc PUBLIC common traind_proto PRIVATE nlohmann_json::nlohmann_json)
traind_library(traind_daemon FOLDER daemon
  PUBLIC common absl::synchronization absl::time
  PRIVATE nlohmann_json::nlohmann_json prometheus-cpp::pull spdlog::spdlog)
