#include "engine/ops/cpu/attention_mask.h"

#include <algorithm>
#include <span>
#include <stdexcept>
#include <utility>

namespace traind::engine::cpu {

TreeMask::TreeMask(const AttentionArgs& args, Range spans)
    : args(&args),
      rows{args.host_offsets[spans.first], args.host_offsets[spans.end]},
      window(args.window > 0 ? args.window : args.k.rows) {
  if (spans.size() == 1) return;
  subtree_ends.resize(rows.size(), static_cast<int32_t>(rows.size()));
  // Of the latest row.
  std::vector<int32_t> path;
  for (int64_t span = spans.first; span < spans.end; ++span) {
    const auto first = static_cast<int32_t>(args.host_offsets[span] - rows.first);
    const int64_t parent = ParentOf(args, span) - rows.first;
    for (; !path.empty() && path.back() != parent; path.pop_back())
      subtree_ends[path.back()] = first;
    if (path.empty() && span > spans.first) {
      throw std::logic_error("attention's spans are not in depth-first order");
    }
    for (int32_t row = first; row < args.host_offsets[span + 1] - rows.first; ++row) {
      positions.push_back(static_cast<float>(path.size()));
      path.push_back(row);
    }
  }
}

Range TreeMask::PositionsOf(Range queries) const {
  if (!branches()) return queries;
  const auto [low, high] =
      std::ranges::minmax(std::span(positions).subspan(queries.first, queries.size()));
  return {static_cast<int64_t>(low), static_cast<int64_t>(high) + 1};
}

// In depth-first order, whatever a later query sees before the first is on the first's path too.
std::vector<Range> TreeMask::KeysSeenBy(Range queries) const {
  const int64_t span = SpanOf(*args, rows.first + queries.first);
  std::vector<Range> path = Ancestors(*args, span, rows.size()), seen;
  path.push_back({args->host_offsets[span], rows.first + queries.end});
  int64_t too_old = PositionsOf(queries).first - window + 1;
  for (const Range part : path) {
    const int64_t first = part.first - rows.first + std::max<int64_t>(0, too_old);
    const int64_t end = part.end - rows.first, even = first / 2 * 2;
    too_old -= part.size();
    if (first >= end) continue;
    if (seen.empty() || seen.back().end < even) seen.push_back({even, even});
    seen.back().end = end;
  }
  return seen;
}

std::vector<Range> TreeMask::KeyBlocksSeenBy(Range queries) const {
  std::vector<Range> blocks;
  for (const Range keys : KeysSeenBy(queries)) {
    for (int64_t first = keys.first; first < keys.end; first = blocks.back().end) {
      const int64_t end = first + kKeyBlock - (branches() ? first % kKeyBlock : 0);
      blocks.push_back({first, std::min(keys.end, end)});
    }
  }
  std::ranges::sort(blocks, {},
                    [&](Range keys) { return std::pair(BankOf(keys.first), keys.first); });
  return blocks;
}

std::vector<TreeMask> TreeMasks(const AttentionArgs& args) {
  std::vector<TreeMask> masks;
  for (const Range spans : Trees(args)) masks.emplace_back(args, spans);
  std::ranges::sort(masks, {}, [](const TreeMask& mask) { return -mask.rows.size(); });
  return masks;
}

}  // namespace traind::engine::cpu
