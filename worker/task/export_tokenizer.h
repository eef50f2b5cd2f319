#ifndef TRAIND_WORKER_TASK_EXPORT_TOKENIZER_H_
#define TRAIND_WORKER_TASK_EXPORT_TOKENIZER_H_

#include "traind/v1/rank.pb.h"
#include "worker/data/gguf/gguf_text.h"
#include "worker/data/text/tokenizer_export.h"

namespace traind {

inline TrainedText TrainedTextOf(const v1::PreparedJob& job, TextFolders folders) {
  TrainedText text{.folders = std::move(folders)};
  if (job.spec().data().template_() == "none") {
    text.chat_templates.emplace();
  } else if (!job.chat_templates().empty()) {
    text.chat_templates.emplace(job.chat_templates().begin(), job.chat_templates().end());
  }
  for (const v1::NamedToken& token : job.trained_special_tokens()) {
    text.tokens_in_rows.insert(token.id());
  }
  return text;
}

inline GgufText GgufTextOf(const v1::JobSpec& spec, TextFolders folders) {
  GgufText text{.folders = std::move(folders)};
  if (spec.data().has_system()) text.system = spec.data().system();
  return text;
}

// Writes into `folder` the tokenizer and template that rank 0's order trains under. The worker
// does this for checkpoints and the rank for results, and the two must agree.
inline absl::Status ExportTokenizerTo(const Path& folder, const v1::RankOrder& order) {
  TrainedText text =
      TrainedTextOf(order.run().prepared(), {order.model_folder(), order.initial_adapter()});
  // A job that c1ae20c prepared has its template only among its inputs.
  if (!text.chat_templates && order.has_chat_template()) {
    text.chat_templates = ChatTemplates{{kDefaultTemplate, order.chat_template()}};
  }
  return ExportTokenizer(text, folder);
}

}  // namespace traind

#endif  // TRAIND_WORKER_TASK_EXPORT_TOKENIZER_H_
