#ifndef TRAIND_ENGINE_CORE_BATCHING_H_
#define TRAIND_ENGINE_CORE_BATCHING_H_

#include <span>
#include <vector>

#include "engine/core/engine.h"

namespace traind::engine {

// This rank's part of some rows that all the ranks work on together.
struct RankBatches {
  // As many on every rank, though some may be empty.
  std::vector<Batch> batches;
  // Over all the ranks: the rows' lengths, the tokens that go through the model, and the targets.
  int64_t tokens = 0;
  int64_t computed_tokens = 0;
  int64_t targets = 0;
};

// Every rank computes the same division, or throws at a row that is longer than was planned. A
// row's index in its batch is its place in `rows`. `dropout_keys` has one for each row, or is empty
// where the batches will meet no dropout. Only then can rows share a prefix, since each has masks
// of its own. Each `group` consecutive rows are in one batch. `adapters` has each row's place among
// the call's adapters, or is empty where there is one.
RankBatches DivideRows(const Engine& engine, std::span<const Example> rows,
                       std::span<const uint64_t> dropout_keys, int group = 1,
                       std::span<const int32_t> adapters = {});

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_CORE_BATCHING_H_
