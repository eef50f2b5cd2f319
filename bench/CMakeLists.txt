traind_executable(product_limit SOURCES product_limit_main.cc PRIVATE traind_engine_cpu CLI11::CLI11)
add_dependencies(bench_programs product_limit)

add_subdirectory(gpu)
add_subdirectory(service)
