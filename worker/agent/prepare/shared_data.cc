#include "worker/agent/prepare/shared_data.h"

#include "common/status_macros.h"

namespace traind::agent {
namespace {

absl::Status FetchTokens(const TaskContext& context, const v1::FileRef& tokens) {
  return context.DownloadInput(tokens, Path(tokens.name()).filename(), "tokens").status();
}

}  // namespace

absl::Status AdoptSharedData(const TaskContext& context, v1::PreparedJob& job) {
  const v1::PreparedJob& shared = context.task.prepare().same_data();
  v1::Preparation& preparation = *job.mutable_preparation();
  *preparation.mutable_train() = shared.preparation().train();
  RETURN_IF_ERROR(FetchTokens(context, shared.train_tokens()));
  if (shared.preparation().has_eval()) {
    *preparation.mutable_eval() = shared.preparation().eval();
    RETURN_IF_ERROR(FetchTokens(context, shared.eval_tokens()));
  }
  *job.mutable_held_out() = shared.held_out();
  *job.mutable_trained_special_tokens() = shared.trained_special_tokens();
  *job.mutable_chat_templates() = shared.chat_templates();
  *job.mutable_sample_prompts() = shared.sample_prompts();
  *job.mutable_stop_tokens() = shared.stop_tokens();
  *job.mutable_data_warnings() = shared.data_warnings();
  job.mutable_warnings()->MergeFrom(shared.data_warnings());
  // So that a run refuses a tokenizer that has changed since then.
  job.set_tokenizer_sha256(shared.tokenizer_sha256());
  return absl::OkStatus();
}

}  // namespace traind::agent
