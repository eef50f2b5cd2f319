#ifndef TRAIND_WORKER_DATA_GGUF_PIPELINE_H_
#define TRAIND_WORKER_DATA_GGUF_PIPELINE_H_

#include <nlohmann/json_fwd.hpp>
#include <string_view>

#include "absl/status/statusor.h"

namespace traind {

// A GGUF file does not hold a tokenizer's steps. It names one of llama.cpp's own pipelines.
struct GgufPipeline {
  // Spaces become U+2581, and a character with no token becomes its bytes. Otherwise the BPE is
  // over bytes.
  bool is_sentencepiece = false;
  // tokenizer.ggml.pre, which says how the latter splits text into words.
  std::string_view pre;
};

// The one that does what `tokenizer`, a tokenizer.json, does. Any other is bad input.
absl::StatusOr<GgufPipeline> MatchGgufPipeline(const nlohmann::json& tokenizer);

inline constexpr std::string_view kSpaceMark = "▁";

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_GGUF_PIPELINE_H_
