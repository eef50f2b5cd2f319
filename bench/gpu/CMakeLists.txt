traind_library(random_job SOURCES random_job.cc PUBLIC traind_engine_train)
traind_executable(gpu_job SOURCES job_main.cc
  PRIVATE random_job traind_engine absl::flags absl::flags_parse)
