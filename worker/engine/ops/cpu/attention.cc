// Packed causal attention. Scores exist only for one block of keys by one block of queries, and
// stay in the cache. They are held transposed, a query to each lane, so that a softmax needs no sum
// across a vector and its weights are at once the next product's right factor.
//
// With kPairs, every factor is rounded to bf16 and stored as words of two values that neighbour
// along the product's depth. Sums and the softmax are always fp32.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <vector>

#include "worker/engine/ops/cpu/cpu_ops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/engine/ops/cpu/attention.cc"
#include <hwy/foreach_target.h>

#include "worker/engine/ops/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace traind::engine::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kQueryBlock = 64;
constexpr int64_t kKeyBlock = 128;

struct Range {
  int64_t first, end;

  int64_t size() const { return end - first; }
};

Matrix RowsOf(const Matrix& matrix, Range range) { return matrix.Rows(range.first, range.size()); }

template <typename Body>
HWY_INLINE void ForBlocks(Range range, int64_t size, const Body& body) {
  for (int64_t first = range.first; first < range.end; first += size) {
    body(Range{first, std::min(range.end, first + size)});
  }
}

// Hands out pieces of scratch memory whose rows are whole vectors. Without memory it only counts.
class Carver {
 public:
  explicit Carver(float* memory = nullptr) : memory_(memory) {}

  int64_t used() const { return used_; }
  Matrix Take(int64_t rows, int64_t cols) {
    const int64_t stride = RoundUp(cols, kLanes);
    float* data = memory_ == nullptr ? nullptr : memory_ + used_;
    used_ += rows * stride;
    return {data, DType::kF32, rows, cols, stride};
  }

 private:
  float* memory_;
  int64_t used_ = 0;
};

// Gives lay_out(carver), in memory of just the size that it asks for.
template <typename LayOut>
auto Carve(Scratch& scratch, const LayOut& lay_out) {
  Carver counter;
  lay_out(counter);
  Carver carver(scratch.Floats(counter.used()));
  return lay_out(carver);
}

// Copies fp32 matrices into the forms that a product reads. Each gives the part that it filled.
template <bool kPairs>
struct Forms {
  static constexpr int64_t kPerWord = kPairs ? 2 : 1;
  static int64_t Words(int64_t values) { return CeilDiv(values, kPerWord); }

  // For a product that sums along each row.
  static Matrix AlongRows(const Matrix& from, const Matrix& to) {
    for (int64_t row = 0; row < from.rows; ++row) {
      PrefetchRow(from, row + kRowsAhead);
      kPairs ? RoundRow(from.row<float>(row), from.cols, to.row<float>(row))
             : ReadRow(from, row, to.row<float>(row));
    }
    return to.Top(from.rows).Cols(0, Words(from.cols));
  }

  // For a product that sums down each column.
  static Matrix DownColumns(const Matrix& from, const Matrix& to) {
    for (int64_t row = 0; row < from.rows; row += kPerWord) {
      ForLanes(from.cols, [&](auto at) HWY_ATTR {
        Floats word = at.Load(from.row<float>(row));
        if (kPairs) {
          word =
              PairLanes(word, row + 1 < from.rows ? at.Load(from.row<float>(row + 1)) : Splat(0));
        }
        hn::Store(word, kFloat, to.row<float>(row / kPerWord) + at.offset);
      });
    }
    return to.Top(Words(from.rows)).Cols(0, from.cols);
  }

  // Two vectors from `col` on, in the first form.
  static HWY_INLINE void StoreAlong(Floats first, Floats second, const Matrix& to, int64_t row,
                                    int64_t col) {
    float* words = to.row<float>(row) + col / kPerWord;
    hn::Store(kPairs ? PairNeighbours(first, second) : first, kFloat, words);
    if (!kPairs) hn::Store(second, kFloat, words + kLanes);
  }

  // A vector from each of two rows, of which `row` is the even one, in the second form.
  static HWY_INLINE void StoreDown(Floats even, Floats odd, const Matrix& to, int64_t row,
                                   int64_t col) {
    float* words = to.row<float>(row / kPerWord) + col;
    hn::Store(kPairs ? PairLanes(even, odd) : even, kFloat, words);
    if (!kPairs) hn::Store(odd, kFloat, words + to.row_stride);
  }
};

