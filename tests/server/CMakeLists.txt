traind_test(server_test PRIVATE traind_access traind_jobs traind_monitoring prometheus-cpp::core)
