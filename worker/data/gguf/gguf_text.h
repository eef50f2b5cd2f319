#ifndef TRAIND_WORKER_DATA_GGUF_GGUF_TEXT_H_
#define TRAIND_WORKER_DATA_GGUF_GGUF_TEXT_H_

#include <optional>
#include <string>

#include "absl/status/status.h"
#include "model/config.h"
#include "model/gguf/metadata.h"
#include "worker/data/text/text_folders.h"

namespace traind {

inline constexpr char kGgufLacksPromptFormat[] =
    "a GGUF file cannot hold data.prompt_format, so write each prompt to it in that format "
    "yourself";

struct GgufText {
  // The adapter's place has what ExportTokenizer wrote.
  TextFolders folders;
  // For conversations that have no system prompt.
  std::optional<std::string> system;
};

// Sets the keys of the tokenizer, the stop tokens and the chat templates, and writes the Modelfile
// into `folder`. A model or a tokenizer that GGUF cannot express is bad input.
absl::Status ExportGgufText(const GgufText& text, const ModelConfig& config, const Path& folder,
                            GgufMetadata& metadata);

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_GGUF_GGUF_TEXT_H_