// to = fromᵀ, moving 32-bit words. Both are a Carver's, and `to` is filled up with zeros.
Matrix Transpose(const Matrix& from, const Matrix& to) {
  for (int64_t first = 0; first < from.rows; first += kLanes) {
    const Matrix rows = from.Rows(first, std::min(kLanes, from.rows - first));
    PackColumns<false>(rows.Transposed(), to.row<float>(0) + first, to.row_stride, from.cols);
  }
  return to.Top(from.cols).Cols(0, from.rows);
}

// The keys and values of one head of one sequence, which its query heads share. The forward pass
// has `keys` and `values_down`, and the backward pass all but `values_down`.
struct KeyValues {
  Matrix keys, values, keys_down, values_down;
};

// One query head of one sequence.
struct Head {
  Head(const AttentionArgs& args, int64_t sequence, int64_t head)
      : rows{args.host_offsets[sequence], args.host_offsets[sequence + 1]},
        dim(args.head_dim),
        index(head),
        cached(args.k.rows - args.q.rows),
        window(args.window > 0 ? args.window : args.k.rows),
        scale(args.ScoreScale()),
        cap(args.soft_cap / scale),
        q(Of(args.q)),
        out(Of(args.out)),
        log_sums(args.log_sums.row<float>(head) + rows.first) {}

  Matrix Of(const Matrix& like_q) const { return RowsOf(like_q, rows).Cols(index * dim, dim); }

  // From an even key on, so that no pair is split.
  Range KeysSeenBy(Range queries) const {
    return {std::max<int64_t>(0, queries.first + cached - window + 1) / 2 * 2,
            queries.end + cached};
  }

  // Sets the scores of keys that a query does not see so low that their weights are zero.
  void Mask(Range keys, Range queries, const Matrix& scores) const {
    const Floats hidden = Splat(-std::numeric_limits<float>::infinity());
    for (int64_t key = keys.first; key < keys.end; ++key) {
      const int64_t first = key - cached - queries.first;
      float* row = scores.row<float>(key - keys.first);
      const auto hide = [&](int64_t from, int64_t to) HWY_ATTR {
        ForLanes(to - from, [&](auto at) HWY_ATTR { at.Store(hidden, row + from); });
      };
      if (first > 0) hide(0, first);
      if (first + window < queries.size()) {
        hide(std::max<int64_t>(0, first + window), queries.size());
      }
    }
  }

  Range rows;
  int64_t dim, index, cached, window;
  float scale;
  // Of the scores before they are scaled; 0 for none.
  float cap;
  Matrix q, out;
  float* log_sums;
};

template <bool kPairs>
class Forward {
  using F = Forms<kPairs>;

 public:
  Forward(const Head& head, const KeyValues& kv, Carver& memory)
      : head_(head),
        kv_(kv),
        rows_(memory.Take(kQueryBlock, head.dim)),
        queries_t_(memory.Take(F::Words(head.dim), kQueryBlock)),
        scores_(memory.Take(kKeyBlock, kQueryBlock)),
        out_t_(memory.Take(head.dim, kQueryBlock)),
        state_(memory.Take(2, kQueryBlock)) {}

  void Run() const {
    ForBlocks({0, head_.q.rows}, kQueryBlock, [&](Range queries) HWY_ATTR { Attend(queries); });
  }

 private:
  float* largest() const { return state_.row<float>(0); }
  float* sums() const { return state_.row<float>(1); }

  void Attend(Range queries) const {
    const Matrix queries_t = Transpose(F::AlongRows(RowsOf(head_.q, queries), rows_), queries_t_);
    const Matrix out_t = out_t_.Cols(0, queries.size());
    std::fill_n(largest(), kQueryBlock, kLowest);
    std::fill_n(sums(), kQueryBlock, 0.f);
    const Range seen = head_.KeysSeenBy(queries);
    ForBlocks(seen, kKeyBlock, [&](Range keys) HWY_ATTR {
      const Mode mode = keys.first == seen.first ? Mode::kAssign : Mode::kAdd;
      const Matrix scores = scores_.Top(keys.size()).Cols(0, queries.size());
      SmallProduct<kPairs>(Pass::Of(RowsOf(kv_.keys, keys), queries_t), Mode::kAssign, scores);
      if (head_.cap > 0) Cap(scores);
      head_.Mask(keys, queries, scores);
      for (int64_t col = 0; col < scores.cols; col += kLanes) Weigh(scores, col, mode);
      const Matrix values = kv_.values_down.Rows(F::Words(keys.first), F::Words(keys.size()));
      SmallProduct<kPairs>(Pass::Of(values.Transposed(), scores), mode, out_t);
    });
    const Matrix out = Transpose(out_t, rows_);
    for (int64_t row = 0; row < out.rows; ++row) {
      const Floats normalise = Splat(1 / sums()[row]);
      ForLanes(out.cols, [&](auto at) HWY_ATTR {
        at.Store(hn::Mul(at.Load(out.row<float>(row)), normalise),
                 head_.out.row<float>(queries.first + row));
      });
      head_.log_sums[queries.first + row] = largest()[row] + std::log(sums()[row]);
    }
  }

