#ifndef TRAIND_PLAN_STAGES_PARTS_H_
#define TRAIND_PLAN_STAGES_PARTS_H_

#include <cstdint>
#include <limits>
#include <optional>

#include "model/config.h"
#include "plan/base_layout.h"

// What the declarations of stages are made of.

namespace traind {

enum class Lifetime {
  // Until another stage runs. All stages' scratch is the same memory.
  kScratch,
  // From a layer's forward pass to its backward pass, unless the layer is recomputed.
  kSaved,
  // For the whole pass.
  kKept,
  // From pass to pass, while sampling: with a row for each page of the cache, and for each
  // sequence.
  kPaged,
  kPerSequence,
};

// A matrix in the workspace, whose rows follow the batch's tokens.
struct BufferSpec {
  int64_t cols = 0;
  // Unset is the activations' dtype, in rows that may be padded. Other buffers are dense.
  std::optional<DType> dtype;
  int64_t rows_per_token = 1;
  int64_t most_rows = std::numeric_limits<int64_t>::max();

  // The builder sets the rest.
  Lifetime lifetime = Lifetime::kScratch;
  int stage = 0;
  // Only the tokens that predict a target have rows.
  bool of_targets = false;
};

// An index into StageList::buffers.
using BufferId = int;
inline constexpr BufferId kNoBuffer = -1;

// What one stage writes and others read. Ports whose gradients are never needed together share the
// buffer for that.
struct Port {
  BufferId value = kNoBuffer;
  BufferId gradient = kNoBuffer;
};

// One that a family lacks has no columns, and one that only normalises has no tensor.
struct NormSpec {
  WeightSpec weight, bias;
  NormKind kind = NormKind::kRms;
  float epsilon = 0;

  bool present() const { return weight.cols > 0; }
};

// What a projection needs beside its other buffers, where it has DoRA.
struct DoraBuffers {
  // x·(W + scale·B·A)ᵀ, which becomes its own gradient.
  BufferId unscaled = kNoBuffer;
  // Under dropout, for each module side by side: what W adds to the gradient of its input.
  BufferId grad_dropped = kNoBuffer;
  // One row each, with room for A·Aᵀ and for RowGainsArgs::products.
  BufferId gram = kNoBuffer, products = kNoBuffer;
  // As in ScaleColumnsBackwardArgs.
  BufferId partial_sums = kNoBuffer;
};

// A projection that may carry adapters. Modules that share an input are joined into one.
struct LinearSpec {
  // Absent where the stage has several: one for each expert, or for each slice of the vocabulary.
  WeightSpec weight, bias;
  // An index into StageList::sites.
  int site = 0;
  // scale·A·x with its gradient, and x after dropout.
  BufferId low_rank = kNoBuffer, grad_low_rank = kNoBuffer, dropped = kNoBuffer;
  DoraBuffers dora;
};

// output = residual + output_norm(f(norm(input))), for a stage's own f. The norms and the residual
// are optional.
struct BranchSpec {
  Port input, residual, output;
  // The stream's gradient as the later stages left it, to which this branch's part is added: that
  // of `output`, or of the input where a later stage reads that too.
  Port bypass;
  NormSpec norm, output_norm;
  BufferId normed = kNoBuffer, grad_normed = kNoBuffer;
  // f's result, where there is an output norm.
  BufferId unnormed = kNoBuffer;
  // No loss depends on what other tokens become after the last branch that mixes tokens. So that
  // one narrows the stream before its last projection: it writes `residual` itself, and these, with
  // the targets' rows alone.
  BufferId narrowed = kNoBuffer, grad_narrowed = kNoBuffer;

  bool narrows() const { return narrowed != kNoBuffer; }
};

}  // namespace traind

#endif  // TRAIND_PLAN_STAGES_PARTS_H_
