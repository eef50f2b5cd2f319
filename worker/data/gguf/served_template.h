#ifndef TRAIND_WORKER_DATA_GGUF_SERVED_TEMPLATE_H_
#define TRAIND_WORKER_DATA_GGUF_SERVED_TEMPLATE_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "worker/data/text/text_model.h"

namespace traind {

// `chat`, after statements that make llama.cpp render it as it was trained. They set the variables
// that llama.cpp passes otherwise than transformers, and `system` for a conversation that has none.
absl::StatusOr<ChatTemplate> ServedTemplate(const ChatTemplate& chat, const TextModel& model,
                                            const std::optional<std::string>& system);

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_GGUF_SERVED_TEMPLATE_H_
