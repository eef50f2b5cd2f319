#ifndef TRAIND_WORKER_DATA_GGUF_MODELFILE_H_
#define TRAIND_WORKER_DATA_GGUF_MODELFILE_H_

#include <optional>
#include <string>
#include <vector>

#include "worker/data/templates/chat_template.h"

namespace traind {

struct ModelfileFacts {
  // Null for a model that continues plain text.
  const ChatTemplate* chat = nullptr;
  // What Ollama itself puts before each prompt.
  std::string bos;
  // `chat` has it as its default.
  std::optional<std::string> system;
  std::vector<std::string> stops;
};

// The text of Ollama's Modelfile for the model.gguf beside it. Its Go template is found by
// rendering trial conversations, so it knows plain turns and a system prompt, but no tools.
std::string MakeModelfile(const ModelfileFacts& facts);

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_GGUF_MODELFILE_H_
