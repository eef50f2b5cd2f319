# The contracts that the back ends implement.
add_library(traind_engine_ops INTERFACE)
target_link_libraries(traind_engine_ops INTERFACE traind_plan)

traind_library(traind_engine_reference FOLDER ops/reference
  PUBLIC traind_engine_ops PRIVATE torch::cpu)

traind_library(traind_engine_cpu_ops FOLDER ops/cpu OPTIMIZE -O2
  PUBLIC traind_engine_ops PRIVATE hwy::hwy)
# That leaves SSE2, AVX2, and AVX-512 with and without bf16 products.
target_compile_definitions(traind_engine_cpu_ops PRIVATE
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_AVX3_SPR|HWY_AVX10_2)")
# Highway includes each source again for each of those.
set_target_properties(traind_engine_cpu_ops PROPERTIES UNITY_BUILD OFF)
traind_library(traind_engine_cpu FOLDER device PUBLIC traind_engine_cpu_ops)

traind_library(traind_engine_parallel FOLDER parallel PUBLIC traind_engine_cpu PRIVATE ucc::ucc)
traind_library(traind_engine_twin_check FOLDER checks OPTIMIZE -O2
  PUBLIC traind_engine_parallel traind_engine_reference)
traind_library(traind_engine_base FOLDER base OPTIMIZE -O2
  PUBLIC traind_engine_parallel PRIVATE xxhash::xxhash)
traind_library(traind_engine_stages FOLDER stages PUBLIC traind_engine_base absl::inlined_vector)
traind_library(traind_engine_core FOLDER core PUBLIC traind_engine_stages)
traind_library(traind_engine_export FOLDER export OPTIMIZE -O2
  PUBLIC traind_engine_core PRIVATE traind_gguf)
traind_library(traind_engine_generate FOLDER generate
  PUBLIC traind_engine_core traind_engine_cuda traind_engine_twin_check)
traind_library(traind_engine_train FOLDER train
  PUBLIC traind_engine_core traind_engine_twin_check traind_engine_export PRIVATE xxhash::xxhash)

add_subdirectory(cuda)
traind_library(traind_engine PUBLIC traind_engine_train traind_engine_generate traind_engine_cuda)
