// The twins of attention: one head and a run of queries at a time, with a plain softmax.

#include <ATen/ops/cat.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "engine/ops/forest.h"
#include "engine/ops/reference/views.h"
#include "engine/ops/sampling.h"

namespace traind::engine::reference {
namespace {

// A run of one span's queries, for one head.
struct Piece {
  int64_t head, first_query, queries, kv_head;
  // The rows of keys on the last query's path, and their number.
  std::vector<Range> path;
  int64_t keys;

  Matrix OfQueries(const Matrix& matrix, int64_t dim) const {
    return matrix.Rows(first_query, queries).Cols(head * dim, dim);
  }
  Matrix LogSums(const AttentionArgs& args) const {
    return args.log_sums.Rows(head, 1).Cols(first_query, queries);
  }
  at::Tensor OfKeys(Views view, const Matrix& matrix, int64_t dim) const {
    std::vector<at::Tensor> parts;
    for (const Range rows : path) {
      parts.push_back(view.Float(RowsOf(matrix, rows).Cols(kv_head * dim, dim)));
    }
    return parts.size() == 1 ? parts.front() : at::cat(parts);
  }
};

// Once all the pieces for a tree's key head are done, it calls end_group(rows of keys, key head).
template <typename Body, typename EndGroup>
void ForEachPiece(const AttentionArgs& args, const Body& body, const EndGroup& end_group) {
  const int64_t group = args.q.cols / args.k.cols;
  const auto take_span = [&](int64_t span, int64_t head) {
    const int64_t first = args.host_offsets[span], queries = args.host_offsets[span + 1] - first;
    std::vector<Range> path = Ancestors(args, span, args.k.rows);
    int64_t before = 0;
    for (const Range rows : path) before += rows.size();
    path.push_back({first, first});
    InChunks(queries, queries + before, [&](int64_t done, int64_t count) {
      path.back().end = first + done + count;
      body(Piece{head, first + done, count, head / group, path, before + done + count});
    });
  };
  for (const Range tree : Trees(args)) {
    const Range keys{args.host_offsets[tree.first], args.host_offsets[tree.end]};
    for (int64_t head = 0; head < args.q.cols / args.head_dim; ++head) {
      for (int64_t span = tree.first; span < tree.end; ++span) take_span(span, head);
      if ((head + 1) % group == 0) end_group(keys, head / group);
    }
  }
}

double ScaleOf(const AttentionArgs& args) {
  return args.scale > 0 ? args.scale : 1 / std::sqrt(args.head_dim);
}

at::Tensor Scores(Views view, const AttentionArgs& args, const Piece& piece) {
  return Capped(view.Float(piece.OfQueries(args.q, args.head_dim))
                    .mm(piece.OfKeys(view, args.k, args.head_dim).t())
                    .mul(ScaleOf(args)),
                args.soft_cap);
}

at::Tensor Masked(const at::Tensor& scores, const AttentionArgs& args, const Piece& piece) {
  const int64_t diagonal = piece.keys - piece.queries;
  at::Tensor seen = scores.new_ones(scores.sizes(), at::kBool).tril(diagonal);
  if (args.window > 0) seen = seen.triu(diagonal - args.window + 1);
  return scores.masked_fill(seen.logical_not(), -std::numeric_limits<float>::infinity());
}

void Attend(Views view, const AttentionArgs& args, const Piece& piece) {
  const at::Tensor scores = Masked(Scores(view, args, piece), args, piece);
  view(piece.OfQueries(args.out, args.head_dim))
      .copy_(scores.softmax(1).mm(piece.OfKeys(view, args.v, args.head_dim)));
  view(piece.LogSums(args)).copy_(scores.logsumexp(1));
}

void Attention(Views view, const AttentionArgs& args) {
  ForEachPiece(args, std::bind_front(Attend, view, args), [](Range, int64_t) {});
}

// The rows that hold these positions of a span's sequence, where the cache has a row for each.
std::vector<Range> CacheRows(const CachedSpans& spans, const CachedSpan& span, Range positions) {
  std::vector<Range> rows;
  for (int64_t first = positions.first; first < positions.end; first += rows.back().size()) {
    const int64_t page = spans.host_pages[span.first_page + first / kPageTokens];
    const int64_t row = page * kPageTokens + first % kPageTokens;
    rows.push_back({row, std::min((page + 1) * kPageTokens, row + positions.end - first)});
  }
  return rows;
}

void CachedAttention(Views view, const CachedAttentionArgs& args) {
  const int64_t width = args.kv_heads() * args.call.head_dim;
  const int64_t group = args.heads() / args.kv_heads();
  const Matrix cache =
      Matrix::Dense(args.cache.data, args.cache.dtype, args.cache.rows * kPageTokens, 2 * width);
  AttentionArgs call = args.call;
  call.k = cache.Cols(0, width);
  call.v = cache.Cols(width, width);
  for (const CachedSpan& span : args.spans.host) {
    const int64_t length = span.cached + span.count;
    for (int64_t token = span.first;
         const Range rows : CacheRows(args.spans, span, {span.cached, length})) {
      if (!args.call.k.present()) break;
      view(RowsOf(call.k, rows)).copy_(view(args.call.k.Rows(token, rows.size())));
      view(RowsOf(call.v, rows)).copy_(view(args.call.v.Rows(token, rows.size())));
      token += rows.size();
    }
    InChunks(span.count, length, [&](int64_t done, int64_t count) {
      const int64_t position = span.cached + done;
      const Range keys{call.window > 0 ? std::max<int64_t>(0, position - call.window + 1) : 0,
                       position + count};
      const std::vector<Range> path = CacheRows(args.spans, span, keys);
      for (int64_t head = 0; head < args.heads(); ++head) {
        Attend(view, call, {head, span.first + done, count, head / group, path, keys.size()});
      }
    });
  }
}

// exp(score - the given log sum). Without sinks, these are the very bits of the forward pass.
at::Tensor GivenWeights(Views view, const AttentionArgs& args, const Piece& piece,
                        const at::Tensor& scores) {
  const at::Tensor shares = scores.logsumexp(1).sub(view(piece.LogSums(args))).exp();
  return scores.softmax(1).mul(shares.t());
}

void AttentionBackward(Views view, const AttentionBackwardArgs& backward) {
  const AttentionArgs& args = backward.forward;
  const int64_t dim = args.head_dim;
  // From a tree's first row on.
  const at::Tensor grad_k = view(args.k).new_zeros({args.k.rows, dim}, at::kFloat);
  const at::Tensor grad_v = grad_k.clone();
  const auto add = [&](const Piece& piece) {
    const at::Tensor scores = Scores(view, args, piece);
    const at::Tensor weights = GivenWeights(view, args, piece, Masked(scores, args, piece));
    const at::Tensor grad_out = view.Float(piece.OfQueries(backward.grad_out, dim));
    const at::Tensor grad_weights = grad_out.mm(piece.OfKeys(view, args.v, dim).t());
    const at::Tensor grad_scores =
        ThroughCap(grad_weights.sub(grad_weights.mul(weights).sum(1, true)).mul(weights), scores,
                   args.soft_cap)
            .mul(ScaleOf(args));
    view(piece.OfQueries(backward.grad_q, dim))
        .copy_(grad_scores.mm(piece.OfKeys(view, args.k, dim)));
    const at::Tensor q = view.Float(piece.OfQueries(args.q, dim));
    int64_t done = 0;
    for (const Range rows : piece.path) {
      const int64_t first = rows.first - piece.path.front().first, count = rows.size();
      grad_k.narrow(0, first, count).addmm_(grad_scores.narrow(1, done, count).t(), q);
      grad_v.narrow(0, first, count).addmm_(weights.narrow(1, done, count).t(), grad_out);
      done += count;
    }
  };
  ForEachPiece(args, add, [&](Range keys, int64_t kv_head) {
    const auto finish = [&](const at::Tensor& sums, const Matrix& grad) {
      view(RowsOf(grad, keys).Cols(kv_head * dim, dim)).copy_(sums);
      sums.zero_();
    };
    finish(grad_k.narrow(0, 0, keys.size()), backward.grad_k);
    finish(grad_v.narrow(0, 0, keys.size()), backward.grad_v);
  });
}

void AddSinks(Views view, const AddSinksArgs& args) {
  InChunks(args.out.rows, args.out.cols, [&](int64_t first, int64_t count) {
    const at::Tensor log_sums = view(args.log_sums.Cols(first, count)).t();
    const at::Tensor with_sinks = log_sums.logaddexp(view.Float(args.sinks));
    const at::Tensor out = view(args.out.Rows(first, count)).unflatten(1, {args.sinks.cols, -1});
    out.copy_(out.to(at::kFloat).mul(log_sums.sub(with_sinks).exp().unsqueeze(2)));
    log_sums.copy_(with_sinks);
  });
}

}  // namespace

void AddAttention(Views view, Ops& ops) {
  ops.Attention = std::bind_front(Attention, view);
  ops.AttentionBackward = std::bind_front(AttentionBackward, view);
  ops.CachedAttention = std::bind_front(CachedAttention, view);
  ops.AddSinks = std::bind_front(AddSinks, view);
}

}  // namespace traind::engine::reference
