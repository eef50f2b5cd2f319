#ifndef TRAIND_WORKER_ENGINE_DECODER_MICRO_BATCH_H_
#define TRAIND_WORKER_ENGINE_DECODER_MICRO_BATCH_H_

#include <cstdint>
#include <vector>

#include "worker/data/token_file.h"
#include "worker/engine/decoder/workspace.h"

namespace traind::engine {

// Rows packed end to end, each with its own positions and attention boundary.
struct MicroBatch {
  // Leaves out the tokens after the last one that predicts a label: no loss depends on them.
  // `key` decides the row's dropout.
  void Add(const Example& example, uint64_t key);

  int64_t tokens() const { return std::ssize(ids); }
  int64_t trained() const { return std::ssize(targets); }

  // For each token.
  std::vector<int32_t> ids, positions, dropout_keys;
  // Each row's first token, then the number of tokens.
  std::vector<int32_t> offsets = {0};
  // For each token that predicts a label.
  std::vector<int32_t> trained_tokens, targets, trained_dropout_keys;
  // For each row, its whole length, which may choose its RoPE.
  std::vector<int32_t> row_lengths;
};

// A micro-batch in the workspace. The host's copy must outlive it.
struct DeviceBatch {
  DeviceBatch(const MicroBatch& host, const Workspace& space, Device& device);

  const MicroBatch& host;
  Matrix ids, positions, dropout_keys, offsets, trained_tokens, targets, trained_dropout_keys;
};

}  // namespace traind::engine

#endif  // TRAIND_WORKER_ENGINE_DECODER_MICRO_BATCH_H_
