traind_executable(product_limit SOURCES product_limit_main.cc PRIVATE traind_engine_cpu CLI11::CLI11)
traind_executable(sample_speed SOURCES sample_speed_main.cc PRIVATE traind_engine CLI11::CLI11)
add_dependencies(bench_programs product_limit sample_speed)

add_subdirectory(gpu)
add_subdirectory(service)
