#ifndef TRAIND_ENGINE_SAMPLING_H_
#define TRAIND_ENGINE_SAMPLING_H_

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace traind::engine {

// One sequence to decode. Several samples of a prompt are requests that differ in their seeds;
// where they are neighbours in the list, the prompt is computed and cached once.
struct SampleRequest {
  std::vector<int32_t> prompt;
  int64_t max_tokens = 0;
  // 0 always takes the likeliest token. Otherwise the draws follow from the seed alone.
  float temperature = 0;
  uint64_t seed = 0;
  // As in transformers, and in this order, after the temperature. 0 and 1 keep every token.
  int32_t top_k = 0;
  float top_p = 1;
  std::vector<int32_t> stop_tokens;
  // The sequence ends with the token that completes one of these. They need Sampling::decode.
  std::vector<std::string> stop_strings;
  // Its place among the call's adapters.
  int32_t adapter = 0;
};

struct Completion {
  enum class End { kNotYet, kLength, kStopToken, kStopString };

  // Without the stop token.
  std::span<const int32_t> answer() const {
    return std::span(tokens).first(tokens.size() - (end == End::kStopToken));
  }

  // All that were chosen, the stop token too.
  std::vector<int32_t> tokens;
  // Each token's, under the model's own distribution: before the temperature and the cuts.
  std::vector<float> log_probs;
  End end = End::kNotYet;
  // How many of the prompt's tokens were in the cache already.
  int64_t reused_tokens = 0;
};

// Every rank has the same requests.
struct Sampling {
  // They start in this order, and end in any.
  std::vector<SampleRequest> requests;
  // Only rank 0's is called.
  std::function<absl::StatusOr<std::string>(std::span<const int32_t>)> decode;
  // Optional. Hears of a request's completion each time that it grows or ends. An error ends the
  // call, on this rank alone.
  std::function<absl::Status(int64_t request, const Completion&)> on_token;
};

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_SAMPLING_H_
