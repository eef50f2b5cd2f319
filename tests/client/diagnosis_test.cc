#include "client/doctor/diagnosis.h"

#include "client/doctor/capture.h"
#include "common/bytes.h"
#include "tests/support/testing.h"

namespace traind::doctor {
namespace {

using testing::HasSubstr;

Machine WithGpus(int count) {
  const Folder roomy = {"/roomy", 100 * kGiB};
  v1::GpuList gpus;
  for (int index = 0; index < count; ++index) gpus.add_gpus()->set_name("H100");
  return {.driver =
              count > 0 ? "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.65.06" : "",
          .has_nvidia_card = count > 0,
          .gpus = gpus,
          .shared_memory = roomy,
          .state = roomy,
          .model_cache = roomy,
          .here = roomy};
}

// A line for each finding that did not pass.
std::string Faults(const Machine& machine, bool has_server = false) {
  std::string lines;
  for (const auto& [check, cure] : DiagnoseMachine(machine, has_server)) {
    if (check.outcome() == v1::CHECK_OUTCOME_PASSED) continue;
    const char* outcome = check.outcome() == v1::CHECK_OUTCOME_FAILED ? " failed: " : " warned: ";
    lines += check.name() + outcome + check.detail() + "; " + cure + "\n";
  }
  return lines;
}

TEST(Diagnosis, AFitMachineHasNoFaults) {
  EXPECT_EQ(Faults(WithGpus(0)), "");
  EXPECT_EQ(Faults(WithGpus(8)), "");
}

TEST(Diagnosis, AnOldDriverFailsOnlyIfCudaRefusesIt) {
  Machine machine = WithGpus(1);
  machine.driver = "NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.129.03  Thu Oct 19 2023";
  EXPECT_EQ(Faults(machine), "");
  machine.gpus = absl::FailedPreconditionError("CUDA 12.2 at most");
  EXPECT_THAT(Faults(machine), HasSubstr("driver failed: NVIDIA 535.129.03 is too old; install"));
  EXPECT_THAT(Faults(machine), HasSubstr("devices failed: CUDA 12.2 at most"));
}

TEST(Diagnosis, ACardWithNoDriverIsNotTakenForNoCard) {
  Machine machine = WithGpus(0);
  machine.has_nvidia_card = true;
  EXPECT_THAT(Faults(machine), HasSubstr("driver warned: there is an NVIDIA card"));
}

TEST(Diagnosis, SeveralGpusNeedMoreSharedMemory) {
  Machine one = WithGpus(1);
  Machine two = WithGpus(2);
  one.shared_memory.free_bytes = two.shared_memory.free_bytes = 512 * kMiB;
  EXPECT_EQ(Faults(one), "");
  EXPECT_THAT(Faults(two), HasSubstr("shared_memory warned: only 512 MiB"));
  EXPECT_THAT(Faults(two), HasSubstr("--shm-size"));
}

TEST(Diagnosis, AFullDiskFailsUnlessJobsRunElsewhere) {
  Machine machine = WithGpus(0);
  machine.state.free_bytes = kMiB;
  EXPECT_THAT(Faults(machine), HasSubstr("disk_state failed: only 1 MiB"));
  EXPECT_THAT(Faults(machine, /*has_server=*/true), HasSubstr("disk_state warned"));
}

TEST(Capture, GivesUpOnAProgramThatHangs) {
  EXPECT_THAT(Capture("/bin/sleep", "600", absl::Milliseconds(20), absl::OkStatus),
              FailsWith(absl::StatusCode::kDeadlineExceeded, "no answer"));
}

}  // namespace
}  // namespace traind::doctor
