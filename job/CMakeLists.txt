traind_library(traind_spec FOLDER spec PUBLIC common traind_proto absl::time)
traind_library(traind_job_reader FOLDER file
  PUBLIC traind_spec PRIVATE yaml-cpp::yaml-cpp utf8_range::utf8_validity)
# What the coordinator, the worker and its ranks must agree on about a job.
traind_library(traind_job PUBLIC traind_plan traind_spec absl::time)
traind_library(traind_scoring FOLDER scoring PUBLIC traind_rpc nlohmann_json::nlohmann_json
  PRIVATE traind_model traind_report)

include("${PROJECT_SOURCE_DIR}/cmake/embed.cmake")
traind_library(traind_report FOLDER report PUBLIC traind_rpc PRIVATE nlohmann_json::nlohmann_json)
file(GLOB page CONFIGURE_DEPENDS report/page/*)
traind_embed(traind_report ${page})
