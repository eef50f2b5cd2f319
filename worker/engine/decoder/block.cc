#include "worker/engine/decoder/block.h"

namespace traind::engine {
namespace {

// The columns of a joined matrix. One without values has only the first three.
struct QkvColumns {
  QkvColumns(const ModelConfig& model, const Matrix& joined)
      : qk(joined.Cols(0, model.query_size() + model.kv_size())),
        q(joined.Cols(0, model.query_size())),
        k(joined.Cols(q.cols, model.kv_size())),
        v(joined.Cols(qk.cols, model.kv_size())) {}

  Matrix qk, q, k, v;
};

}  // namespace

Block::Block(const Pass& pass, const BaseLayout& layout, int layer, char* unit)
    : pass_(pass),
      ops_(pass.ops),
      space_(pass.space),
      model_(pass.model),
      offsets_(layout.block_offsets()),
      saved_(pass.space.SavedOf(layer)),
      dtype_(layout.dtype()),
      layer_(layer),
      unit_(unit),
      tokens_(pass.batch.host.tokens()),
      kept_(layer + 1 == pass.model.layers ? pass.batch.host.trained() : tokens_) {}

Matrix Block::Weight(int64_t offset, int64_t rows, int64_t cols) const {
  return offset == kAbsent ? Matrix{} : Matrix::Dense(unit_ + offset, dtype_, rows, cols);
}

Linear Block::Project(Projection projection) const {
  const LinearShape shape = JoinedShape(model_, projection);
  const DeviceBatch& batch = pass_.batch;
  return {pass_, Weight(offsets_.weights[projection], shape.out, shape.in),
          Weight(offsets_.biases[projection], 1, shape.out),
          LowRank(pass_, pass_.adapters ? &pass_.adapters->Of(layer_, projection) : nullptr,
                  narrows() && projection != kQkv ? batch.trained_dropout_keys : batch.dropout_keys,
                  saved_.thin[projection])};
}

Matrix Block::Normed(const Matrix& x, int64_t weight_offset) const {
  const Matrix out = space_(space_.normed, x.rows);
  ops_.RmsNorm({x, Weight(weight_offset, 1, x.cols), model_.norm_epsilon, out});
  return out;
}

AttentionArgs Block::AttentionOfBatch() const {
  const QkvColumns raw(model_, space_(saved_.qkv, tokens_));
  const QkvColumns rotated =
      model_.qk_norm ? QkvColumns(model_, space_(saved_.normed_qk, tokens_)) : raw;
  return {.q = rotated.q,
          .k = rotated.k,
          .v = raw.v,
          .head_dim = model_.head_dim,
          .window = model_.windows[layer_],
          .host_offsets = pass_.batch.host.offsets,
          .offsets = pass_.batch.offsets,
          .out = space_(saved_.attended, tokens_),
          .log_sums =
              Matrix::Dense(space_(saved_.log_sums, 0).data, DType::kF32, model_.heads, tokens_),
          .may_round = dtype_ == DType::kBf16};
}

void Block::Attend() const {
  AttentionArgs args = AttentionOfBatch();
  if (model_.qk_norm) {
    const QkvColumns raw(model_, space_(saved_.qkv, tokens_));
    ops_.RmsNorm({raw.q, Weight(offsets_.Of(Norm::kQuery).weight, 1, model_.head_dim),
                  model_.norm_epsilon, args.q});
    ops_.RmsNorm({raw.k, Weight(offsets_.Of(Norm::kKey).weight, 1, model_.head_dim),
                  model_.norm_epsilon, args.k});
  }
  ops_.Rope({args.q.Cols(0, args.q.cols + args.k.cols), pass_.batch.positions,
             space_(space_.rope_table, space_.rope_table.rows)});
  if (const KeyValueCache* cache = pass_.cache) {
    const auto append = [&](const Matrix& fresh, int64_t first_col) {
      const Matrix all =
          cache->layers[layer_].Top(cache->length + tokens_).Cols(first_col, fresh.cols);
      ops_.Copy({.from = fresh, .to = all.Rows(cache->length, tokens_)});
      return all;
    };
    args.k = append(args.k, 0);
    args.v = append(args.v, model_.kv_size());
  }
  ops_.Attention(args);
}

Matrix Block::ForwardToLastProjection() const {
  Matrix residual = space_(space_.streams[layer_], tokens_);
  Project(kQkv).Forward(Normed(residual, offsets_.Of(Norm::kAttention).weight), {},
                        space_(saved_.qkv, tokens_));
  Attend();

  Matrix attended = space_(saved_.attended, tokens_);
  const Matrix middle = space_(saved_.middle, kept_);
  if (narrows()) {
    const auto keep_trained = [&](const Matrix& from, const Matrix& to) {
      ops_.Copy({from, to, CopyArgs::Mode::kGather, pass_.batch.trained_tokens});
      return to;
    };
    attended = keep_trained(attended, space_(space_.trained_attended, kept_));
    residual = keep_trained(residual, middle);
  }
  Project(kAttentionOut).Forward(attended, residual, middle);

  const Matrix gate_up = space_(saved_.gate_up, kept_), gated = space_(space_.gated, kept_);
  Project(kGateUp).Forward(Normed(middle, offsets_.Of(Norm::kMlp).weight), {}, gate_up);
  ops_.Gate({gate_up, gated});
  return gated;
}

void Block::Forward() const {
  Project(kMlpOut).Forward(ForwardToLastProjection(), space_(saved_.middle, kept_),
                           space_(space_.streams[layer_ + 1], kept_));
}

void Block::BackwardThroughMlp() const {
  const Matrix grad = space_(space_.grad_stream, kept_), gated = space_(space_.gated, kept_);
  const Matrix gate_up = space_(saved_.gate_up, kept_), middle = space_(saved_.middle, kept_);
  const Matrix grad_normed = space_(space_.grad_normed, kept_);

  const Linear down = Project(kMlpOut);
  down.Backward(grad, gated);
  ops_.GateBackward({gate_up, gated});
  down.low_rank.BackwardThroughA(gated);

  const Linear up = Project(kGateUp);
  up.Backward(gate_up, grad_normed);
  if (!up.low_rank.empty())
    up.low_rank.BackwardThroughA(Normed(middle, offsets_.Of(Norm::kMlp).weight));
  ops_.RmsNormBackward({middle, Weight(offsets_.Of(Norm::kMlp).weight, 1, middle.cols),
                        model_.norm_epsilon, grad_normed, grad, grad});
}

void Block::BackwardThroughOutput() const {
  const Linear output = Project(kAttentionOut);
  const Matrix grad = space_(space_.grad_stream, kept_);
  const Matrix grad_attended = space_(space_.grad_attended, tokens_);
  if (!narrows()) {
    output.Backward(grad, grad_attended);
    return output.low_rank.BackwardThroughA(space_(saved_.attended, tokens_));
  }
  // Both gradients go back to their tokens' rows, by way of buffers that are free now.
  const auto spread = [&](const Matrix& from, const Matrix& to) {
    ops_.Copy({from, to, CopyArgs::Mode::kScatter, pass_.batch.trained_tokens});
  };
  const Matrix narrow_attended = space_(space_.grad_qkv, kept_).Cols(0, grad_attended.cols);
  const Matrix narrow_stream = space_(space_.grad_normed, kept_);
  output.Backward(grad, narrow_attended);
  output.low_rank.BackwardThroughA(space_(space_.trained_attended, kept_));
  spread(narrow_attended, grad_attended);
  ops_.Copy({.from = grad, .to = narrow_stream});
  spread(narrow_stream, space_(space_.grad_stream, tokens_));
}

void Block::BackwardThroughAttention(bool is_lowest) const {
  const Matrix grad_qkv = space_(space_.grad_qkv, tokens_);
  const QkvColumns grads(model_, grad_qkv);
  ops_.AttentionBackward(
      {AttentionOfBatch(), space_(space_.grad_attended, tokens_), grads.q, grads.k, grads.v});
  ops_.Rope(
      {grads.qk, pass_.batch.positions, space_(space_.rope_table, space_.rope_table.rows), true});
  if (model_.qk_norm) {
    const QkvColumns raw(model_, space_(saved_.qkv, tokens_));
    const auto through_norm = [&](const Matrix& x, int64_t offset, const Matrix& grad) {
      ops_.RmsNormBackward(
          {x, Weight(offset, 1, model_.head_dim), model_.norm_epsilon, grad, {}, grad});
    };
    through_norm(raw.q, offsets_.Of(Norm::kQuery).weight, grads.q);
    through_norm(raw.k, offsets_.Of(Norm::kKey).weight, grads.k);
  }

  const Linear qkv = Project(kQkv);
  const Matrix input = space_(space_.streams[layer_], tokens_);
  const Matrix grad = space_(space_.grad_stream, tokens_);
  const Matrix grad_normed = is_lowest ? Matrix{} : space_(space_.grad_normed, tokens_);
  qkv.Backward(grad_qkv, grad_normed);
  if (!qkv.low_rank.empty())
    qkv.low_rank.BackwardThroughA(Normed(input, offsets_.Of(Norm::kAttention).weight));
  if (is_lowest) return;
  ops_.RmsNormBackward({input, Weight(offsets_.Of(Norm::kAttention).weight, 1, input.cols),
                        model_.norm_epsilon, grad_normed, grad, grad});
}

void Block::Backward(bool is_lowest) const {
  if (space_.Recomputes(layer_))
    Project(kMlpOut).low_rank.ForwardThroughA(ForwardToLastProjection());
  BackwardThroughMlp();
  BackwardThroughOutput();
  BackwardThroughAttention(is_lowest);
}

}  // namespace traind::engine
