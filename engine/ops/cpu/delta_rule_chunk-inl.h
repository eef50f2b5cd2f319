// Highway includes this once for each instruction set.
#if defined(TRAIND_ENGINE_OPS_CPU_DELTA_RULE_CHUNK_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TRAIND_ENGINE_OPS_CPU_DELTA_RULE_CHUNK_INL_H_
#undef TRAIND_ENGINE_OPS_CPU_DELTA_RULE_CHUNK_INL_H_
#else
#define TRAIND_ENGINE_OPS_CPU_DELTA_RULE_CHUNK_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cmath>

#include "engine/ops/cpu/triangular-inl.h"
#include "engine/ops/delta_net.h"

// One head's gated delta rule over one chunk, as matrix products. With S the state before the
// chunk, D[i][j] the decay from token j to token i, e the decay from S and f that to the chunk's
// end, the rows U that the tokens write into the state solve a triangular system:
//   U = β∘(V - e∘(K·S)) + N·U,  where N = -β∘D∘(K·Kᵀ) below the diagonal
//   out = e∘(Q·S) + P·U,        where P = D∘(Q·Kᵀ)
//   S ← e[last]·S + Kᵀ·(f∘U)
// A state that is not present is zero.
HWY_BEFORE_NAMESPACE();
namespace traind::engine::cpu::HWY_NAMESPACE {

// to = factor · from.
HWY_INLINE void ScaleRow(const float* from, float factor, int64_t cols, float* to) {
  ForLanes(cols, [&](auto at) HWY_ATTR { at.Store(hn::Mul(at.Load(from), Splat(factor)), to); });
}

// to += factor · from.
HWY_INLINE void AddScaledRow(const float* from, float factor, int64_t cols, float* to) {
  ForLanes(cols, [&](auto at) HWY_ATTR {
    at.Store(hn::MulAdd(at.Load(from), Splat(factor), at.Load(to)), to);
  });
}

// Row i of `to` = factors[i · step] · row i of `from`. Gives those rows.
inline Matrix ScaleRows(const Matrix from, const float* factors, int64_t step, const Matrix to) {
  for (int64_t row = 0; row < from.rows; ++row) {
    ScaleRow(from.row<float>(row), factors[row * step], from.cols, to.row<float>(row));
  }
  return to.Top(from.rows).Cols(0, from.cols);
}

inline Matrix CopyRows(const Matrix from, const Matrix to) {
  for (int64_t row = 0; row < from.rows; ++row) {
    PrefetchRow(from, row + kRowsAhead);
    ScaleRow(from.row<float>(row), 1, from.cols, to.row<float>(row));
  }
  return to.Top(from.rows).Cols(0, from.cols);
}

// Rows that lie a power of two apart would compete for a few of the cache's sets.
inline Matrix TakeSkewed(ScratchArena& memory, int64_t rows, int64_t cols) {
  return memory.Take(rows, cols + 16).Cols(0, cols);
}

inline float ScalarSigmoid(float x) { return 1 / (1 + std::exp(-x)); }

// What a token leaves of the state. `rate` is -exp(decay_log), and `a` has its bias.
inline float TokenDecay(float rate, float a) {
  return std::exp(rate * (a > kSoftplusThreshold ? a : std::log1p(std::exp(a))));
}

class DeltaChunk {
 public:
  using Factors = std::array<float, kChunkTokens>;

  DeltaChunk(const DeltaRuleArgs& args, int64_t head, ScratchArena& memory)
      : args_(args),
        head_(head),
        key_dim_(args.key_dim),
        value_dim_(args.value_dim()),
        q_(TakeSkewed(memory, kChunkTokens, key_dim_)),
        k_(TakeSkewed(memory, kChunkTokens, key_dim_)),
        keys_t_(TakeSkewed(memory, key_dim_, kChunkTokens)),
        decays_(TakeSkewed(memory, kChunkTokens, kChunkTokens)),
        system_(TakeSkewed(memory, kChunkTokens, kChunkTokens)),
        scores_(TakeSkewed(memory, kChunkTokens, kChunkTokens)),
        written_(TakeSkewed(memory, kChunkTokens, value_dim_)),
        spare_(TakeSkewed(memory, kChunkTokens, std::max(key_dim_, value_dim_))) {
    ReadRow(args.decay_log.Cols(head, 1), 0, &rate_);
    ReadRow(args.decay_bias.Cols(head, 1), 0, &decay_bias_);
    rate_ = -std::exp(rate_);
  }

