#include "engine/cuda/strip_attention.h"

#include <algorithm>
#include <vector>

#include "common/bytes.h"
#include "engine/ops/forest.h"

namespace traind::engine {
namespace {

// Enough to fill a GPU. Taller strips would spend more on the masked half of their corner.
constexpr int64_t kTallestStrip = 1024;

struct Strip {
  int64_t first_query, queries, first_key, keys;

  Matrix OfQueries(const Matrix& matrix) const { return matrix.Rows(first_query, queries); }
  Matrix OfKeys(const Matrix& matrix) const { return matrix.Rows(first_key, keys); }
  Matrix Within(const Matrix& temporary) const { return temporary.Top(queries).Cols(0, keys); }
};

std::vector<Strip> StripsOfSequences(const AttentionArgs& args, int64_t height) {
  std::vector<Strip> strips;
  for (int64_t first = 0; first < args.q.rows; first += height) {
    const int64_t queries = std::min(height, args.q.rows - first);
    int64_t first_key = args.length_bound > 0 ? std::max<int64_t>(0, first - args.length_bound + 1)
                                              : args.host_offsets[SpanOf(args, first)];
    if (args.window > 0) first_key = std::max(first_key, first - args.window + 1);
    strips.push_back({first, queries, first_key, first + queries - first_key});
  }
  return strips;
}

// A strip that runs on into another span has scores for that span's ancestors too, which its other
// queries do not see. So it ends where those would be more than it is tall.
std::vector<Strip> StripsOfPaths(const PathChunk& chunk, int64_t height) {
  const auto key_of = [&](int64_t query) {
    const int64_t next = SpanOf(chunk, query) + 1;
    return chunk.host_key_offsets[next] - (chunk.host_offsets[next] - query);
  };
  std::vector<Strip> strips;
  for (int64_t first = chunk.host_offsets.front(), end = 0; first < chunk.host_offsets.back();
       first = end) {
    const int64_t span = SpanOf(chunk, first), own_key = key_of(first);
    end = std::min<int64_t>(first + height, chunk.host_offsets.back());
    for (const int64_t start : chunk.host_offsets.subspan(span + 1)) {
      if (start >= end) break;
      if (key_of(start) - own_key - (start - first) > height) end = start;
    }
    int64_t first_key = chunk.host_key_offsets[span];
    if (chunk.window > 0) first_key = std::max(first_key, own_key - chunk.window + 1);
    strips.push_back({first, end - first, first_key, key_of(end - 1) + 1 - first_key});
  }
  return strips;
}

// One call's strips, and its temporaries.
class Strips {
 public:
  Strips(const PathChunk& args, const TemporaryAllocator& allocate)
      : args_(args), allocate_(allocate) {
    const int64_t height = std::min(kTallestStrip, args.q.cols);
    all_ =
        args.key_offsets.present() ? StripsOfPaths(args, height) : StripsOfSequences(args, height);
  }

  const std::vector<Strip>& all() const { return all_; }
  int64_t heads() const { return args_.q.cols / args_.head_dim; }
  int64_t group() const { return args_.q.cols / args_.k.cols; }
  Matrix Head(const Matrix& matrix, int64_t head) const {
    return matrix.Cols(head * args_.head_dim, args_.head_dim);
  }
  Matrix LogSums(const Strip& strip, int64_t head) const {
    return args_.log_sums.Rows(head, 1).Cols(strip.first_query, strip.queries);
  }

  Matrix Temporary(DType dtype, int64_t rows, int64_t cols) {
    const int64_t stride = RoundUp(cols, 8);
    return {held_.emplace_back(allocate_(rows * stride * SizeOf(dtype))).get(), dtype, rows, cols,
            stride};
  }
  // With room for any of the strips.
  Matrix Temporary(DType dtype) {
    return Temporary(dtype, std::ranges::max(all_, {}, &Strip::queries).queries,
                     std::ranges::max(all_, {}, &Strip::keys).keys);
  }

 private:
  const AttentionArgs& args_;
  const TemporaryAllocator& allocate_;
  std::vector<Strip> all_;
  std::vector<std::shared_ptr<void>> held_;
};

class Backward {
 public:
  // `call` takes the place of `args.forward`.
  Backward(const StripAttention& ops, const PathChunk& call, const AttentionBackwardArgs& args)
      : ops_(ops),
        args_(args),
        call_(call),
        strips_(call_, ops.paths.allocate),
        scores_(strips_.Temporary(DType::kF32)),
        weights_(strips_.Temporary(call_.q.dtype)),
        grad_weights_(strips_.Temporary(DType::kF32)),
        grad_scores_(strips_.Temporary(call_.q.dtype)),
        grad_k_(strips_.Temporary(DType::kF32, call_.k.rows, call_.head_dim)),
        grad_v_(strips_.Temporary(DType::kF32, call_.k.rows, call_.head_dim)) {}