  HWY_NOINLINE void Cap(const Matrix scores) const {
    const float cap = head_.cap;
    for (int64_t key = 0; key < scores.rows; ++key) {
      for (int64_t col = 0; col < scores.cols; col += kLanes) {
        float* score = scores.row<float>(key) + col;
        hn::Store(Capped(hn::Load(kFloat, score), cap), kFloat, score);
      }
    }
  }

  // Takes a vector of queries' scores into their running softmax, and leaves the weights in their
  // place, as DownColumns would.
  void Weigh(const Matrix scores, int64_t col, Mode mode) const {
    const auto at = [&](int64_t row) { return scores.row<float>(row) + col; };
    const Floats scale = Splat(head_.scale), before = hn::Load(kFloat, largest() + col);
    Floats top = Splat(kLowest), other_top = top;
    for (int64_t key = 0; key < scores.rows; key += 2) {
      top = hn::Max(top, hn::Load(kFloat, at(key)));
      other_top = hn::Max(other_top, hn::Load(kFloat, at(std::min(key + 1, scores.rows - 1))));
    }
    const Floats shift = hn::Max(before, hn::Mul(hn::Max(top, other_top), scale));
    const auto weight = [&](int64_t key) HWY_ATTR {
      return key < scores.rows ? Exp(hn::MulSub(hn::Load(kFloat, at(key)), scale, shift))
                               : Splat(0);
    };
    const Floats correction = Exp(hn::Sub(before, shift));
    Floats sum = hn::Mul(hn::Load(kFloat, sums() + col), correction);
    for (int64_t key = 0; key < scores.rows; key += 2) {
      const Floats even = weight(key), odd = weight(key + 1);
      sum = hn::Add(sum, hn::Add(even, odd));
      F::StoreDown(even, odd, scores, key, col);
    }
    hn::Store(shift, kFloat, largest() + col);
    hn::Store(sum, kFloat, sums() + col);
    if (mode == Mode::kAssign) return;
    const Matrix out_t = out_t_;
    for (int64_t row = 0; row < out_t.rows; ++row) {
      float* out = out_t.row<float>(row) + col;
      hn::Store(hn::Mul(hn::Load(kFloat, out), correction), kFloat, out);
    }
  }

  const Head& head_;
  const KeyValues& kv_;
  Matrix rows_, queries_t_, scores_, out_t_, state_;
};

template <bool kPairs>
class Backward {
  using F = Forms<kPairs>;

 public:
  // `grad_k` and `grad_v` get this head's share alone, and `grad_k` is not yet scaled.
  Backward(const Head& head, const KeyValues& kv, const AttentionBackwardArgs& args, Matrix grad_k,
           Matrix grad_v, Carver& memory)
      : head_(head),
        kv_(kv),
        grad_out_(head.Of(args.grad_out)),
        grad_q_(head.Of(args.grad_q)),
        grad_k_(grad_k),
        grad_v_(grad_v),
        rows_(memory.Take(kQueryBlock, head.dim)),
        queries_t_(memory.Take(F::Words(head.dim), kQueryBlock)),
        grad_out_t_(memory.Take(F::Words(head.dim), kQueryBlock)),
        queries_down_(memory.Take(F::Words(kQueryBlock), head.dim)),
        grad_out_down_(memory.Take(F::Words(kQueryBlock), head.dim)),
        weights_(memory.Take(kKeyBlock, kQueryBlock)),
        grads_(memory.Take(kKeyBlock, kQueryBlock)),
        grads_down_(kPairs ? memory.Take(kKeyBlock / 2, kQueryBlock) : grads_),
        grad_q_t_(memory.Take(head.dim, kQueryBlock)),
        state_(memory.Take(2, kQueryBlock)) {}

  void Run() const {
    ForBlocks({0, head_.q.rows}, kQueryBlock, [&](Range queries) HWY_ATTR { Attend(queries); });
  }

 private:
  float* log_sums() const { return state_.row<float>(0); }
  float* mean_grads() const { return state_.row<float>(1); }

