#include "engine/checks/cached_passes.h"

#include <algorithm>
#include <array>

#include "common/bytes.h"

namespace traind::engine {
namespace {

// Attention's work grows with the square of this, and a fourth page has nothing new to show.
constexpr int32_t kLongestCached = 2 * kPageTokens + 5;
constexpr int kPasses = 5;
// By this pass, each sequence has had both of its pieces.
constexpr int kForkPass = 3;

struct CutSequence {
  // How long it is after each pass.
  std::array<int32_t, kPasses> ends;
  int32_t cached = 0;
  std::vector<int32_t> pages;
};

CutSequence ForkOf(const CutSequence& parent) {
  const int64_t whole = parent.cached / kPageTokens;
  const auto cached = static_cast<int32_t>(whole * kPageTokens);
  return {{0, 0, 0, cached + 2, cached + 3},
          cached,
          {parent.pages.begin(), parent.pages.begin() + whole}};
}

}  // namespace

void PassSpans::Add(int32_t count, int32_t cached, int32_t slot, std::span<const int32_t> pages) {
  spans_.push_back({tokens(), count, cached, slot, static_cast<int32_t>(pages_.size())});
  span_of_token_.insert(span_of_token_.end(), count, static_cast<int32_t>(spans_.size() - 1));
  pages_.insert(pages_.end(), pages.begin(), pages.end());
}

CachedSpans PassSpans::Place(SeededMatrices& memory) const {
  const void* spans = memory.Hold(spans_.data(), std::ssize(std::as_bytes(std::span(spans_))));
  return {spans_, static_cast<const CachedSpan*>(spans), pages_,
          memory.Indices(pages_).row<int32_t>(0), memory.Indices(span_of_token_)};
}

CachedPasses CutIntoPasses(std::span<const int32_t> lengths, bool forks) {
  CachedPasses passes{.slots = static_cast<int32_t>(lengths.size() + forks), .pages = forks};
  std::vector<CutSequence> sequences;
  for (const int32_t given : lengths) {
    const int32_t length = std::min(given, kLongestCached);
    CutSequence& added = sequences.emplace_back();
    added.ends = {length / 2, length - 2, length - 1, length, 0};
    if (sequences.size() % 2 == 0) std::ranges::rotate(added.ends, added.ends.end() - 1);
    passes.pages += static_cast<int32_t>(CeilDiv(length, kPageTokens));
  }
  for (int32_t pass = 0, free_pages = passes.pages; pass < kPasses; ++pass) {
    if (forks && pass == kForkPass) {
      sequences.push_back(ForkOf(std::ranges::max(sequences, {}, &CutSequence::cached)));
    }
    PassSpans batch;
    for (int32_t slot = passes.slots; CutSequence& sequence : sequences) {
      const int32_t end = sequence.ends[pass];
      --slot;
      if (end <= sequence.cached) continue;
      while (std::ssize(sequence.pages) * kPageTokens < end) sequence.pages.push_back(--free_pages);
      batch.Add(end - sequence.cached, sequence.cached, slot, sequence.pages);
      sequence.cached = end;
    }
    if (batch.tokens() > 0) passes.batches.push_back(std::move(batch));
  }
  return passes;
}

}  // namespace traind::engine
