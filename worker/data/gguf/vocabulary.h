#ifndef TRAIND_WORKER_DATA_GGUF_VOCABULARY_H_
#define TRAIND_WORKER_DATA_GGUF_VOCABULARY_H_

#include <cstdint>
#include <string_view>

#include "absl/status/status.h"
#include "model/gguf/metadata.h"
#include "worker/data/text/tokenizer.h"

namespace traind {

struct VocabularyTarget {
  // The model's, which may have more rows than the tokenizer has tokens, or fewer.
  int64_t size = 0;
  bool is_gemma4 = false;
  // Text as the model will be given it. Tokenizers differ on where they put a space before text,
  // in more ways than llama.cpp has, so the way is taken that suits this.
  std::string_view sample;
};

// Sets the keys by which llama.cpp gives `tokenizer`'s ids. It is bad input if there are none.
absl::Status SetVocabularyKeys(const Tokenizer& tokenizer, const VocabularyTarget& target,
                               GgufMetadata& metadata);

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_GGUF_VOCABULARY_H_
