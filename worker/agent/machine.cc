#include "worker/agent/machine.h"

#include <google/protobuf/util/json_util.h>

#include "absl/strings/str_join.h"
#include "common/host_resources.h"
#include "common/status_macros.h"
#include "traind/v1/rank.pb.h"
#include "worker/agent/ranks/process.h"

namespace traind::agent {
namespace {

// The second is how GPUs appear under WSL.
bool HasGpuDevices() {
  std::error_code ignored;
  return std::filesystem::exists("/dev/nvidiactl", ignored) ||
         std::filesystem::exists("/dev/dxg", ignored);
}

absl::StatusOr<v1::GpuList> ListGpus(const Path& rank_program) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Process> process,
                   Process::Start({rank_program.native(), "devices"}, {}));
  v1::GpuList gpus;
  std::vector<std::string> other_lines;
  process->ReadLines([&](std::string_view line) {
    v1::GpuList listed;
    if (google::protobuf::util::JsonStringToMessage(line, &listed).ok()) {
      gpus = listed;
    } else {
      other_lines.emplace_back(line);
    }
  });
  const Process::Exit exit = process->AwaitExit();
  if (exit.ok()) return gpus;
  return absl::FailedPreconditionError(
      absl::StrCat("this machine's GPUs cannot be used: ",
                   other_lines.empty() ? "the search for them " + exit.Describe()
                                       : absl::StrJoin(other_lines, " "),
                   "; to train on the CPU instead, ask for device cpu"));
}

absl::Status DescribeGpus(const v1::GpuList& list, std::optional<int> slots, v1::WorkerInfo& info) {
  if (slots > list.gpus_size()) {
    return BadInput("--slots is ", *slots, ", but each rank needs a GPU and there are ",
                    list.gpus_size());
  }
  info.set_device(v1::DEVICE_KIND_CUDA);
  info.set_device_name(list.gpus(0).name());
  info.set_slots(slots.value_or(list.gpus_size()));
  for (int slot = 0; slot < info.slots(); ++slot)
    info.add_memory_bytes(list.gpus(slot).free_bytes());
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::WorkerInfo> DescribeMachine(const std::string& device, std::optional<int> slots,
                                               const Path& rank_program) {
  v1::WorkerInfo info;
  info.set_cores(UsableCores());
  if (device != "cpu" && HasGpuDevices()) {
    ASSIGN_OR_RETURN(const v1::GpuList list, ListGpus(rank_program));
    if (!list.gpus().empty()) {
      RETURN_IF_ERROR(DescribeGpus(list, slots, info));
      ASSIGN_OR_RETURN(const int64_t host_memory, AvailableMemory());
      info.set_host_memory_bytes(host_memory);
      return info;
    }
  }
  if (device == "cuda") {
    return BadInput(
        "device cuda was asked for, but this machine has no NVIDIA GPU that "
        "CUDA_VISIBLE_DEVICES allows");
  }
  ASSIGN_OR_RETURN(const int64_t memory, AvailableMemory());
  info.set_device(v1::DEVICE_KIND_CPU);
  info.set_device_name(
      absl::StrCat("CPU (", info.cores(), info.cores() == 1 ? " core)" : " cores)"));
  info.set_slots(slots.value_or(info.cores()));
  info.add_memory_bytes(memory);
  return info;
}

}  // namespace traind::agent