  // The mean of a query's weights' gradients. It is subtracted from each of them, so it is taken
  // from the same rounded values, and their errors cancel.
  float MeanGradient(const float* grad_out, const float* out) const {
    Floats sum = hn::Zero(kFloat);
    ForLanes(head_.dim, [&](auto at) HWY_ATTR {
      Floats grad = at.Load(grad_out);
      if (kPairs) grad = hn::PromoteTo(kFloat, hn::DemoteTo(kHalfBf16, grad));
      sum = hn::MulAdd(grad, at.Load(out), sum);
    });
    return hn::ReduceSum(kFloat, sum);
  }

  void Attend(Range queries) const {
    const Matrix q = RowsOf(head_.q, queries), grad_out = RowsOf(grad_out_, queries);
    const Matrix queries_t = Transpose(F::AlongRows(q, rows_), queries_t_);
    const Matrix grad_out_t = Transpose(F::AlongRows(grad_out, rows_), grad_out_t_);
    const Matrix queries_down = F::DownColumns(q, queries_down_);
    const Matrix grad_out_down = F::DownColumns(grad_out, grad_out_down_);
    const Matrix grad_q_t = grad_q_t_.Cols(0, q.rows);
    // The lanes past the last query get weights of zero.
    std::fill_n(log_sums(), kQueryBlock, std::numeric_limits<float>::infinity());
    std::fill_n(mean_grads(), kQueryBlock, 0.f);
    for (int64_t row = 0; row < q.rows; ++row) {
      PrefetchRow(head_.out, queries.first + row + kRowsAhead);
      log_sums()[row] = head_.log_sums[queries.first + row];
      mean_grads()[row] =
          MeanGradient(grad_out.row<float>(row), head_.out.row<float>(queries.first + row));
    }
    // No earlier query saw these queries' own keys.
    for (const Matrix& grad : {RowsOf(grad_k_, queries), RowsOf(grad_v_, queries)}) {
      std::fill_n(grad.row<float>(0), grad.rows * grad.row_stride, 0.f);
    }

    const Range seen = head_.KeysSeenBy(queries);
    ForBlocks(seen, kKeyBlock, [&](Range keys) HWY_ATTR {
      const Matrix weights = weights_.Top(keys.size()).Cols(0, q.rows);
      const Matrix grads = grads_.Top(keys.size()).Cols(0, q.rows);
      SmallProduct<kPairs>(Pass::Of(RowsOf(kv_.keys, keys), queries_t), Mode::kAssign, weights);
      SmallProduct<kPairs>(Pass::Of(RowsOf(kv_.values, keys), grad_out_t), Mode::kAssign, grads);
      if (head_.cap > 0) Cap(weights, grads);
      head_.Mask(keys, queries, weights);
      ThroughSoftmax(weights, grads);
      const int64_t words = F::Words(q.rows);
      SmallProduct<kPairs>(Pass::Of(weights.Cols(0, words), grad_out_down), Mode::kAdd,
                           RowsOf(grad_v_, keys));
      SmallProduct<kPairs>(Pass::Of(grads.Cols(0, words), queries_down), Mode::kAdd,
                           RowsOf(grad_k_, keys));
      const Matrix keys_down = kv_.keys_down.Rows(F::Words(keys.first), F::Words(keys.size()));
      SmallProduct<kPairs>(Pass::Of(keys_down.Transposed(), grads_down_),
                           keys.first == seen.first ? Mode::kAssign : Mode::kAdd, grad_q_t);
    });
    const Matrix grad_q = Transpose(grad_q_t, rows_);
    for (int64_t row = 0; row < grad_q.rows; ++row) {
      ForLanes(grad_q.cols, [&](auto at) HWY_ATTR {
        at.Store(hn::Mul(at.Load(grad_q.row<float>(row)), Splat(head_.scale)),
                 grad_q_.row<float>(queries.first + row));
      });
    }
  }

  // Caps the scores, and draws each weight's gradient towards the mean by the cap's slope, since
  // ThroughSoftmax uses only their difference.
  HWY_NOINLINE void Cap(const Matrix scores, const Matrix grads) const {
    const float cap = head_.cap;
    for (int64_t col = 0; col < scores.cols; col += kLanes) {
      const Floats mean = hn::Load(kFloat, mean_grads() + col);
      for (int64_t key = 0; key < scores.rows; ++key) {
        float* score = scores.row<float>(key) + col;
        float* grad = grads.row<float>(key) + col;
        const Floats capped = Capped(hn::Load(kFloat, score), cap);
        hn::Store(capped, kFloat, score);
        hn::Store(hn::MulAdd(hn::Sub(hn::Load(kFloat, grad), mean), CapSlope(capped, cap), mean),
                  kFloat, grad);
      }
    }
  }

