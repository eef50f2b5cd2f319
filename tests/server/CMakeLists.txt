traind_test(server_test PRIVATE traind_jobs)
