#include "worker/engine/cuda/gpu_list.h"

#include <glob.h>

#include <cstdlib>
#include <exception>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/status_macros.h"
#include "worker/engine/cuda/cuda_backend.h"
#include "worker/engine/cuda/runtime.h"

namespace traind::engine {
namespace {

constexpr int kAmpere = 8;

template <typename... Parts>
absl::Status Unusable(const Parts&... parts) {
  return absl::FailedPreconditionError(absl::StrCat(parts..., ", or ask for the device 'cpu'"));
}

bool HasDeviceNodes() {
  glob_t nodes{};
  const bool found = glob("/dev/nvidia[0-9]*", GLOB_NOSORT, nullptr, &nodes) == 0;
  globfree(&nodes);
  return found;
}

FailedGpuCount LookAround(cudaError_t error) {
  FailedGpuCount count{.error = error, .has_device_nodes = HasDeviceNodes()};
  cudaDriverGetVersion(&count.driver_version);
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) count.visible_devices = visible;
  return count;
}

// Measuring free memory leaves this process with a context on the GPU.
absl::StatusOr<GpuInfo> Inspect(int index) try {
  cudaDeviceProp properties{};
  CheckCuda(cudaGetDeviceProperties(&properties, index), "describe it");
  if (properties.major < kAmpere) {
    return Unusable("GPU ", index, " (", properties.name, ") has compute capability ",
                    properties.major, ".", properties.minor,
                    ", and 8.0 (Ampere) is the least that works: leave it out of "
                    "CUDA_VISIBLE_DEVICES");
  }
  size_t free = 0;
  size_t total = 0;
  CheckCuda(cudaSetDevice(index), "select it");
  CheckCuda(cudaMemGetInfo(&free, &total), "measure its memory");
  return GpuInfo{properties.name, static_cast<int64_t>(free), static_cast<int64_t>(total)};
} catch (const std::exception& error) {
  return Unusable("GPU ", index, ": ", error.what(), ". Leave it out of CUDA_VISIBLE_DEVICES");
}

}  // namespace

absl::Status ExplainFailedCount(const FailedGpuCount& count) {
  const auto& visible = count.visible_devices;
  if (visible && (visible->empty() || visible->starts_with('-'))) return absl::OkStatus();
  const bool no_driver = count.driver_version == 0 || count.error == cudaErrorStubLibrary;
  if (!count.has_device_nodes && (no_driver || count.error == cudaErrorNoDevice)) {
    return absl::OkStatus();
  }
  if (no_driver) {
    return Unusable(
        "there are NVIDIA GPUs, but the driver's libcuda.so.1 cannot be loaded: install driver 580 "
        "or later (in a container, through NVIDIA's container toolkit)");
  }
  if (count.error == cudaErrorInsufficientDriver) {
    return Unusable("the NVIDIA driver runs CUDA ", count.driver_version / 1000, ".",
                    count.driver_version % 1000 / 10,
                    " at most, and 13.0 is needed: install driver 580 or later");
  }
  if (visible && count.error == cudaErrorNoDevice) {
    return Unusable("CUDA_VISIBLE_DEVICES names none of this machine's GPUs: correct it");
  }
  return Unusable("the NVIDIA GPUs cannot be used (", cudaGetErrorString(count.error),
                  "): see what nvidia-smi says");
}

absl::StatusOr<std::vector<GpuInfo>> ListCudaDevices() {
  std::vector<GpuInfo> gpus;
  int count = 0;
  if (const cudaError_t error = cudaGetDeviceCount(&count); error != cudaSuccess) {
    cudaGetLastError();
    RETURN_IF_ERROR(ExplainFailedCount(LookAround(error)));
    return gpus;
  }
  // Backwards, which leaves the first GPU selected, as it is by default.
  gpus.resize(count);
  for (int index = count - 1; index >= 0; --index) {
    ASSIGN_OR_RETURN(gpus[index], Inspect(index));
  }
  return gpus;
}

}  // namespace traind::engine
