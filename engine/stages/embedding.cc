#include "engine/stages/linear.h"
#include "engine/stages/stages.h"

namespace traind::engine {

void Forward(const EmbeddingSpec& spec, Pass& pass) {
  const auto embed = [&](const Matrix& rows, int64_t first_id, BatchRows tokens) {
    pass.ops.Copy({rows, tokens.Of(pass(spec.output)), CopyArgs::Mode::kGather,
                   tokens.OfVector(pass.batch.ids), first_id, spec.scale});
  };
  for (int64_t first_id = 0; const WeightSpec& slice : spec.slices) {
    embed(WeightOf(pass, slice), first_id, {0, pass.batch.ids.cols});
    first_id += slice.rows;
  }
  for (const AppliedAdapter& applied : pass.adapters) {
    if (applied.adapter == nullptr) continue;
    for (const TokenRun& run : applied.adapter->embedding_runs()) {
      embed(run.rows, run.first_id, applied.tokens);
    }
  }
}

// A product with a one-hot matrix sums the tokens' gradients in a fixed order.
void Backward(const EmbeddingSpec& spec, Pass& pass) {
  for (const AppliedAdapter& applied : pass.adapters) {
    const BatchRows tokens = applied.tokens;
    for (const TokenRun& run : applied.adapter->embedding_runs()) {
      const int64_t count = run.rows.rows;
      const Matrix table = applied.adapter->one_hots().Cols(0, count);
      const Matrix one_hot = tokens.Of(pass(spec.one_hot)).Cols(0, count);
      const Matrix zeros{table.data, table.dtype, one_hot.rows, count, /*row_stride=*/0};
      pass.ops.Copy({.from = zeros, .to = one_hot});
      pass.ops.Copy({table.Rows(1, count), one_hot, CopyArgs::Mode::kGather,
                     tokens.OfVector(pass.batch.ids), run.first_id});
      pass.ops.Multiply({.main = {one_hot.Transposed(), tokens.Of(pass.Gradient(spec.output))},
                         .scale = spec.scale,
                         .addend = run.grads,
                         .out = run.grads,
                         .label = kAdapterProduct});
    }
  }
}

}  // namespace traind::engine
