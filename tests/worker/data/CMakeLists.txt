traind_test(data_test PRIVATE traind_data)
add_subdirectory(files)
add_subdirectory(rows)
