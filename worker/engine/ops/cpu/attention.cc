// Packed causal attention. A task is one head of one sequence. It goes through the keys a block at
// a time, so scores exist only for a few queries and one block, and stay in the cache.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "worker/engine/ops/cpu/cpu_ops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/engine/ops/cpu/attention.cc"
#include <hwy/foreach_target.h>

#include "worker/engine/ops/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace traind::engine::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kKeyBlock = 256;
// Queries whose scores are computed together. Few, so that little lies above the diagonal.
constexpr int64_t kQueryStrip = 2 * kTileRows;
// Queries that are summed together into the keys' and values' gradients.
constexpr int64_t kQueryBlock = 4 * kQueryStrip;
// An odd number of cache lines, so that rows do not compete for the same sets.
constexpr int64_t kScoreStride = kKeyBlock + 16;

struct Range {
  int64_t first, end;

  int64_t size() const { return end - first; }
  Range Within(Range other) const {
    return {std::max(first, other.first), std::min(end, other.end)};
  }
};

Matrix RowsOf(const Matrix& matrix, Range range) { return matrix.Rows(range.first, range.size()); }

// One head of one sequence.
struct Head {
  Head(const AttentionArgs& args, int64_t sequence, int64_t head)
      : rows{args.host_offsets[sequence], args.host_offsets[sequence + 1]},
        dim(args.head_dim),
        index(head),
        cached(args.k.rows - args.q.rows),
        window(args.window > 0 ? args.window : args.k.rows),
        scale(1 / std::sqrt(static_cast<float>(dim))),
        q(Of(args.q)),
        out(Of(args.out)),
        log_sums(args.log_sums.row<float>(head) + rows.first) {
    const int64_t kv_col = head / (args.q.cols / args.k.cols) * dim;
    k = args.k.Rows(rows.first, rows.size() + cached).Cols(kv_col, dim);
    v = args.v.Rows(rows.first, rows.size() + cached).Cols(kv_col, dim);
  }

  Matrix Of(const Matrix& like_q) const { return RowsOf(like_q, rows).Cols(index * dim, dim); }
  Range KeysSeenBy(int64_t query) const {
    return {query + cached - window + 1, query + cached + 1};
  }
  Range QueriesThatSee(Range keys) const {
    return Range{keys.first - cached, keys.end - cached + window - 1}.Within({0, q.rows});
  }

  Range rows;
  int64_t dim, index, cached, window;
  float scale;
  Matrix q, k, v, out;
  float* log_sums;
};

// Hands out aligned pieces of a thread's scratch.
class Carver {
 public:
  explicit Carver(float* memory) : next_(memory) {}
  float* Take(int64_t floats) { return std::exchange(next_, next_ + RoundUp(floats, 16)); }
  Matrix Scores(int64_t rows) {
    return {Take(rows * kScoreStride), DType::kF32, rows, 0, kScoreStride};
  }

 private:
  float* next_;
};

int64_t KeyBlockFloats(int64_t dim) { return Packed::Floats(kKeyBlock, dim); }

template <typename Body>
HWY_INLINE void ForBlocks(Range range, int64_t size, const Body& body) {
  for (int64_t first = range.first; first < range.end; first += size) {
    body(Range{first, std::min(range.end, first + size)});
  }
}

// The columns of a block of keys that `query` sees. Its scores for the rest, up to `width`, are
// set to zero.
Range MaskRow(const Head& head, int64_t query, Range keys, float* row, int64_t width) {
  const Range seen = head.KeysSeenBy(query).Within(keys);
  const Range cols{seen.first - keys.first, seen.end - keys.first};
  std::fill(row, row + cols.first, 0.f);
  std::fill(row + cols.end, row + width, 0.f);
  return cols;
}

// How many of a block's keys the last of `queries` reaches.
int64_t Reach(const Head& head, Range queries, Range keys) {
  return std::min(keys.end, head.KeysSeenBy(queries.end - 1).end) - keys.first;
}

