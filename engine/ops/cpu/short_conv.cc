// The short convolution, a row at a time.

#include <algorithm>
#include <utility>
#include <vector>

#include "engine/ops/cpu/cpu_ops.h"
#include "engine/ops/delta_net.h"
#include "engine/ops/sampling.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/ops/cpu/short_conv.cc"
#include <hwy/foreach_target.h>

#include "engine/ops/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace traind::engine::cpu::HWY_NAMESPACE {
namespace {

// A sum of rows, each times a row of weights.
class WeightedRows {
 public:
  void Clear() { terms_.clear(); }
  void Add(const float* row, const float* weights) { terms_.emplace_back(row, weights); }

  // Calls body(lanes, their sums).
  template <typename Body>
  HWY_INLINE void ForSums(int64_t cols, const Body& body) const {
    const std::span<const Term> terms = terms_;
    ForLanes(cols, [&](auto at) HWY_ATTR {
      Floats sum = hn::Zero(kFloat);
      for (const auto& [row, weights] : terms) {
        sum = hn::MulAdd(at.Load(row), at.Load(weights), sum);
      }
      body(at, sum);
    });
  }

 private:
  using Term = std::pair<const float*, const float*>;
  std::vector<Term> terms_;
};

// The weights in the pool's shared scratch, as a row for each distance.
class Taps {
 public:
  Taps(ThreadPool& pool, const Matrix& weight)
      : channels_(weight.rows), taps_(pool.shared().Floats(2 * weight.cols * channels_)) {
    const int64_t width = weight.cols;
    float* const by_channel = taps_ + width * channels_;
    ReadRow(Matrix::Dense(weight.data, weight.dtype, 1, width * channels_), 0, by_channel);
    for (int64_t back = 0; back < width; ++back) {
      for (int64_t channel = 0; channel < channels_; ++channel) {
        taps_[back * channels_ + channel] = by_channel[(channel + 1) * width - 1 - back];
      }
    }
  }

  // For the input that lies `back` tokens earlier.
  const float* operator[](int64_t back) const { return taps_ + back * channels_; }

 private:
  int64_t channels_;
  float* taps_;
};

class Convolution {
 public:
  Convolution(ThreadPool& pool, const ShortConvArgs& args)
      : pool_(pool),
        args_(args),
        forest_(*args.forest),
        width_(args.weight.cols),
        channels_(args.x.cols),
        taps_(pool, args.weight) {}

  void Forward() const {
    ForEachToken([&](int64_t token, WeightedRows& rows) HWY_ATTR {
      float* const out = args_.out.row<float>(token);
      AddInputs(token, rows);
      rows.ForSums(channels_,
                   [&](auto at, Floats sum) HWY_ATTR { at.Store(Silu(sum).value, out); });
    });
  }

  void Backward(const Matrix& grad_out, const Matrix& grad_x) const {
    ForEachToken([&](int64_t token, WeightedRows& rows) HWY_ATTR {
      float* const grad = grad_out.row<float>(token);
      AddInputs(token, rows);
      rows.ForSums(channels_, [&](auto at, Floats sum) HWY_ATTR {
        at.Store(hn::Mul(at.Load(grad), Silu(sum).slope), grad);
      });
    });
    ForEachToken([&](int64_t token, WeightedRows& rows) HWY_ATTR {
      float* const grad = grad_x.row<float>(token);
      AddSuccessors(token, 0, grad_out, rows);
      rows.ForSums(channels_, [&](auto at, Floats sum) HWY_ATTR { at.Store(sum, grad); });
    });
  }

 private:
  // Neighbouring tokens read the same rows, so a task has a chunk's worth of them.
  template <typename Body>
  void ForEachToken(const Body& body) const {
    const int64_t tokens = args_.x.rows;
    pool_.Run(CeilDiv(tokens, kChunkTokens), [&](int64_t task, Scratch&) HWY_ATTR {
      WeightedRows rows;
      const int64_t end = std::min(tokens, (task + 1) * kChunkTokens);
      for (int64_t token = task * kChunkTokens; token < end; ++token) {
        rows.Clear();
        body(token, rows);
      }
    });
  }

  void AddInputs(int64_t token, WeightedRows& rows) const {
    for (int64_t back = 0; back < width_ && token >= 0; ++back) {
      rows.Add(args_.x.row<float>(token), taps_[back]);
      token = forest_.at(kPreviousToken, token);
    }
  }

  void AddSuccessors(int64_t token, int64_t distance, const Matrix& grads,
                     WeightedRows& rows) const {
    rows.Add(grads.row<float>(token), taps_[distance]);
    if (distance + 1 == width_ || forest_.at(kPreviousToken, token + 1) != token) return;
    for (int64_t next = token + 1; next >= 0; next = forest_.at(kNextSibling, next)) {
      AddSuccessors(next, distance + 1, grads, rows);
    }
  }

  ThreadPool& pool_;
  const ShortConvArgs& args_;
  const ChunkedForest& forest_;
  int64_t width_, channels_;
  Taps taps_;
};

}  // namespace

void ShortConv(ThreadPool& pool, const ShortConvArgs& args) { Convolution(pool, args).Forward(); }

void CachedShortConv(ThreadPool& pool, const CachedShortConvArgs& args) {
  const int64_t channels = args.x.cols, kept = args.weight.cols - 1;
  const Taps taps(pool, args.weight);
  // A sequence's history is a ring. `index` counts from the span's first token.
  const auto remembered = [&](const CachedSpan& span, int64_t index) {
    return args.history.row<float>(span.slot) + (span.cached + index) % kept * channels;
  };
  pool.ForRows(args.x.rows, channels, [&](int64_t first, int64_t end, Scratch&) HWY_ATTR {
    WeightedRows rows;
    for (int64_t token = first; token < end; ++token) {
      const CachedSpan& span = args.spans.host[args.spans.span_of_token.row<int32_t>(0)[token]];
      const int64_t index = token - span.first;
      rows.Clear();
      for (int64_t back = 0; back <= std::min(kept, span.cached + index); ++back) {
        rows.Add(back <= index ? args.x.row<float>(token - back) : remembered(span, index - back),
                 taps[back]);
      }
      float* const out = args.out.row<float>(token);
      rows.ForSums(channels, [&](auto at, Floats sum) HWY_ATTR { at.Store(Silu(sum).value, out); });
    }
  });
  pool.Run(std::ssize(args.spans.host), [&](int64_t task, Scratch&) {
    const CachedSpan& span = args.spans.host[task];
    for (int64_t index = std::max<int64_t>(0, span.count - kept); index < span.count; ++index) {
      std::copy_n(args.x.row<float>(span.first + index), channels, remembered(span, index));
    }
  });
}

void ShortConvBackward(ThreadPool& pool, const ShortConvBackwardArgs& args) {
  Convolution(pool, args.forward).Backward(args.grad_out, args.grad_x);
}

}  // namespace traind::engine::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace traind::engine::cpu {

HWY_EXPORT(ShortConv);
HWY_EXPORT(CachedShortConv);
HWY_EXPORT(ShortConvBackward);

void AddShortConv(ThreadPool& pool, Ops& ops) {
  ops.ShortConv = std::bind_front(HWY_DYNAMIC_POINTER(ShortConv), std::ref(pool));
  ops.CachedShortConv = std::bind_front(HWY_DYNAMIC_POINTER(CachedShortConv), std::ref(pool));
  ops.ShortConvBackward = std::bind_front(HWY_DYNAMIC_POINTER(ShortConvBackward), std::ref(pool));
}

}  // namespace traind::engine::cpu
#endif
