#ifndef TRAIND_WORKER_TASK_EXPORT_TOKENIZER_H_
#define TRAIND_WORKER_TASK_EXPORT_TOKENIZER_H_

#include <optional>
#include <string>

#include "traind/v1/worker_service.pb.h"
#include "worker/data/text/text_codec.h"

namespace traind {

// Writes into `folder` the tokenizer and template that rank 0's order trains under. The worker
// does this for checkpoints and the rank for results, and the two must agree.
inline absl::Status ExportTokenizerTo(const Path& folder, const v1::RankOrder& order) {
  const bool use_template = order.run().prepared().spec().data().template_() != "none";
  std::optional<std::string> custom_template;
  if (order.has_chat_template()) custom_template = order.chat_template();
  return ExportTokenizer(order.model_folder(), use_template, custom_template, folder);
}

}  // namespace traind

#endif  // TRAIND_WORKER_TASK_EXPORT_TOKENIZER_H_
