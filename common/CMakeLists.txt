traind_library(common
  PUBLIC absl::status absl::statusor absl::strings absl::str_format Threads::Threads
  PRIVATE OpenSSL::Crypto)