  // Gets K, D and N.
  void LoadKeys(Range tokens) {
    tokens_ = tokens;
    for (Matrix* rows : {&q_, &k_, &decays_, &system_, &scores_, &written_}) {
      rows->rows = tokens.size();
    }
    keys_t_.cols = decays_.cols = system_.cols = scores_.cols = tokens.size();
    LoadGates();
    Normalize(args_.k, 1, k_, key_scales_);
    Transpose(k_, keys_t_);
    LowerOfProduct(k_, keys_t_, system_);
    WeighSystem(system_);
  }

  // Gets Q and P.
  void LoadQueries() {
    Normalize(args_.q, QueryScale(), q_, query_scales_);
    LowerOfProduct(q_, keys_t_, scores_);
    WeighScores(scores_);
  }

  // Gives U.
  const Matrix& Solve(const Matrix& state) const {
    const Matrix v = OfHead(args_.v);
    if (state.present()) Product(k_, state, Mode::kAssign, written_);
    for (int64_t row = 0; row < v.rows; ++row) {
      float* const written = written_.row<float>(row);
      PrefetchRow(v, row + kRowsAhead);
      if (state.present()) {
        Scale(written, v.cols, -betas_[row] * from_start_[row]);
        AddScaledRow(v.row<float>(row), betas_[row], v.cols, written);
      } else {
        ScaleRow(v.row<float>(row), betas_[row], v.cols, written);
      }
    }
    SubstituteForward(system_, written_);
    return written_;
  }

  void WriteOut(const Matrix& state) const {
    const Matrix out = spare_.Top(q_.rows).Cols(0, value_dim_);
    if (state.present()) {
      Product(q_, state, Mode::kAssign, out);
      ScaleRows(out, from_start_.data(), 1, out);
    }
    LowerTimes(scores_, written_, state.present() ? Mode::kAdd : Mode::kAssign, out);
    CopyRows(out, OfHead(args_.out));
  }

  // `after` may be `before`.
  void Advance(const Matrix& before, const Matrix& after) const {
    if (before.present()) ScaleRows(before, &whole_decay(), 0, after);
    Product(keys_t_, ScaleRows(written_, to_end(), 1, spare_),
            before.present() ? Mode::kAdd : Mode::kAssign, after);
  }

 protected:
  Matrix OfHead(const Matrix& like_v) const {
    return RowsOf(like_v, tokens_).Cols(head_ * value_dim_, value_dim_);
  }
  Matrix OfKeyHead(const Matrix& like_k) const {
    return RowsOf(like_k, tokens_).Cols(head_ / args_.group() * key_dim_, key_dim_);
  }
  float& GateOf(const Matrix& like_b, int64_t row) const {
    return like_b.row<float>(tokens_.first + row)[head_];
  }
  float QueryScale() const { return 1 / std::sqrt(static_cast<float>(key_dim_)); }
  const float* to_end() const { return decays_.row<float>(decays_.rows - 1); }
  const float& whole_decay() const { return from_start_[decays_.rows - 1]; }

  // These turn what LowerOfProduct left into P and N, or the gradients of those into the products'.
  void WeighScores(const Matrix& square) const {
    for (int64_t row = 0; row < square.rows; ++row) WeighRow(square, row, 1);
  }
  void WeighSystem(const Matrix& square) const {
    for (int64_t row = 0; row < square.rows; ++row) {
      WeighRow(square, row, -betas_[row]);
      square.row<float>(row)[row] = 0;
    }
  }

  const DeltaRuleArgs& args_;
  int64_t head_, key_dim_, value_dim_;
  float rate_ = 0, decay_bias_ = 0;
  Range tokens_{};
  Matrix q_, k_, keys_t_, decays_, system_, scores_, written_, spare_;
  Factors betas_{}, from_start_{}, query_scales_{}, key_scales_{};

 private:
  // D is a running product. Differences of summed logarithms would lose digits to strong decays.
  void LoadGates() {
    for (int64_t row = 0; row < decays_.rows; ++row) betas_[row] = GateOf(args_.b, row);
    for (int64_t row = 0; row < decays_.rows; ++row) from_start_[row] = GateOf(args_.a, row);
    for (int64_t row = 0; row < decays_.rows; ++row) {
      const float decay = TokenDecay(rate_, from_start_[row] + decay_bias_);
      float* const decays = decays_.row<float>(row);
      betas_[row] = ScalarSigmoid(betas_[row]);
      from_start_[row] = row > 0 ? from_start_[row - 1] * decay : decay;
      if (row > 0) {
        ScaleRow(decays_.row<float>(row - 1), decay, kChunkTokens, decays);
      } else {
        std::fill_n(decays, kChunkTokens, 0.f);
      }
      decays[row] = 1;
    }
  }

