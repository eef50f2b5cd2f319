# Each library may depend only on those above it.
traind_library(traind_access FOLDER access PUBLIC traind_daemon traind_rpc)
traind_library(traind_monitoring FOLDER monitoring PUBLIC traind_daemon traind_report
  PRIVATE traind_spec)
traind_library(traind_store FOLDER store PUBLIC traind_daemon traind_rpc PRIVATE SQLite3::SQLite3)
traind_library(traind_scheduler FOLDER scheduler PUBLIC traind_job)
traind_library(traind_cluster FOLDER cluster PUBLIC traind_daemon traind_scheduler)
traind_library(traind_outputs FOLDER outputs
  PUBLIC traind_store PRIVATE traind_report traind_job traind_scoring absl::crc32c
  nlohmann_json::nlohmann_json)
traind_library(traind_sweeps FOLDER sweeps
  PUBLIC traind_outputs PRIVATE traind_report traind_spec nlohmann_json::nlohmann_json)
traind_library(traind_jobs FOLDER jobs PUBLIC traind_cluster traind_sweeps)

set(descriptions)
foreach(name IN ITEMS error_info health)
  set(source "${CMAKE_CURRENT_BINARY_DIR}/${name}.pb.cc")
  add_custom_command(OUTPUT "${source}" DEPENDS rpc/${name}.proto
    COMMAND protobuf::protoc "--proto_path=${CMAKE_CURRENT_SOURCE_DIR}/rpc"
            "--cpp_out=${CMAKE_CURRENT_BINARY_DIR}" ${name}.proto)
  list(APPEND descriptions "${source}")
endforeach()
set_source_files_properties(${descriptions} PROPERTIES COMPILE_OPTIONS -w)

file(GLOB sources CONFIGURE_DEPENDS *.cc rpc/*.cc)
traind_program(traind SOURCES ${sources} ${descriptions}
  PRIVATE traind_access traind_job_reader traind_jobs traind_monitoring OpenSSL::SSL
          gRPC::grpc++_reflection CLI11::CLI11)
set_source_files_properties(main.cc PROPERTIES
  COMPILE_DEFINITIONS "TRAIND_VERSION=\"${PROJECT_VERSION}\"" COMPILE_OPTIONS -O0)
