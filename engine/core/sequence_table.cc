#include "engine/core/sequence_table.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace traind::engine {
namespace {

// A sequence waits a pass for a prefix that another is computing, if that saves this many tokens.
constexpr int32_t kWorthWaitingFor = 16;

}  // namespace

SequenceTable::SequenceTable(const CacheShape& shape, bool recurrent, int64_t short_length)
    : shape_(shape),
      recurrent_(recurrent),
      short_length_(short_length),
      slots_(shape.slots),
      idle_(shape.slots),
      users_(shape.pages),
      free_pages_(shape.pages) {
  std::iota(idle_.begin(), idle_.end(), 0);
  std::iota(free_pages_.rbegin(), free_pages_.rend(), 0);
}

void SequenceTable::Add(int64_t request, std::vector<int32_t> ids, int32_t adapter) {
  waiting_.push_back({request, std::move(ids), adapter});
}

SequenceTable::Pass SequenceTable::Next() {
  Pass pass;
  GrowRunning();
  while (!waiting_.empty() && !idle_.empty() && AdmitNext(pass.cached)) {
  }
  // Each gets a token, and the oldest prompts get the rest.
  std::vector<Prefix> ends;
  for (int64_t spare = shape_.tokens - std::ssize(running_); const int32_t index : running_) {
    Slot& slot = slots_[index];
    const int32_t pause = std::exchange(slot.pause, 0);
    const int64_t wanted = pause > slot.cached ? pause : std::ssize(slot.sequence.ids);
    const int64_t more = std::min(spare, wanted - slot.cached - 1);
    ends.push_back({index, static_cast<int32_t>(slot.cached + 1 + more)});
    spare -= more;
  }
  std::ranges::stable_sort(ends, {}, [&](Prefix end) { return slots_[end.slot].sequence.adapter; });
  for (const auto [slot, end] : ends) AddSpan(slot, end, pass);
  return pass;
}

void SequenceTable::GrowRunning() {
  for (size_t index = 0; index < running_.size();) {
    Slot& slot = slots_[running_[index]];
    if (std::ssize(slot.pages) == PagesFor(std::ssize(slot.sequence.ids))) {
      ++index;
    } else if (!free_pages_.empty()) {
      slot.pages.push_back(TakePage());
    } else if (!Evict({})) {
      Requeue(running_.end() - 1);
    }
  }
}

bool SequenceTable::AdmitNext(CachedBatch& batch) {
  const std::vector<int32_t>& ids = waiting_.front().ids;
  while (true) {
    const auto [now, soon] = FindPrefixes(waiting_.front());
    if (soon.tokens >= now.tokens + kWorthWaitingFor) {
      if (recurrent_) slots_[soon.slot].pause = soon.tokens;
      return false;
    }
    // With a page for each of the others to grow into.
    const int64_t needed =
        PagesFor(std::ssize(ids)) - now.tokens / kPageTokens + std::ssize(running_);
    if (std::ssize(free_pages_) >= needed) {
      Fork(now, batch);
      return true;
    }
    if (!Evict(now)) return false;
  }
}

std::pair<SequenceTable::Prefix, SequenceTable::Prefix> SequenceTable::FindPrefixes(
    const Sequence& waiting) const {
  const std::vector<int32_t>& ids = waiting.ids;
  Prefix now, soon;
  const auto consider = [&](int32_t index, bool runs) {
    const Slot& slot = slots_[index];
    const std::vector<int32_t>& other = slot.sequence.ids;
    if (slot.sequence.adapter != waiting.adapter) return;
    if ((std::ssize(other) > short_length_) != (std::ssize(ids) > short_length_)) return;
    // The last token is always computed, for its logits.
    const auto common = static_cast<int32_t>(
        std::mismatch(ids.begin(), ids.end() - 1, other.begin(), other.end()).first - ids.begin());
    const int32_t ready = recurrent_ && slot.cached > common ? 0 : std::min(common, slot.cached);
    if (ready > now.tokens) now = {index, ready};
    if (runs && common > std::max(slot.cached, soon.tokens)) soon = {index, common};
  };
  for (const int32_t index : idle_) consider(index, false);
  for (const int32_t index : running_) consider(index, true);
  return {now, soon};
}

