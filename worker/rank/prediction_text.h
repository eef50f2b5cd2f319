#ifndef TRAIND_WORKER_RANK_PREDICTION_TEXT_H_
#define TRAIND_WORKER_RANK_PREDICTION_TEXT_H_

#include <optional>

#include "absl/status/statusor.h"
#include "engine/reports.h"
#include "traind/v1/reports.pb.h"
#include "worker/data/text/text_codec.h"

namespace traind::rank {

// Turns a prediction's tokens into text, and judges it.
struct PredictionDecoder {
  absl::StatusOr<v1::Prediction> Decode(const engine::Prediction& prediction) const;

  // Null where the model has no tokenizer. Tokens are then shown as their ids.
  const TextCodec* codec = nullptr;
  // Such rows are judged by their tokens, since the tokenizer may not have made them.
  bool rows_are_ids = false;
};

// For a finding: the end of its prompt, and the start of each answer.
void Shorten(v1::Prediction& prediction);

}  // namespace traind::rank

#endif  // TRAIND_WORKER_RANK_PREDICTION_TEXT_H_
