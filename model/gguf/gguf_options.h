#ifndef TRAIND_MODEL_GGUF_GGUF_OPTIONS_H_
#define TRAIND_MODEL_GGUF_GGUF_OPTIONS_H_

#include <functional>
#include <optional>
#include <string_view>

#include "absl/status/status.h"

namespace traind {

class GgufMetadata;

// How a GGUF file holds its matrices. kQ8 is Q8_0: blocks of 32 bytes, each with a scale.
enum class GgufType { kF32, kF16, kBf16, kQ8 };

// "fp32", "fp16", "bf16" or "q8_0".
std::string_view NameOf(GgufType type);

struct GgufOptions {
  // Unset is 16 bits, or fp32 where they would lose the adapter's effect.
  std::optional<GgufType> type;
  // Adds the tokenizer and the chat template, of which the engine knows nothing.
  std::function<absl::Status(GgufMetadata&)> describe_text;
};

}  // namespace traind

#endif  // TRAIND_MODEL_GGUF_GGUF_OPTIONS_H_
