traind_test(data_test PRIVATE traind_data)
