// Causal attention over a forest. Scores exist only for one block of keys by one block of queries,
// and stay in the cache. They are held transposed, a query to each lane, so that a softmax needs no
// sum across a vector and its weights are at once the next product's right factor.
//
// With kPairs, every factor is rounded to bf16 and stored as words of two values that neighbour
// along the product's depth. Sums and the softmax are always fp32.
//
// A tree is taken as one sequence with a mask: its keys are converted once, and its blocks of
// queries run across its spans. Each block skips the keys that none of its queries sees.

#include <algorithm>
#include <vector>

#include "engine/ops/cpu/attention_tasks.h"
#include "engine/ops/cpu/cpu_ops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/ops/cpu/attention.cc"
#include <hwy/foreach_target.h>

#include "engine/ops/cpu/attention_backward-inl.h"
#include "engine/ops/cpu/attention_forward-inl.h"

HWY_BEFORE_NAMESPACE();
namespace traind::engine::cpu::HWY_NAMESPACE {
namespace {

// One call of the op, in either direction: the memory that its tasks share, and their order.
template <bool kPairs>
class Call {
  using F = Forms<kPairs>;

 public:
  Call(const AttentionArgs& args, const std::vector<TreeMask>& trees, bool backward,
       ScratchArena& memory)
      : args_(args),
        trees_(trees),
        heads_(args.q.cols / args.head_dim),
        kv_heads_(args.k.cols / args.head_dim) {
    const int64_t dim = args.head_dim;
    for (const TreeMask& tree : trees) {
      const int64_t keys = tree.rows.size();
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
    CopyKeyValues(pool);
    const std::vector<AttentionTask> tasks = TasksOfQueries(trees_, heads_);
    pool.Run(std::ssize(tasks), [&](int64_t index, Scratch& scratch) HWY_ATTR {
      const AttentionTask& task = tasks[index];
      const QueryHead head(args_, trees_[task.tree], task.head);
      LayOutIn(scratch, [&](ScratchArena& memory) {
        return Forward<kPairs>(head, KeyValuesOf(task), memory);
      }).Run(task.rows);
    });
  }

  void RunBackward(ThreadPool& pool, const AttentionBackwardArgs& args) const {
    const Matrix& q = args_.q;
    CopyKeyValues(pool);
    RunAsWavefront(pool, trees_, heads_, [&](const AttentionTask& task, Scratch& scratch) HWY_ATTR {
      const QueryHead head(args_, trees_[task.tree], task.head);
      const int64_t first = head.index * q.rows + head.mask.rows.first;
      LayOutIn(scratch, [&](ScratchArena& memory) {
        return Backward<kPairs>(head, KeyValuesOf(task), args, key_shares_.Rows(first, head.q.rows),
                                value_shares_.Rows(first, head.q.rows), memory);
      }).Run(task.rows, task.banks);
    });
    const float scale = args_.ScoreScale();
    pool.ForRows(q.rows, q.cols, [&](int64_t first, int64_t end, Scratch&) HWY_ATTR {
      SumShares(key_shares_, {first, end}, scale, args.grad_k);
      SumShares(value_shares_, {first, end}, 1, args.grad_v);
    });
  }

 private:
  const KeyValues& KeyValuesOf(const AttentionTask& task) const {
    return key_values_[task.tree * kv_heads_ + task.head / (heads_ / kv_heads_)];
  }

  void CopyKeyValues(ThreadPool& pool) const {
    const std::vector<AttentionTask> tasks = TasksOfQueries(trees_, kv_heads_);
    pool.Run(std::ssize(tasks), [&](int64_t index, Scratch&) { CopyKeyValues(tasks[index]); });
  }

  // The task's head is a key head.
  void CopyKeyValues(const AttentionTask& task) const {
    const KeyValues& kv = key_values_[task.tree * kv_heads_ + task.head];
    const TreeMask& tree = trees_[task.tree];
    // In blocks, so that the second form finds its rows in the cache.
    ForBlocks(task.rows, kKeyBlock, [&](Range block) HWY_ATTR {
      const auto copy = [&](const Matrix& all, const Matrix& along, const Matrix& down) HWY_ATTR {
        const Matrix from =
            RowsOf(RowsOf(all, tree.rows), block).Cols(task.head * args_.head_dim, args_.head_dim);
        if (along.present()) F::AlongRows(from, RowsOf(along, block));
        if (down.present()) F::DownColumns(from, down.Rows(F::Words(block.first), block.size()));
      };
      copy(args_.k, kv.keys, kv.keys_down);
      copy(args_.v, kv.values, kv.values_down);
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
  const std::vector<TreeMask>& trees_;
  int64_t heads_, kv_heads_;
  // For each tree, each key-value head.
  std::vector<KeyValues> key_values_;
  Matrix key_shares_, value_shares_;
};

template <bool kPairs>
Call<kPairs> StartCall(ThreadPool& pool, const AttentionArgs& args,
                       const std::vector<TreeMask>& trees, bool backward) {
  return LayOutIn(pool.shared(), [&](ScratchArena& memory) {
    return Call<kPairs>(args, trees, backward, memory);
  });
}

}  // namespace

void Attention(ThreadPool& pool, bool bf16_products, const AttentionArgs& args) {
  const std::vector<TreeMask> trees = TreeMasks(args);
  bf16_products&& args.may_round ? StartCall<true>(pool, args, trees, false).RunForward(pool)
                                 : StartCall<false>(pool, args, trees, false).RunForward(pool);
}

void AttentionBackward(ThreadPool& pool, bool bf16_products, const AttentionBackwardArgs& args) {
  const std::vector<TreeMask> trees = TreeMasks(args.forward);
  bf16_products&& args.forward.may_round
      ? StartCall<true>(pool, args.forward, trees, true).RunBackward(pool, args)
      : StartCall<false>(pool, args.forward, trees, true).RunBackward(pool, args);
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
