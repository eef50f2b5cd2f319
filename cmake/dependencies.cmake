# First, or a package below would add -pthread only from the second configure on, and so rebuild all.
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
find_package(absl CONFIG REQUIRED)
find_package(Protobuf CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED)
find_package(re2 CONFIG REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(yaml-cpp CONFIG REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(re2 CONFIG REQUIRED)
find_package(hwy CONFIG REQUIRED)
find_package(GTest CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(CURL REQUIRED)
find_package(SQLite3 REQUIRED)
find_package(CUDAToolkit REQUIRED)

function(import_libraries name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "INCLUDE;LINK")
  add_library(${name} INTERFACE IMPORTED GLOBAL)
  target_include_directories(${name} SYSTEM INTERFACE ${arg_INCLUDE})
  target_link_libraries(${name} INTERFACE ${arg_LINK})
endfunction()

set(env "${TRAIND_TOOLCHAIN}")
import_libraries(xxhash::xxhash INCLUDE "${env}/include" LINK "${env}/lib/libxxhash.so")
import_libraries(ggml::base INCLUDE "${env}/include" LINK "${env}/lib/libggml-base.so")
import_libraries(ucc::ucc INCLUDE "${env}/include" LINK "${env}/lib/libucc.so")

# LibTorch, NCCL and cuBLAS come from the torch wheel. Its headers hold an old copy of Protobuf's,
# so link torch::* privately, and never into a target that includes gRPC.
set(wheels "${env}/lib/python3.12/site-packages")
import_libraries(torch::cpu
  INCLUDE "${wheels}/torch/include"
  LINK "${wheels}/torch/lib/libtorch_cpu.so" "${wheels}/torch/lib/libc10.so")
import_libraries(torch::c10_cuda
  INCLUDE "${wheels}/nvidia/cu13/include" LINK torch::cpu "${wheels}/torch/lib/libc10_cuda.so")
import_libraries(torch::cuda
  LINK torch::c10_cuda
       "-Wl,--push-state,--no-as-needed,${wheels}/torch/lib/libtorch_cuda.so,--pop-state")
import_libraries(nvidia::nccl
  INCLUDE "${wheels}/nvidia/nccl/include" LINK "${wheels}/nvidia/nccl/lib/libnccl.so.2")
import_libraries(nvidia::cublaslt
  INCLUDE "${wheels}/nvidia/cu13/include" LINK "${wheels}/nvidia/cu13/lib/libcublasLt.so.13")
