#include "worker/agent/prepare/reference_adapter.h"

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "common/status_macros.h"
#include "job/requests.h"
#include "worker/agent/prepare/initial_adapter.h"

namespace traind::agent {
namespace {

// Training keeps an adapter's form, but may add trained tokens. So one plan holds either.
bool MayContinue(const ModelConfig& model, LoraConfig adapter, const LoraConfig& start) {
  if (adapter.targets != start.targets || !std::ranges::includes(adapter.tokens, start.tokens))
    return false;
  adapter.tokens = start.tokens;
  adapter.head_rows = start.head_rows;
  return LayOutAdapters(model, adapter).elements == LayOutAdapters(model, start).elements &&
         std::ranges::all_of(start.targets, [&](ModuleId id) {
           const ModuleRank ours = adapter.RankOf(id), theirs = start.RankOf(id);
           return ours.r == theirs.r && ours.scale() == theirs.scale();
         });
}

}  // namespace

absl::Status ResolveReference(const TaskContext& context, const ModelConfig& model,
                              v1::PreparedJob& job) {
  v1::EvaluationSpec& evaluation = *job.mutable_spec()->mutable_evaluation();
  ASSIGN_OR_RETURN(const ObjectiveOptions objective, ObjectiveOf(job.spec()));
  if (!objective.has_reference()) {
    evaluation.clear_reference();
    return absl::OkStatus();
  }
  if (!evaluation.has_reference()) {
    if (!evaluation.continued()) return absl::OkStatus();
    return BadInput(
        "the job starts from an adapter, which rewards are measured against, but the request lacks "
        "evaluation.reference; upgrade the client");
  }
  ASSIGN_OR_RETURN(const Path folder, context.FetchReferenceAdapter());
  const absl::StatusOr<LoraConfig> start = ReadWholeAdapter(folder, model);
  if (!start.ok()) {
    return At(
        "the adapter that the job starts from",
        {start.status().code(), absl::StrReplaceAll(start.status().message(),
                                                    {{folder.native(), evaluation.reference()}})});
  }
  ASSIGN_OR_RETURN(const LoraConfig adapter, LoraConfigOf(job, model));
  if (MayContinue(model, adapter, *start)) return absl::OkStatus();
  return BadInput(
      "rewards are measured against ", evaluation.reference(), ", which the job starts from, but ",
      job.spec().lora().init_from(),
      " has other ranks, scales, modules or tokens, so it was not trained from that one; "
      "evaluate it with its own job file");
}

}  // namespace traind::agent