  void Normalize(const Matrix& all, float length, const Matrix& to, Factors& scales) const {
    CopyRows(OfKeyHead(all), to);
    for (int64_t row = 0; row < to.rows; ++row) {
      const float* const x = to.row<float>(row);
      scales[row] = length / std::sqrt(Dot(x, x, to.cols) + kL2NormEpsilon);
    }
    ScaleRows(to, scales.data(), 1, to);
  }

  HWY_INLINE void WeighRow(const Matrix& square, int64_t row, float factor) const {
    float* const values = square.row<float>(row);
    const float* const decays = decays_.row<float>(row);
    ForLanes(RoundUp(row + 1, kTriangleBlock), [&](auto at) HWY_ATTR {
      at.Store(hn::Mul(at.Load(values), hn::Mul(at.Load(decays), Splat(factor))), values);
    });
  }
};

// The same chunk, backward.
class DeltaChunkGradients : public DeltaChunk {
 public:
  DeltaChunkGradients(const DeltaRuleBackwardArgs& backward, int64_t head, ScratchArena& memory)
      : DeltaChunk(backward.forward, head, memory),
        backward_(backward),
        grad_out_(TakeSkewed(memory, kChunkTokens, value_dim_)),
        grad_written_(TakeSkewed(memory, kChunkTokens, value_dim_)),
        grad_q_(TakeSkewed(memory, kChunkTokens, key_dim_)),
        grad_k_(TakeSkewed(memory, kChunkTokens, key_dim_)),
        grad_scores_(TakeSkewed(memory, kChunkTokens, kChunkTokens)),
        grad_system_(TakeSkewed(memory, kChunkTokens, kChunkTokens)),
        transposed_(TakeSkewed(memory, value_dim_, std::max<int64_t>(key_dim_, kChunkTokens))) {}

  // Writes the tokens' gradients, from the U that Solve gave and the gradient of the last state.
  void Reverse(Range tokens, const Matrix& written, const Matrix& state, const Matrix& grad_after) {
    LoadKeys(tokens);
    LoadQueries();
    for (Matrix* rows :
         {&grad_out_, &grad_written_, &grad_q_, &grad_k_, &grad_scores_, &grad_system_}) {
      rows->rows = tokens.size();
    }
    grad_scores_.cols = grad_system_.cols = tokens.size();
    CopyRows(written, written_);
    CopyRows(OfHead(backward_.grad_out), grad_out_);
    ThroughSystem(grad_after);
    const Matrix written_t = Transpose(written_, transposed_);
    LowerOfProduct(grad_out_, written_t, grad_scores_);
    LowerOfProduct(grad_written_, written_t, grad_system_);
    ThroughDecays(state, grad_after);
    WeighScores(grad_scores_);
    WeighSystem(grad_system_);
    LowerTimes(grad_scores_, k_, Mode::kAdd, grad_q_);
    UpperTimes(grad_scores_.Transposed(), q_, Mode::kAdd, grad_k_);
    LowerTimes(grad_system_, k_, Mode::kAdd, grad_k_);
    UpperTimes(grad_system_.Transposed(), k_, Mode::kAdd, grad_k_);
    ThroughNorm(grad_q_, q_, QueryScale(), query_scales_, backward_.grad_q);
    ThroughNorm(grad_k_, k_, 1, key_scales_, backward_.grad_k);
  }

  // After Reverse: the gradient of the state before the chunk. To assign, it may be `grad_after`.
  void ReverseState(const Matrix& grad_after, Mode mode, const Matrix& grad) const {
    if (grad_after.present()) {
      for (int64_t row = 0; row < grad.rows; ++row) {
        const float* const from = grad_after.row<float>(row);
        mode == Mode::kAdd ? AddScaledRow(from, whole_decay(), grad.cols, grad.row<float>(row))
                           : ScaleRow(from, whole_decay(), grad.cols, grad.row<float>(row));
      }
      mode = Mode::kAdd;
    }
    Product(q_.Transposed(), grad_out_, mode, grad);
    Product(keys_t_, grad_written_, Mode::kAdd, grad);
  }

 private:
  // Gets the gradients of U, V and b.
  void ThroughSystem(const Matrix& grad_after) const {
    UpperTimes(scores_.Transposed(), grad_out_, Mode::kAssign, grad_written_);
    if (grad_after.present()) {
      Product(ScaleRows(k_, to_end(), 1, spare_), grad_after, Mode::kAdd, grad_written_);
    }
    SubstituteBackward(system_.Transposed(), grad_written_);
    ScaleRows(grad_written_, betas_.data(), 1, OfHead(backward_.grad_v));
    for (int64_t row = 0; row < written_.rows; ++row) {
      GateOf(backward_.grad_b, row) = (1 - betas_[row]) * RowDot(grad_written_, written_, row);
    }
  }

