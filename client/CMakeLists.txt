# What any program needs to talk to a coordinator, and to read job.yaml.
traind_library(traind_client PUBLIC traind_rpc traind_spec absl::time)
traind_library(traind_job_file FOLDER job_file PUBLIC traind_job_reader PRIVATE utf8_range::utf8_validity)

# A test builds the example against the installed library. It is here for clang-tidy.
traind_executable(client_example SOURCES example/main.cc PRIVATE traind_client traind_job_file)
set_target_properties(client_example PROPERTIES EXCLUDE_FROM_ALL ON)

# The parts of trainctl.
traind_library(trainctl_private_cluster FOLDER private_cluster PUBLIC traind_client)
traind_library(trainctl_terminal FOLDER terminal PUBLIC absl::strings absl::str_format)
traind_library(trainctl_views FOLDER views
  PUBLIC trainctl_terminal traind_report absl::time nlohmann_json::nlohmann_json
  PRIVATE traind_spec)
traind_library(trainctl_doctor FOLDER doctor OPTIMIZE -O0
  PUBLIC trainctl_private_cluster PRIVATE traind_model trainctl_terminal)
traind_library(trainctl_verbs FOLDER trainctl OPTIMIZE -O0
  PUBLIC traind_job_file traind_report traind_scoring trainctl_doctor trainctl_private_cluster
         trainctl_views
  PRIVATE CLI11::CLI11)
include("${PROJECT_SOURCE_DIR}/cmake/embed.cmake")
traind_embed(trainctl_verbs
  trainctl/starter/job.yaml trainctl/starter/train.jsonl ../configs/job.schema.json)
set_source_files_properties(trainctl/arguments.cc
  PROPERTIES COMPILE_DEFINITIONS "TRAIND_VERSION=\"${PROJECT_VERSION}\"")
traind_program(trainctl SOURCES trainctl/main.cc PRIVATE trainctl_verbs absl::log_globals)