  // Turns scores into weights and the weights' gradients into the scores', both as AlongRows would
  // leave them, and fills `grads_down_`. It takes two keys by two vectors at a time, and what
  // lies past the last of either is never read again, or meets zeros.
  void ThroughSoftmax(const Matrix weights, const Matrix grads) const {
    const Matrix grads_down = grads_down_;
    const Floats scale = Splat(head_.scale);
    for (int64_t col = 0; col < weights.cols; col += 2 * kLanes) {
      const Floats log_sum[] = {hn::Load(kFloat, log_sums() + col),
                                hn::Load(kFloat, log_sums() + col + kLanes)};
      const Floats mean[] = {hn::Load(kFloat, mean_grads() + col),
                             hn::Load(kFloat, mean_grads() + col + kLanes)};
      const auto take = [&](int64_t key) HWY_ATTR {
        Floats weight[2];
        std::array<Floats, 2> grad;
#pragma GCC unroll 2
        for (int half = 0; half < 2; ++half) {
          const int64_t at = col + half * kLanes;
          weight[half] =
              Exp(hn::MulSub(hn::Load(kFloat, weights.row<float>(key) + at), scale, log_sum[half]));
          grad[half] = hn::Mul(weight[half],
                               hn::Sub(hn::Load(kFloat, grads.row<float>(key) + at), mean[half]));
        }
        F::StoreAlong(weight[0], weight[1], weights, key, col);
        F::StoreAlong(grad[0], grad[1], grads, key, col);
        return grad;
      };
      for (int64_t key = 0; key < weights.rows; key += 2) {
        const auto even = take(key);
        const auto odd = key + 1 < weights.rows ? take(key + 1) : std::array{Splat(0), Splat(0)};
        if (!kPairs) continue;
        F::StoreDown(even[0], odd[0], grads_down, key, col);
        F::StoreDown(even[1], odd[1], grads_down, key, col + kLanes);
      }
    }
  }

  const Head& head_;
  const KeyValues& kv_;
  Matrix grad_out_, grad_q_, grad_k_, grad_v_;
  Matrix rows_, queries_t_, grad_out_t_, queries_down_, grad_out_down_;
  Matrix weights_, grads_, grads_down_, grad_q_t_, state_;
};

// One call of the op, in either direction: the memory that its tasks share, and their order.
template <bool kPairs>
class Call {
  using F = Forms<kPairs>;

 public:
  Call(const AttentionArgs& args, bool backward, Carver& memory)
      : args_(args), heads_(args.q.cols / args.head_dim), kv_heads_(args.k.cols / args.head_dim) {
    const int64_t dim = args.head_dim;
    for (size_t sequence = 0; sequence + 1 < args.host_offsets.size(); ++sequence) {
      const int64_t keys = KeyRows(sequence).size();
      for (int64_t head = 0; head < kv_heads_; ++head) {
        KeyValues& kv = key_values_.emplace_back(memory.Take(keys, F::Words(dim)));
        if (backward) kv.values = memory.Take(keys, F::Words(dim));
        (backward ? kv.keys_down : kv.values_down) = memory.Take(F::Words(keys), dim);
      }
    }
    if (!backward) return;
    key_shares_ = memory.Take(heads_ * args.q.rows, dim);
    value_shares_ = memory.Take(heads_ * args.q.rows, dim);
  }

  void RunForward(ThreadPool& pool) const {
    ForEachHead(pool, [&](const Head& head, const KeyValues& kv, Scratch& scratch) HWY_ATTR {
      Carve(scratch, [&](Carver& memory) { return Forward<kPairs>(head, kv, memory); }).Run();
    });
  }

  void RunBackward(ThreadPool& pool, const AttentionBackwardArgs& args) const {
    const Matrix& q = args_.q;
    ForEachHead(pool, [&](const Head& head, const KeyValues& kv, Scratch& scratch) HWY_ATTR {
      const int64_t first = head.index * q.rows + head.rows.first;
      Carve(scratch, [&](Carver& memory) {
        return Backward<kPairs>(head, kv, args, key_shares_.Rows(first, head.q.rows),
                                value_shares_.Rows(first, head.q.rows), memory);
      }).Run();
    });
    const float scale = args_.ScoreScale();
    pool.ForRows(q.rows, q.cols, [&](int64_t first, int64_t end, Scratch&) HWY_ATTR {
      SumShares(key_shares_, {first, end}, scale, args.grad_k);
      SumShares(value_shares_, {first, end}, 1, args.grad_v);
    });
  }