void Forward(const Head& head, Scratch& scratch) {
  const int64_t queries = head.q.rows;
  Carver memory(
      scratch.Floats(2 * KeyBlockFloats(head.dim) + kQueryStrip * kScoreStride + queries));
  float* key_memory = memory.Take(KeyBlockFloats(head.dim));
  float* value_memory = memory.Take(KeyBlockFloats(head.dim));
  const Matrix all_scores = memory.Scores(kQueryStrip);
  float* sums = memory.Take(queries);
  float* largest = head.log_sums;
  std::fill_n(sums, queries, 0.f);
  std::fill_n(largest, queries, kLowest);

  ForBlocks({0, head.k.rows}, kKeyBlock, [&](Range keys) HWY_ATTR {
    if (head.QueriesThatSee(keys).size() <= 0) return;
    const Packed keys_t = Pack(RowsOf(head.k, keys).Transposed(), key_memory);
    const Packed values = Pack(RowsOf(head.v, keys), value_memory);
    ForBlocks(head.QueriesThatSee(keys), kQueryStrip, [&](Range strip) HWY_ATTR {
      const int64_t reach = Reach(head, strip, keys);
      const Matrix scores = all_scores.Top(strip.size()).Cols(0, reach);
      SmallProduct(RowsOf(head.q, strip), keys_t, 0, head.scale, Mode::kAssign,
                   scores.Cols(0, RoundUp(reach, kLanes)));
      for (int64_t query = strip.first; query < strip.end; ++query) {
        float* row = scores.row<float>(query - strip.first);
        const Range seen = MaskRow(head, query, keys, row, reach);
        const float shift = LargestOf(row + seen.first, seen.size(), largest[query]);
        float* out = head.out.row<float>(query);
        if (sums[query] == 0) {
          std::fill_n(out, head.dim, 0.f);
        } else {
          const float correction = std::exp(largest[query] - shift);
          Scale(out, head.dim, correction);
          sums[query] *= correction;
        }
        sums[query] += Exponentiate(row + seen.first, seen.size(), shift);
        largest[query] = shift;
      }
      SmallProduct(scores, values, 0, 1, Mode::kAdd, RowsOf(head.out, strip));
    });
  });
  for (int64_t query = 0; query < queries; ++query) {
    Scale(head.out.row<float>(query), head.dim, 1 / sums[query]);
    head.log_sums[query] += std::log(sums[query]);
  }
}

class Backward {
 public:
  // `grad_k` and `grad_v` get this head's share alone.
  Backward(const Head& head, const AttentionBackwardArgs& args, Matrix grad_k, Matrix grad_v,
           Scratch& scratch)
      : head_(head),
        grad_out_(head.Of(args.grad_out)),
        grad_q_(head.Of(args.grad_q)),
        grad_k_(grad_k),
        grad_v_(grad_v) {
    Carver memory(scratch.Floats(5 * KeyBlockFloats(head.dim) + 2 * kQueryBlock * kScoreStride +
                                 head.q.rows));
    for (float*& piece : packed_) piece = memory.Take(KeyBlockFloats(head.dim));
    weights_ = memory.Scores(kQueryBlock);
    grad_scores_ = memory.Scores(kQueryBlock);
    mean_grads_ = memory.Take(head.q.rows);
  }

  void Run() {
    for (int64_t row = 0; row < head_.q.rows; ++row) {
      mean_grads_[row] = Dot(grad_out_.row<float>(row), head_.out.row<float>(row), head_.dim);
      for (const Matrix* grad : {&grad_q_, &grad_k_, &grad_v_}) {
        std::fill_n(grad->row<float>(row), head_.dim, 0.f);
      }
    }
    ForBlocks({0, head_.k.rows}, kKeyBlock, [&](Range keys) HWY_ATTR {
      keys_t_ = Pack(RowsOf(head_.k, keys).Transposed(), packed_[0]);
      values_t_ = Pack(RowsOf(head_.v, keys).Transposed(), packed_[1]);
      keys_ = Pack(RowsOf(head_.k, keys), packed_[2]);
      ForBlocks(head_.QueriesThatSee(keys), kQueryBlock, [&](Range block) HWY_ATTR {
        ForBlocks(block, kQueryStrip,
                  [&](Range strip) HWY_ATTR { AddToQueries(block, strip, keys); });
        AddToKeys(block, keys);
      });
    });
  }

 private:
  // Also leaves the strip's attention weights and their scores' gradients, for AddToKeys.
  void AddToQueries(Range block, Range strip, Range keys) {
    const int64_t reach = Reach(head_, strip, keys);
    const Range rows{strip.first - block.first, strip.end - block.first};
    const Matrix weights = RowsOf(weights_, rows).Cols(0, RoundUp(reach, kLanes));
    const Matrix grads = RowsOf(grad_scores_, rows).Cols(0, RoundUp(reach, kLanes));
    SmallProduct(RowsOf(head_.q, strip), keys_t_, 0, head_.scale, Mode::kAssign, weights);
    SmallProduct(RowsOf(grad_out_, strip), values_t_, 0, 1, Mode::kAssign, grads);
    // AddToKeys reads up to a strip past the diagonal.
    const int64_t width = std::min(keys.size(), reach + kQueryStrip);
    for (int64_t query = strip.first; query < strip.end; ++query) {
      float* weight = weights.row<float>(query - strip.first);
      float* grad = grads.row<float>(query - strip.first);
      const Floats log_sum = Splat(head_.log_sums[query]);
      const Floats mean = Splat(mean_grads_[query]);
      ForLanes(weights.cols, [&](auto at) HWY_ATTR {
        const Floats value = Exp(hn::Sub(at.Load(weight), log_sum));
        at.Store(value, weight);
        at.Store(hn::Mul(value, hn::Sub(at.Load(grad), mean)), grad);
      });
      MaskRow(head_, query, keys, weight, width);
      MaskRow(head_, query, keys, grad, width);
    }
    SmallProduct(grads.Cols(0, reach), keys_, 0, head_.scale, Mode::kAdd, RowsOf(grad_q_, strip));
  }

