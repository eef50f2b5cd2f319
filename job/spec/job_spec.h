#ifndef TRAIND_JOB_SPEC_JOB_SPEC_H_
#define TRAIND_JOB_SPEC_JOB_SPEC_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "job/spec/job_keys.h"
#include "traind/v1/job_spec.pb.h"

namespace traind {

struct SpecProblem {
  // Such as "train.learning_rate".
  std::string field;
  // Reads on from the field, such as "must be at least 0, not -1".
  std::string message;
};

// Everything that is wrong with the keys that are set, and the required ones that are not.
// `model.source` must already be a hub id, an absolute path or an s3:// URI.
std::vector<SpecProblem> CheckSpec(const v1::JobSpec& spec);

// Takes `LINEAR` for `linear`. A value that is no choice in any letter case stays as it is.
void NormalizeChoices(v1::JobSpec& spec);
// Fills every default that does not depend on the model, the data or an initial adapter.
v1::JobSpec WithDefaults(v1::JobSpec spec);

// Every file or URI of `data.train`, and of `data.eval`.
std::vector<std::string> TrainFiles(const v1::JobSpec& spec);
std::vector<std::string> EvalFiles(const v1::JobSpec& spec);
// By `data.eval` or by `data.eval_fraction`.
bool HasEvaluation(const v1::JobSpec& spec);
// Whether the objective is any but `sft`.
bool LearnsPreferences(const v1::JobSpec& spec);
// False only for an evaluation of the base.
bool HasAdapter(const v1::JobSpec& spec);
// Of an evaluation, where it sets a limit.
std::optional<int64_t> MaxAnswerTokens(const v1::JobSpec& spec);

// Whether `data.template` names a file.
bool HasTemplateFile(const v1::JobSpec& spec);
// Whether `model.source` is a folder on a worker, rather than a hub id or an s3:// URI.
bool HasLocalModel(const v1::JobSpec& spec);
// The revision by which an adapter names its base. Empty unless that is on the hub.
std::string HubRevision(const v1::JobSpec& spec);

// Reads a size such as "20GiB", "1.5 GB" or "512MiB". The unit is required.
absl::StatusOr<int64_t> ParseByteSize(std::string_view text);
// Reads a time such as "90s", "1h30m" or "2d". The unit is required.
absl::StatusOr<absl::Duration> ParseDuration(std::string_view text);

// Whether a job or a worker may have this label. The message reads on from the place.
absl::Status CheckLabel(std::string_view name, std::string_view value);

}  // namespace traind

#endif  // TRAIND_JOB_SPEC_JOB_SPEC_H_
