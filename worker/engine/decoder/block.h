#ifndef TRAIND_WORKER_ENGINE_DECODER_BLOCK_H_
#define TRAIND_WORKER_ENGINE_DECODER_BLOCK_H_

#include "worker/engine/decoder/linear.h"

namespace traind::engine {

// One decoder block in one pass, with its backward pass written out.
//
// After the last block's attention nothing depends on an untrained token, so from there on the
// stream holds only the trained ones.
class Block {
 public:
  // `unit` is the block's whole unit of the base.
  Block(const Pass& pass, const BaseLayout& layout, int layer, char* unit);

  // From the workspace's stream `layer` to the next.
  void Forward() const;
  // Turns grad_stream from the output's gradient into the input's, unless no adapter lies below.
  void Backward(bool is_lowest) const;

 private:
  // Everything that the backward pass needs. Gives the input of the last projection.
  Matrix ForwardToLastProjection() const;
  void Attend() const;
  void BackwardThroughMlp() const;
  void BackwardThroughOutput() const;
  void BackwardThroughAttention(bool is_lowest) const;

  AttentionArgs AttentionOfBatch() const;
  Matrix Normed(const Matrix& x, int64_t weight_offset) const;
  Matrix Weight(int64_t offset, int64_t rows, int64_t cols) const;
  Linear Project(Projection projection) const;
  bool narrows() const { return kept_ < tokens_; }

  const Pass& pass_;
  const Ops& ops_;
  const Workspace& space_;
  const ModelConfig& model_;
  const BlockOffsets& offsets_;
  const SavedRegions& saved_;
  DType dtype_;
  int layer_;
  char* unit_;
  // Rows of the input, and of the output.
  int64_t tokens_, kept_;
};

}  // namespace traind::engine

#endif  // TRAIND_WORKER_ENGINE_DECODER_BLOCK_H_