  void AddToKeys(Range block, Range keys) {
    const Packed queries = Pack(RowsOf(head_.q, block), packed_[3]);
    const Packed grad_out = Pack(RowsOf(grad_out_, block), packed_[4]);
    const Range reached{keys.first, keys.first + Reach(head_, block, keys)};
    ForBlocks(reached, kQueryStrip, [&](Range strip) HWY_ATTR {
      // Earlier queries do not see these keys.
      const int64_t skipped = std::max<int64_t>(0, strip.first - block.first);
      const auto columns = [&](const Matrix& scores) {
        return RowsOf(scores, {skipped, block.size()})
            .Cols(strip.first - keys.first, strip.size())
            .Transposed();
      };
      SmallProduct(columns(weights_), grad_out, skipped, 1, Mode::kAdd, RowsOf(grad_v_, strip));
      SmallProduct(columns(grad_scores_), queries, skipped, head_.scale, Mode::kAdd,
                   RowsOf(grad_k_, strip));
    });
  }

  const Head& head_;
  Matrix grad_out_, grad_q_, grad_k_, grad_v_;
  float* packed_[5];
  Packed keys_t_, values_t_, keys_;
  Matrix weights_, grad_scores_;
  float* mean_grads_;
};

// Longest sequences first, so that the threads finish together.
void ForEachHead(ThreadPool& pool, const AttentionArgs& args,
                 absl::FunctionRef<void(const Head&, Scratch&)> body) {
  const std::span<const int32_t> offsets = args.host_offsets;
  std::vector<int64_t> order(offsets.size() - 1);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t i) { return offsets[i] - offsets[i + 1]; });
  const int64_t heads = args.q.cols / args.head_dim;
  pool.Run(std::ssize(order) * heads, [&](int64_t task, Scratch& scratch) {
    body(Head(args, order[task / heads], task % heads), scratch);
  });
}

// `shares` holds each query head's rows, one head after another.
void SumGroups(const Matrix& shares, int64_t token, const Matrix& out) {
  const int64_t dim = shares.cols;
  const int64_t group = shares.rows / out.rows / (out.cols / dim);
  for (int64_t kv_head = 0; kv_head < out.cols / dim; ++kv_head) {
    ForLanes(dim, [&](auto at) HWY_ATTR {
      Floats sum = hn::Zero(kFloat);
      for (int64_t head = kv_head * group; head < (kv_head + 1) * group; ++head) {
        sum = hn::Add(sum, at.Load(shares.row<float>(head * out.rows + token)));
      }
      at.Store(sum, out.row<float>(token) + kv_head * dim);
    });
  }
}

}  // namespace

void Attention(ThreadPool& pool, const AttentionArgs& args) { ForEachHead(pool, args, Forward); }

void AttentionBackward(ThreadPool& pool, const AttentionBackwardArgs& args) {
  const Matrix& q = args.forward.q;
  const int64_t dim = args.forward.head_dim;
  const int64_t rows = q.rows * q.cols / dim;
  const Matrix shares =
      Matrix::Dense(pool.shared().Floats(2 * rows * dim), DType::kF32, 2 * rows, dim);
  const Matrix key_shares = shares.Top(rows);
  const Matrix value_shares = shares.Rows(rows, rows);
  ForEachHead(pool, args.forward, [&](const Head& head, Scratch& scratch) HWY_ATTR {
    const int64_t first = head.index * q.rows + head.rows.first;
    Backward(head, args, key_shares.Rows(first, head.q.rows), value_shares.Rows(first, head.q.rows),
             scratch)
        .Run();
  });
  pool.ForRows(q.rows, q.cols, [&](int64_t first, int64_t end, Scratch&) HWY_ATTR {
    for (int64_t token = first; token < end; ++token) {
      SumGroups(key_shares, token, args.grad_k);
      SumGroups(value_shares, token, args.grad_v);
    }
  });
}

}  // namespace traind::engine::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace traind::engine::cpu {

HWY_EXPORT(Attention);
HWY_EXPORT(AttentionBackward);

void AddAttention(ThreadPool& pool, Ops& ops) {
  ops.Attention = std::bind_front(HWY_DYNAMIC_POINTER(Attention), std::ref(pool));
  ops.AttentionBackward = std::bind_front(HWY_DYNAMIC_POINTER(AttentionBackward), std::ref(pool));
}

}  // namespace traind::engine::cpu
#endif
