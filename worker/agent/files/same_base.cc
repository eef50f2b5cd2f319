#include "worker/agent/files/same_base.h"

#include <algorithm>
#include <map>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_join.h"
#include "absl/synchronization/mutex.h"
#include "common/printable.h"
#include "common/sha256.h"
#include "common/status_macros.h"
#include "job/base_check.h"
#include "job/spec/job_spec.h"
#include "model/model_files.h"
#include "model/weights/checkpoint.h"
#include "model/weights/fingerprint.h"
#include "model/weights/weight_files.h"
#include "worker/agent/files/model_stamp.h"
#include "worker/agent/files/tokenizer_hash.h"

namespace traind::agent {
namespace {

absl::StatusOr<std::string> ReadAndHash(const TaskContext& context, const Path& folder) {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ListWeightFiles(folder));
  Sha256 hash;
  std::string chunk;
  for (const std::string& name : names) {
    ASSIGN_OR_RETURN(const File file, OpenModelFile(folder / name));
    ASSIGN_OR_RETURN(const int64_t size, file.Size());
    hash.Add(absl::StrCat(name, " ", size, "\n"));
    for (int64_t done = 0; done < size; done += std::ssize(chunk)) {
      RETURN_IF_ERROR(context.CheckStop());
      chunk.resize(std::min(4 * kMiB, size - done));
      RETURN_IF_ERROR(file.ReadAt(done, chunk.data(), std::ssize(chunk)));
      hash.Add(chunk);
    }
  }
  return hash.Finish();
}

absl::StatusOr<std::string> HashSample(const ModelFolder& model) {
  ASSIGN_OR_RETURN(const auto weights, OpenCheckpoint(model.path, model.config));
  ASSIGN_OR_RETURN(const WeightsFingerprint fingerprint, FingerprintOf(model.config, *weights));
  return Sha256().Add(absl::StrJoin(fingerprint.all, " ")).Finish();
}

absl::Status RefuseChanged(const TaskContext& context, std::string_view part,
                           std::string_view verb) {
  return FailCheck(context, kSameBaseCheck,
                   absl::StrCat("the ", part, " of ", context.task.spec().model().source(), " ",
                                verb, " changed since the job was prepared; submit the job again"));
}

}  // namespace

BaseWatch::BaseWatch(const TaskContext& context) {
  const v1::JobSpec& spec = context.task.spec();
  // A folder that the job may not read is refused when it is opened.
  if (!HasLocalModel(spec) || !context.node.models.Check(spec.model().source()).ok()) return;
  folder_ = spec.model().source();
  stamp_ = StampModel(folder_);
}

bool BaseWatch::HasChanged() const { return !folder_.empty() && StampModel(folder_) != stamp_; }

absl::Status BaseWatch::CheckReadWhole() const {
  if (!HasChanged()) return absl::OkStatus();
  return absl::InternalError(
      absl::StrCat("the files of ", folder_.native(), " changed while they were being read"));
}

absl::StatusOr<std::string> HashWeights(const TaskContext& context, const ModelFolder& model) {
  if (context.task.spec().has_evaluation()) return HashSample(model);
  const Path& folder = model.path;
  struct Hashed {
    std::string stamp, sha256;
  };
  static absl::NoDestructor<absl::Mutex> mutex;
  static absl::NoDestructor<std::map<Path, Hashed>> known;
  const std::string stamp = StampModel(folder);
  {
    absl::MutexLock lock(*mutex);
    const auto found = known->find(folder);
    if (found != known->end() && found->second.stamp == stamp) return found->second.sha256;
  }
  ASSIGN_OR_RETURN(std::string sha256, ReadAndHash(context, folder));
  if (StampModel(folder) != stamp) return sha256;
  absl::MutexLock lock(*mutex);
  (*known)[folder] = {stamp, sha256};
  return sha256;
}

absl::Status CheckSameText(const TaskContext& context, const ModelFolder& model,
                           const v1::PreparedJob& prepared) {
  if (model.config_json != prepared.model_config_json()) {
    return RefuseChanged(context, kConfigFile, "has");
  }
  if (prepared.tokenizer_sha256().empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const bool same, TokenizerHasHash(model.path, prepared.tokenizer_sha256()));
  if (same) return absl::OkStatus();
  return RefuseChanged(context, "tokenizer or template", "has");
}

absl::Status CheckSameWeights(const TaskContext& context, const ModelFolder& model,
                              const v1::PreparedJob& prepared) {
  if (prepared.weights_sha256().empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string hash, HashWeights(context, model));
  if (hash == prepared.weights_sha256()) return absl::OkStatus();
  return RefuseChanged(context, "weights", "have");
}

absl::Status FailCheck(const TaskContext& context, std::string_view check, std::string_view cause) {
  v1::TaskUpdate update;
  update.mutable_check()->set_name(check);
  update.mutable_check()->set_outcome(v1::CHECK_OUTCOME_FAILED);
  update.mutable_check()->set_detail(PrintableLines(cause));
  context.outbox.Post(std::move(update));
  return BadInput(cause);
}

}  // namespace traind::agent
