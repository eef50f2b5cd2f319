// Attention over a paged cache. A page holds each head's keys and values as products read them, so
// nothing is copied again: the keys with a position in each vector lane, and the values in rows.
//
// It does Attention's arithmetic in Attention's order: the same roundings, blocks of keys from
// position 0, and sums from the first key to the last. So it gives the same bits for a whole row.

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "engine/ops/cpu/attention_mask.h"
#include "engine/ops/cpu/cpu_ops.h"
#include "engine/ops/sampling.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/ops/cpu/cached_attention.cc"
#include <hwy/foreach_target.h>

#include "engine/ops/cpu/attention_head-inl.h"

HWY_BEFORE_NAMESPACE();
namespace traind::engine::cpu::HWY_NAMESPACE {
namespace {

static_assert(kKeyBlock % kPageTokens == 0);
// A task has about this many pairs of a token and a query head.
constexpr int64_t kTaskRows = 48;

// Some tokens of one span, and some of the query heads that share one key head.
struct Task {
  const CachedSpan* span;
  int64_t kv_head;
  Range tokens, heads;
  // No other task reads these keys, so it stores them itself.
  bool is_alone;
};

// One key head's part of a sequence's pages.
template <bool kPairs>
class Pages {
  using F = Forms<kPairs>;

 public:
  Pages(const CachedAttentionArgs& args, const Task& task)
      : args_(args), span_(*task.span), head_(task.kv_head), dim_(args.call.head_dim) {}

  // Of the page that has `position`. The values come first, since a product reads past their rows.
  Matrix Values(int64_t position) const {
    const int32_t page = args_.spans.host_pages[span_.first_page + position / kPageTokens];
    return Matrix::Dense(args_.cache.row<float>(page) + head_ * floats(), DType::kF32,
                         F::Words(kPageTokens), dim_);
  }
  Matrix Keys(int64_t position) const {
    return Matrix::Dense(Values(position).template row<float>(F::Words(kPageTokens)), DType::kF32,
                         F::Words(dim_), kPageTokens);
  }
  int64_t floats() const { return F::Words(kPageTokens) * dim_ + F::Words(dim_) * kPageTokens; }

  // `words` has room for a key.
  void Store(const Matrix& words) const {
    if (!args_.call.k.present()) return;
    for (int64_t token = 0; token < span_.count; ++token) {
      const int64_t position = span_.cached + token, within = position % kPageTokens;
      const auto own = [&](const Matrix& all) {
        return all.Rows(span_.first + token, 1).Cols(head_ * dim_, dim_);
      };
      const Matrix key = F::AlongRows(own(args_.call.k), words), keys = Keys(position);
      for (int64_t word = 0; word < key.cols; ++word) {
        keys.row<uint32_t>(word)[within] = key.row<uint32_t>(0)[word];
      }
      StoreValue(own(args_.call.v).template row<float>(0), within % 2 == 1,
                 Values(position).template row<float>(within / F::kPerWord));
    }
  }

 private:
  // An even position clears its pair's other half, which a product reads with a weight of zero.
  void StoreValue(const float* value, bool is_odd, float* to) const {
    ForLanes(dim_, [&](auto at) HWY_ATTR {
      Floats word = at.Load(value);
      if (kPairs && is_odd) {
        const Floats even = hn::And(at.Load(to), hn::BitCast(kFloat, hn::Set(kWord, 0xffff)));
        word = hn::Or(even, PairLanes(Splat(0), word));
      } else if (kPairs) {
        word = PairLanes(word, Splat(0));
      }
      at.Store(word, to);
    });
  }

  const CachedAttentionArgs& args_;
  const CachedSpan& span_;
  int64_t head_, dim_;
};

// One task. Its matrices have a row for each of its tokens' heads.
template <bool kPairs>
class Queries {
  using F = Forms<kPairs>;

