# Python's tests preload it into real processes.
add_library(faulty_disk SHARED faulty_disk.cc)
traind_configure(faulty_disk -O1)
set_target_properties(faulty_disk PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
traind_test(store_faults_test SOURCES store_faults_test.cc PRIVATE faulty_disk traind_jobs)