void SequenceTable::Fork(Prefix source, CachedBatch& batch) {
  Slot fork{std::move(waiting_.front()), source.tokens};
  waiting_.pop_front();
  if (!fork.sequence.reused) fork.sequence.reused = source.tokens;
  auto place = idle_.begin();
  if (source.tokens > 0) {
    const Slot& from = slots_[source.slot];
    fork.pages.assign(from.pages.begin(), from.pages.begin() + PagesFor(source.tokens));
    for (const int32_t page : fork.pages) ++users_[page];
    // It takes the place of a finished sequence that it holds all of.
    const auto finished = std::ranges::find(idle_, source.slot);
    if (finished != idle_.end() && from.cached == source.tokens) place = finished;
    if (recurrent_ && *place != source.slot) batch.state_copies.push_back({source.slot, *place});
  }
  Truncate(slots_[*place], 0);
  if (source.tokens % kPageTokens != 0 && users_[fork.pages.back()] > 1) {
    const int32_t shared = std::exchange(fork.pages.back(), TakePage());
    batch.page_copies.push_back({shared, fork.pages.back()});
    ReleasePage(shared);
  }
  while (std::ssize(fork.pages) < PagesFor(std::ssize(fork.sequence.ids))) {
    fork.pages.push_back(TakePage());
  }
  slots_[*place] = std::move(fork);
  running_.push_back(*place);
  idle_.erase(place);
}

void SequenceTable::AddSpan(int32_t index, int32_t end, Pass& pass) {
  Slot& slot = slots_[index];
  const std::vector<int32_t>& ids = slot.sequence.ids;
  Batch& batch = pass.cached.batch;
  batch.UseAdapter(slot.sequence.adapter);
  std::vector<int32_t>& pages = pass.cached.pages;
  pass.cached.spans.push_back({static_cast<int32_t>(batch.tokens()), end - slot.cached, slot.cached,
                               index, static_cast<int32_t>(pages.size())});
  pages.insert(pages.end(), slot.pages.begin(), slot.pages.end());
  for (; slot.cached < end; ++slot.cached) {
    batch.ids.push_back(ids[slot.cached]);
    batch.positions.push_back(slot.cached);
  }
  batch.dropout_keys.resize(batch.tokens());
  batch.labels.resize(batch.tokens(), kUntrained);
  batch.offsets.push_back(static_cast<int32_t>(batch.tokens()));
  batch.row_lengths.push_back(static_cast<int32_t>(ids.size()));
  if (end < std::ssize(ids)) return;
  batch.labels.back() = 0;
  pass.requests.push_back(slot.sequence.request);
}

void SequenceTable::Append(int64_t request, int32_t token) {
  const auto running = Running(request);
  Slot& slot = slots_[*running];
  slot.sequence.ids.push_back(token);
  if (std::ssize(slot.sequence.ids) != short_length_ + 1) return;
  Truncate(slot, 0);
  Requeue(running);
}

std::vector<int32_t>::iterator SequenceTable::Running(int64_t request) {
  return std::ranges::find(running_, request,
                           [&](int32_t slot) { return slots_[slot].sequence.request; });
}

void SequenceTable::Stop(std::vector<int32_t>::iterator running) {
  idle_.push_back(*running);
  running_.erase(running);
}

void SequenceTable::Requeue(std::vector<int32_t>::iterator running) {
  waiting_.push_front(slots_[*running].sequence);
  Stop(running);
}

bool SequenceTable::Evict(Prefix kept) {
  const auto has_more = [&](int32_t slot) {
    return std::ssize(slots_[slot].pages) > (slot == kept.slot ? PagesFor(kept.tokens) : 0);
  };
  if (const auto oldest = std::ranges::find_if(idle_, has_more); oldest != idle_.end()) {
    Truncate(slots_[*oldest], *oldest == kept.slot ? kept.tokens : 0);
    return true;
  }
  // While others run, pages will come free without that.
  if (kept.tokens == 0 || !running_.empty()) return false;
  Truncate(slots_[kept.slot], 0);
  return true;
}

void SequenceTable::Truncate(Slot& slot, int32_t tokens) {
  slot.cached = tokens;
  for (; std::ssize(slot.pages) > PagesFor(tokens); slot.pages.pop_back()) {
    ReleasePage(slot.pages.back());
  }
}

void SequenceTable::ReleasePage(int32_t page) {
  if (--users_[page] == 0) free_pages_.push_back(page);
}

int32_t SequenceTable::TakePage() {
  const int32_t page = free_pages_.back();
  free_pages_.pop_back();
  users_[page] = 1;
  return page;
}

}  // namespace traind::engine