 private:
  Range KeyRows(int64_t sequence) const {
    return {args_.host_offsets[sequence],
            args_.host_offsets[sequence + 1] + args_.k.rows - args_.q.rows};
  }

  void CopyKeyValues(int64_t index) const {
    const KeyValues& kv = key_values_[index];
    const Range rows = KeyRows(index / kv_heads_);
    // In blocks, so that the second form finds its rows in the cache.
    ForBlocks({0, rows.size()}, kKeyBlock, [&](Range block) HWY_ATTR {
      const auto copy = [&](const Matrix& all, const Matrix& along, const Matrix& down) HWY_ATTR {
        const Matrix from = RowsOf(RowsOf(all, rows), block)
                                .Cols(index % kv_heads_ * args_.head_dim, args_.head_dim);
        if (along.present()) F::AlongRows(from, RowsOf(along, block));
        if (down.present()) F::DownColumns(from, down.Rows(F::Words(block.first), block.size()));
      };
      copy(args_.k, kv.keys, kv.keys_down);
      copy(args_.v, kv.values, kv.values_down);
    });
  }

  template <typename Body>
  void ForEachHead(ThreadPool& pool, const Body& body) const {
    pool.Run(std::ssize(key_values_), [&](int64_t index, Scratch&) { CopyKeyValues(index); });
    // Longest sequences first, so that the threads finish together.
    std::vector<int64_t> order(args_.host_offsets.size() - 1);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int64_t sequence) { return -KeyRows(sequence).size(); });
    pool.Run(std::ssize(order) * heads_, [&](int64_t task, Scratch& scratch) {
      const int64_t sequence = order[task / heads_], head = task % heads_;
      body(Head(args_, sequence, head),
           key_values_[sequence * kv_heads_ + head / (heads_ / kv_heads_)], scratch);
    });
  }

  // `shares` holds each query head's rows, one head after another.
  void SumShares(const Matrix shares, Range tokens, float scale, const Matrix out) const {
    const int64_t group = heads_ / kv_heads_;
    for (int64_t kv_head = 0; kv_head < kv_heads_; ++kv_head) {
      for (int64_t token = tokens.first; token < tokens.end; ++token) {
        ForLanes(shares.cols, [&](auto at) HWY_ATTR {
          Floats sum = hn::Zero(kFloat);
          for (int64_t head = kv_head * group; head < (kv_head + 1) * group; ++head) {
            sum = hn::Add(sum, at.Load(shares.row<float>(head * out.rows + token)));
          }
          at.Store(hn::Mul(sum, Splat(scale)), out.row<float>(token) + kv_head * shares.cols);
        });
      }
    }
  }

  const AttentionArgs& args_;
  int64_t heads_, kv_heads_;
  // For each sequence, each key-value head.
  std::vector<KeyValues> key_values_;
  Matrix key_shares_, value_shares_;
};

template <bool kPairs>
Call<kPairs> StartCall(ThreadPool& pool, const AttentionArgs& args, bool backward) {
  return Carve(pool.shared(), [&](Carver& memory) { return Call<kPairs>(args, backward, memory); });
}

}  // namespace

void Attention(ThreadPool& pool, bool bf16_products, const AttentionArgs& args) {
  bf16_products&& args.may_round ? StartCall<true>(pool, args, false).RunForward(pool)
                                 : StartCall<false>(pool, args, false).RunForward(pool);
}

void AttentionBackward(ThreadPool& pool, bool bf16_products, const AttentionBackwardArgs& args) {
  bf16_products&& args.forward.may_round
      ? StartCall<true>(pool, args.forward, true).RunBackward(pool, args)
      : StartCall<false>(pool, args.forward, true).RunBackward(pool, args);
}

}  // namespace traind::engine::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace traind::engine::cpu {

HWY_EXPORT(Attention);
HWY_EXPORT(AttentionBackward);

void AddAttention(ThreadPool& pool, bool bf16_products, Ops& ops) {
  ops.Attention = std::bind_front(HWY_DYNAMIC_POINTER(Attention), std::ref(pool), bf16_products);
  ops.AttentionBackward =
      std::bind_front(HWY_DYNAMIC_POINTER(AttentionBackward), std::ref(pool), bf16_products);
}

}  // namespace traind::engine::cpu
#endif
