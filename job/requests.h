#ifndef TRAIND_JOB_REQUESTS_H_
#define TRAIND_JOB_REQUESTS_H_

#include <map>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "job/data_options.h"
#include "plan/engine_options.h"
#include "traind/v1/worker_service.pb.h"

// The one translation of a spec that has its defaults. The coordinator, the worker and every rank
// go through it, and so arrive at the same plan.
namespace traind {

// Also for the flags of `generate` and `merge`.
std::map<std::string, std::optional<DType>> DTypeChoices();
std::map<std::string, std::optional<GgufType>> GgufTypeChoices();
DeviceKind DeviceKindOf(v1::DeviceKind kind);
absl::StatusOr<ObjectiveOptions> ObjectiveOf(const v1::JobSpec& spec);
BatchOptions BatchOptionsOf(const v1::JobSpec& spec);
// Without the trainable tokens, whose ids only the preparation knows; and with them.
absl::StatusOr<LoraConfig> LoraConfigOf(const v1::LoraSpec& spec, const ModelConfig& model);
absl::StatusOr<LoraConfig> LoraConfigOf(const v1::PreparedJob& job, const ModelConfig& model);
// Leaves the folders, the templates and the time to the caller.
absl::StatusOr<DataOptions> DataOptionsOf(const v1::JobSpec& spec, const ModelConfig& model);

// Leaves the device and the budgets to the caller.
absl::StatusOr<PlanRequest> PlanRequestOf(const v1::PreparedJob& job);
// With the attempt's device and budgets.
absl::StatusOr<engine::JobOptions> JobOptionsOf(const v1::RunTask& run);

}  // namespace traind

#endif  // TRAIND_JOB_REQUESTS_H_