 public:
  Queries(const CachedAttentionArgs& args, const Task& task, ScratchArena& memory)
      : call_(args.call),
        task_(task),
        pages_(args, task),
        rows_(task.tokens.size() * task.heads.size()),
        queries_(memory.Take(rows_, call_.head_dim)),
        scores_(memory.Take(rows_, kKeyBlock)),
        out_(memory.Take(rows_, call_.head_dim)),
        state_(memory.Take(2, rows_)) {}

  void Store() const { pages_.Store(queries_); }

  void Attend() const {
    for (int64_t row = 0; row < rows_; ++row) F::AlongRows(Of(call_.q, row), queries_.Rows(row, 1));
    std::fill_n(out_.row<float>(0), rows_ * out_.row_stride, 0.f);
    std::fill_n(largest(), rows_, kLowest);
    std::fill_n(sums(), rows_, 0.f);
    const Range seen{SeenBy(0).first / kKeyBlock * kKeyBlock, SeenBy(rows_ - 1).end};
    ForBlocks(seen, kKeyBlock, [&](Range keys) HWY_ATTR { AttendTo(keys); });
    for (int64_t row = 0; row < rows_; ++row) {
      const Floats normalise = Splat(1 / sums()[row]);
      float* out = Of(call_.out, row).template row<float>(0);
      ForLanes(out_.cols, [&](auto at) HWY_ATTR {
        at.Store(hn::Mul(at.Load(out_.row<float>(row)), normalise), out);
      });
      call_.log_sums.row<float>(HeadOf(row))[task_.span->first + TokenOf(row)] =
          largest()[row] + std::log(sums()[row]);
    }
  }

 private:
  float* largest() const { return state_.row<float>(0); }
  float* sums() const { return state_.row<float>(1); }
  int64_t TokenOf(int64_t row) const { return task_.tokens.first + row / task_.heads.size(); }
  int64_t HeadOf(int64_t row) const { return task_.heads.first + row % task_.heads.size(); }
  Matrix Of(const Matrix& like_q, int64_t row) const {
    return like_q.Rows(task_.span->first + TokenOf(row), 1)
        .Cols(HeadOf(row) * call_.head_dim, call_.head_dim);
  }
  Range SeenBy(int64_t row) const {
    const int64_t end = task_.span->cached + TokenOf(row) + 1;
    return {call_.window > 0 ? std::max<int64_t>(0, end - call_.window) : 0, end};
  }

  void AttendTo(Range keys) const {
    const Matrix queries = queries_.Cols(0, F::Words(call_.head_dim));
    ForBlocks(keys, kPageTokens, [&](Range page) HWY_ATTR {
      SmallProduct<kPairs>(GemmOperands::Of(queries, pages_.Keys(page.first)), Mode::kAssign,
                           scores_.Cols(page.first - keys.first, page.size()));
    });
    for (int64_t row = 0; row < rows_; ++row) Weigh(row, keys);
    ForBlocks(keys, kPageTokens, [&](Range page) HWY_ATTR {
      const Matrix weights = scores_.Cols(F::Words(page.first - keys.first), F::Words(page.size()));
      SmallProduct<kPairs>(GemmOperands::Of(weights, pages_.Values(page.first)), Mode::kAdd, out_);
    });
  }

