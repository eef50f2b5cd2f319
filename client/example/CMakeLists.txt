# A project of its own, which uses the installed library. See docs/clients.md.
cmake_minimum_required(VERSION 3.25)
project(run_job LANGUAGES CXX)

find_package(traind 0.1 REQUIRED)

add_executable(run_job main.cc)
target_link_libraries(run_job PRIVATE traind::client traind::job_file)