  // Starts the gradients of Q and K with the states' parts, and leaves those of Q·S and K·S in
  // place of the output's and U's. Gives the gradient of log e in `of_start`, and of log f in
  // `of_end`.
  void ThroughStates(const Matrix& state, const Matrix& grad_after, Factors& of_start,
                     Factors& of_end) const {
    const int64_t rows = k_.rows;
    if (state.present()) {
      Factors recalled;
      for (int64_t row = 0; row < rows; ++row) recalled[row] = -betas_[row] * from_start_[row];
      const Matrix state_t = Transpose(state, transposed_);
      Product(ScaleRows(grad_out_, from_start_.data(), 1, grad_out_), state_t, Mode::kAssign,
              grad_q_);
      Product(ScaleRows(grad_written_, recalled.data(), 1, grad_written_), state_t, Mode::kAssign,
              grad_k_);
      for (int64_t row = 0; row < rows; ++row) {
        of_start[row] = RowDot(grad_q_, q_, row) + RowDot(grad_k_, k_, row);
      }
    } else {
      std::fill_n(grad_q_.row<float>(0), rows * grad_q_.row_stride, 0.f);
      std::fill_n(grad_k_.row<float>(0), rows * grad_k_.row_stride, 0.f);
    }
    if (!grad_after.present()) return;
    const Matrix part = spare_.Top(rows).Cols(0, key_dim_);
    Product(written_, Transpose(grad_after, transposed_), Mode::kAssign, part);
    for (int64_t row = 0; row < rows; ++row) {
      of_end[row] = to_end()[row] * RowDot(part, k_, row);
      AddScaledRow(part.row<float>(row), to_end()[row], key_dim_, grad_k_.row<float>(row));
    }
    for (int64_t row = 0; state.present() && row < key_dim_; ++row) {
      of_start[rows - 1] += whole_decay() * RowDot(state, grad_after, row);
    }
  }

  // A token's decay lies on the way from each earlier token, and from the state, to itself and each
  // later one. Its gradient is the sum of just those terms, so that nothing has to cancel.
  void ThroughDecays(const Matrix& state, const Matrix& grad_after) const {
    Factors of_start{}, from_token{};
    ThroughStates(state, grad_after, of_start, from_token);
    float from_state = 0;
    for (int64_t row = k_.rows - 1; row >= 0; --row) {
      Floats total = hn::Zero(kFloat);
      ForLanes(row, [&](auto at) HWY_ATTR {
        const auto load = [&](const Matrix& of) HWY_ATTR { return at.Load(of.row<float>(row)); };
        Floats sums = hn::MulAdd(load(grad_scores_), load(scores_), at.Load(from_token.data()));
        sums = hn::MulAdd(load(grad_system_), load(system_), sums);
        at.Store(sums, from_token.data());
        total = hn::Add(total, sums);
      });
      from_state += of_start[row];
      GateOf(backward_.grad_a, row) = (from_state + hn::ReduceSum(kFloat, total)) * rate_ *
                                      ScalarSigmoid(GateOf(args_.a, row) + decay_bias_);
    }
  }

  // The heads of a key head come in order, and add to its gradient.
  void ThroughNorm(const Matrix& grad, const Matrix& normed, float length, const Factors& scales,
                   const Matrix& all) const {
    const Matrix sums = OfKeyHead(all);
    const bool adds = head_ % args_.group() > 0;
    for (int64_t row = 0; row < grad.rows; ++row) {
      float* const values = grad.row<float>(row);
      PrefetchRow(sums, row + kRowsAhead);
      AddScaledRow(normed.row<float>(row), -RowDot(grad, normed, row) / (length * length),
                   grad.cols, values);
      adds ? AddScaledRow(values, scales[row], grad.cols, sums.row<float>(row))
           : ScaleRow(values, scales[row], grad.cols, sums.row<float>(row));
    }
  }

  static HWY_INLINE float RowDot(const Matrix& left, const Matrix& right, int64_t row) {
    return Dot(left.row<float>(row), right.row<float>(row), left.cols);
  }

  const DeltaRuleBackwardArgs& backward_;
  Matrix grad_out_, grad_written_, grad_q_, grad_k_, grad_scores_, grad_system_, transposed_;
};

}  // namespace traind::engine::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
