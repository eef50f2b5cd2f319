# One folder is one target, made of the sources in it. OPTIMIZE overrides the default -O1, which
# builds twice as fast as -O2 and is enough wherever the time is not spent in our own loops.

add_custom_target(programs)
add_custom_target(bench_programs)
add_custom_target(generated_sources)

function(traind_configure name optimize)
  if(NOT optimize)
    set(optimize -O1)
  endif()
  target_include_directories(${name} PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>")
  target_compile_definitions(${name} PRIVATE NDEBUG)
  target_compile_options(${name} PRIVATE ${optimize}
    "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Werror;-Wno-missing-field-initializers>"
    "$<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings>")
  target_link_options(${name} PRIVATE -Wl,--as-needed)
endfunction()

macro(traind_parse_arguments)
  cmake_parse_arguments(arg "" "FOLDER;OPTIMIZE" "PUBLIC;PRIVATE;SOURCES" ${ARGN})
  if(NOT arg_SOURCES)
    if(NOT arg_FOLDER)
      set(arg_FOLDER .)
    endif()
    file(GLOB arg_SOURCES CONFIGURE_DEPENDS "${arg_FOLDER}/*.cc" "${arg_FOLDER}/*.cu")
    list(FILTER arg_SOURCES EXCLUDE REGEX "main\\.cc$")
  endif()
endmacro()

# traind_library(name [FOLDER dir | SOURCES file...] [OPTIMIZE flag] [PUBLIC dep...] [PRIVATE dep...])
function(traind_library name)
  traind_parse_arguments(${ARGN})
  add_library(${name} STATIC ${arg_SOURCES})
  traind_configure(${name} "${arg_OPTIMIZE}")
  target_link_libraries(${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()

function(traind_executable name)
  traind_parse_arguments(${ARGN})
  add_executable(${name} ${arg_SOURCES})
  traind_configure(${name} "${arg_OPTIMIZE}")
  target_link_libraries(${name} PRIVATE ${arg_PRIVATE})
endfunction()

# A program for users, in build/bin.
function(traind_program name)
  traind_executable(${name} ${ARGN})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
  add_dependencies(programs ${name})
endfunction()

# A GoogleTest program, in build/tests.
function(traind_test name)
  traind_executable(${name} OPTIMIZE -O0 ${ARGN})
  target_link_libraries(${name} PRIVATE test_support GTest::gmock_main)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
endfunction()

# A test under AddressSanitizer and UBSan. Only its SOURCES are instrumented, so list the parser's
# own files there, beside the test's.
function(traind_sanitized_test name)
  traind_test(${name} ${ARGN})
  set(flags -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_compile_options(${name} PRIVATE ${flags})
  target_link_options(${name} PRIVATE ${flags})
endfunction()
