traind_executable(service_load SOURCES main.cc simulated_worker.cc
  PRIVATE traind_daemon traind_rpc CLI11::CLI11 nlohmann_json::nlohmann_json)
add_dependencies(bench_programs service_load)