  void Run() const {
    for (int64_t first = 0; first < strips_.heads(); first += strips_.group()) {
      ops_.paths.clear(grad_k_);
      ops_.paths.clear(grad_v_);
      for (int64_t head = first; head < first + strips_.group(); ++head) {
        for (const Strip& strip : strips_.all()) Add(strip, head);
      }
      ops_.paths.copy({grad_k_, strips_.Head(args_.grad_k, first / strips_.group())});
      ops_.paths.copy({grad_v_, strips_.Head(args_.grad_v, first / strips_.group())});
    }
  }

 private:
  void Add(const Strip& strip, int64_t head) const {
    const Matrix q = strip.OfQueries(strips_.Head(call_.q, head));
    const Matrix grad_out = strip.OfQueries(strips_.Head(args_.grad_out, head));
    const Matrix k = strip.OfKeys(strips_.Head(call_.k, head / strips_.group()));
    const Matrix v = strip.OfKeys(strips_.Head(call_.v, head / strips_.group()));
    const StripSoftmaxArgs softmax{call_,
                                   strip.first_query,
                                   strip.first_key,
                                   strip.Within(scores_),
                                   strip.Within(weights_),
                                   strips_.LogSums(strip, head),
                                   strip.Within(grad_weights_),
                                   strip.Within(grad_scores_)};
    ops_.multiply({.main = {q, k.Transposed()}, .out = softmax.scores});
    ops_.multiply({.main = {grad_out, v.Transposed()}, .out = softmax.grad_weights});
    ops_.softmax(softmax);
    ops_.multiply({.main = {softmax.grad_scores, k},
                   .out = strip.OfQueries(strips_.Head(args_.grad_q, head))});
    const Matrix grad_k = strip.OfKeys(grad_k_), grad_v = strip.OfKeys(grad_v_);
    ops_.multiply({.main = {softmax.grad_scores.Transposed(), q}, .addend = grad_k, .out = grad_k});
    ops_.multiply(
        {.main = {softmax.weights.Transposed(), grad_out}, .addend = grad_v, .out = grad_v});
  }

  const StripAttention& ops_;
  const AttentionBackwardArgs& args_;
  const PathChunk& call_;
  Strips strips_;
  Matrix scores_, weights_, grad_weights_, grad_scores_;
  // One key head's, summed in fp32 over its query heads and their strips.
  Matrix grad_k_, grad_v_;
};

void AttendInStrips(const StripAttention& ops, const PathChunk& args) {
  Strips strips(args, ops.paths.allocate);
  const Matrix all_scores = strips.Temporary(DType::kF32),
               all_weights = strips.Temporary(args.q.dtype);
  for (int64_t head = 0; head < strips.heads(); ++head) {
    const Matrix q = strips.Head(args.q, head), out = strips.Head(args.out, head);
    const Matrix k = strips.Head(args.k, head / strips.group());
    const Matrix v = strips.Head(args.v, head / strips.group());
    for (const Strip& strip : strips.all()) {
      const Matrix scores = strip.Within(all_scores), weights = strip.Within(all_weights);
      ops.multiply({.main = {strip.OfQueries(q), strip.OfKeys(k).Transposed()}, .out = scores});
      ops.softmax(
          {args, strip.first_query, strip.first_key, scores, weights, strips.LogSums(strip, head)});
      ops.multiply({.main = {weights, strip.OfKeys(v)}, .out = strip.OfQueries(out)});
    }
  }
}

}  // namespace

void StripAttention::operator()(const AttentionArgs& args) const {
  if (args.host_parents.empty()) return AttendInStrips(*this, {args});
  paths.Forward(args, args.k.rows, [&](const PathChunk& chunk) { AttendInStrips(*this, chunk); });
}

void StripAttention::operator()(const AttentionBackwardArgs& args) const {
  if (args.forward.host_parents.empty()) return Backward(*this, {args.forward}, args).Run();
  const Matrix& k = args.forward.k;
  const auto memory = paths.allocate(2 * k.bytes());
  const Matrix both = Matrix::Dense(memory.get(), k.dtype, 2 * k.rows, k.cols);
  AttentionBackwardArgs gathered = args;
  gathered.grad_k = both.Top(k.rows);
  gathered.grad_v = both.Rows(k.rows, k.rows);
  paths.Backward(args, [&](const PathChunk& chunk, const GatheredPaths::AddGradients& add) {
    Backward(*this, chunk, gathered).Run();
    add(gathered.grad_k, gathered.grad_v);
  });
}

}  // namespace traind::engine
