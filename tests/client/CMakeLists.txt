traind_test(client_test PRIVATE trainctl_verbs)
target_compile_definitions(client_test PRIVATE "TRAIND_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\"")
