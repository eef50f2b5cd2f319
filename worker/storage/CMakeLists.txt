find_package(aws-cpp-sdk-core CONFIG REQUIRED)
find_package(aws-cpp-sdk-s3 CONFIG REQUIRED)

# Only s3_client.cc includes the SDK's headers, which are slow to compile.
traind_library(traind_storage
  PUBLIC traind_model traind_spec absl::time PRIVATE absl::synchronization aws-cpp-sdk-s3 aws-cpp-sdk-core)
