#ifndef TRAIND_WORKER_ENGINE_TRAIN_VOCABULARY_H_
#define TRAIND_WORKER_ENGINE_TRAIN_VOCABULARY_H_

#include <span>

#include "absl/status/status.h"
#include "worker/engine/decoder/adapters.h"
#include "worker/engine/train/gang.h"

// What a run needs of the base's embedding and head. Every rank makes the same calls.
namespace traind::engine {

// Sets the trained rows among the flat `values` to the base's. Ranks above 0 give no values.
absl::Status ReadBaseRows(Gang& gang, const Adapters& adapters, std::span<float> values);

// Warns of each of `tokens` whose row is frozen, and is zero or the same as another token's: no
// adapter can tell such a token from the others.
absl::Status CheckTokensLearned(Gang& gang, std::span<const NamedToken> tokens, Observer& observer);

}  // namespace traind::engine

#endif  // TRAIND_WORKER_ENGINE_TRAIN_VOCABULARY_H_