  // Takes a row's scores into its running softmax, and leaves the weights in their place.
  void Weigh(int64_t row, Range keys) const {
    float* const scores = scores_.row<float>(row);
    const int64_t width = RoundUp(keys.size(), kLanes);
    const Range seen = SeenBy(row);
    const Floats first = Splat(static_cast<float>(seen.first - keys.first));
    const Floats end = Splat(static_cast<float>(seen.end - keys.first));
    const Floats scale = Splat(call_.ScoreScale());
    Floats top = Splat(kLowest);
    for (int64_t key = 0; key < width; key += kLanes) {
      Floats score = hn::Load(kFloat, scores + key);
      if (call_.soft_cap > 0) score = Capped(score, call_.soft_cap / call_.ScoreScale());
      const Floats place = hn::Iota(kFloat, static_cast<float>(key));
      score = hn::IfThenElse(hn::And(hn::Ge(place, first), hn::Lt(place, end)), score,
                             Splat(-std::numeric_limits<float>::infinity()));
      top = hn::Max(top, score);
      hn::Store(score, kFloat, scores + key);
    }
    const Floats before = Splat(largest()[row]);
    const Floats shift = hn::Max(before, hn::Mul(hn::MaxOfLanes(kFloat, top), scale));
    for (int64_t key = 0; key < width; key += kLanes) {
      hn::Store(Exp(hn::MulSub(hn::Load(kFloat, scores + key), scale, shift)), kFloat,
                scores + key);
    }
    const float correction = hn::GetLane(Exp(hn::Sub(before, shift)));
    float sum = sums()[row] * correction;
    for (int64_t key = 0; key < keys.size(); key += 2) sum += scores[key] + scores[key + 1];
    sums()[row] = sum;
    largest()[row] = hn::GetLane(shift);
    if (correction != 1) Scale(out_.row<float>(row), out_.cols, correction);
    if (kPairs) RoundRow(scores, width, scores);
  }

  const AttentionArgs& call_;
  const Task& task_;
  Pages<kPairs> pages_;
  int64_t rows_;
  Matrix queries_, scores_, out_, state_;
};

// Heads that share keys stay together, unless that would leave threads idle over a long sequence.
std::vector<Task> TasksOf(const CachedAttentionArgs& args, int threads) {
  const int64_t group = args.heads() / args.kv_heads();
  const bool are_few = std::ssize(args.spans.host) * args.kv_heads() < 2 * threads;
  std::vector<Task> tasks;
  for (const CachedSpan& span : args.spans.host) {
    const int64_t heads = are_few && span.count == 1 && span.cached > 1024 ? 1 : group;
    const int64_t tokens = std::max<int64_t>(1, kTaskRows / heads);
    for (int64_t kv_head = 0; kv_head < args.kv_heads(); ++kv_head) {
      ForBlocks({kv_head * group, (kv_head + 1) * group}, heads, [&](Range some_heads) {
        ForBlocks({0, span.count}, tokens, [&](Range some_tokens) {
          tasks.push_back(
              {&span, kv_head, some_tokens, some_heads, heads == group && span.count <= tokens});
        });
      });
    }
  }
  return tasks;
}

template <bool kPairs>
void Run(ThreadPool& pool, const CachedAttentionArgs& args) {
  const auto queries_of = [&](const Task& task, Scratch& scratch) {
    return LayOutIn(scratch,
                    [&](ScratchArena& memory) { return Queries<kPairs>(args, task, memory); });
  };
  const std::vector<Task> tasks = TasksOf(args, pool.threads());
  const int64_t group = args.heads() / args.kv_heads();
  std::vector<const Task*> stores;
  for (const Task& task : tasks) {
    if (!task.is_alone && task.tokens.first == 0 && task.heads.first % group == 0) {
      stores.push_back(&task);
    }
  }
  pool.Run(std::ssize(stores),
           [&](int64_t index, Scratch& scratch) { queries_of(*stores[index], scratch).Store(); });
  pool.Run(std::ssize(tasks), [&](int64_t index, Scratch& scratch) {
    const Queries<kPairs> queries = queries_of(tasks[index], scratch);
    if (tasks[index].is_alone) queries.Store();
    queries.Attend();
  });
}

}  // namespace

void CachedAttention(ThreadPool& pool, bool bf16_products, const CachedAttentionArgs& args) {
  if (bf16_products && args.call.may_round) return Run<true>(pool, args);
  Run<false>(pool, args);
}

}  // namespace traind::engine::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace traind::engine::cpu {

HWY_EXPORT(CachedAttention);

void AddCachedAttention(ThreadPool& pool, bool bf16_products, Ops& ops) {
  ops.CachedAttention =
      std::bind_front(HWY_DYNAMIC_POINTER(CachedAttention), std::ref(pool), bf16_products);
}

}  // namespace traind::engine::cpu
#endif
