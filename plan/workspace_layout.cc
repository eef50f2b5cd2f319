#include "plan/workspace_layout.h"

#include <algorithm>
#include <span>
#include <utility>

#include "plan/delta_rule_scratch.h"

namespace traind {
namespace {

// Gives regions their offsets. Those of one owner lie end to end, and each owner starts afresh.
class Arena {
 public:
  int64_t bytes() const { return bytes_; }

  Region Take(Region region, int owner = 0) {
    if (owner != std::exchange(owner_, owner)) used_ = 0;
    region.offset = used_;
    used_ += RoundUp(region.bytes(), 256);
    bytes_ = std::max(bytes_, used_);
    return region;
  }

 private:
  int owner_ = 0;
  int64_t used_ = 0, bytes_ = 0;
};

Region SizeBuffer(const BufferSpec& buffer, DeviceKind device, const Plan& plan) {
  const int64_t cols = buffer.cols;
  const DType dtype = buffer.dtype.value_or(plan.activation_dtype);
  if (buffer.lifetime == Lifetime::kPaged) return {0, dtype, plan.cache.pages, cols, cols};
  if (buffer.lifetime == Lifetime::kPerSequence) return {0, dtype, plan.cache.slots, cols, cols};
  const int64_t rows = std::min(buffer.most_rows, plan.micro_batch_tokens * buffer.rows_per_token);
  if (buffer.dtype) return {0, dtype, rows, cols, cols};
  // On a CPU, rows that lie a multiple of 1 KiB apart compete for a few of the cache's sets.
  const bool collides = device == DeviceKind::kCpu && cols > 0 && cols % 256 == 0;
  return {0, dtype, rows, cols, RoundUp(cols, 8) + (collides ? 16 : 0)};
}

Region SizeRopeTable(const RopeConfig& rope, int64_t longest_row) {
  const bool has_long_rows = !rope.long_frequencies.empty() && longest_row > rope.short_length;
  const int64_t cols = 2 * std::ssize(rope.frequencies);
  return {0, DType::kF32, longest_row + (has_long_rows ? rope.short_length : 0), cols, cols};
}

}  // namespace

WorkspaceLayout LayOutWorkspace(const StageList& list, const PlanRequest& request,
                                const Plan& plan) {
  const int64_t tokens = plan.micro_batch_tokens;
  const auto offloaded = std::span(list.layer_inputs).first(OffloadedLayers(plan));
  // Recomputed layers borrow the memory of the first that is not, which they never need together.
  enum { kScratch, kBorrowed, kOwn, kArenas };
  Arena arenas[kArenas];
  std::vector<int> homes;
  WorkspaceLayout layout;
  for (BufferId id = 0; const BufferSpec& buffer : list.buffers) {
    const int layer = list.stages[buffer.stage].layer;
    const bool borrows =
        buffer.lifetime == Lifetime::kSaved && layer >= 0 && layer <= plan.recomputed_blocks;
    const auto [home, owner] = buffer.lifetime == Lifetime::kScratch
                                   ? std::pair(kScratch, buffer.stage)
                               : borrows ? std::pair(kBorrowed, layer)
                                         : std::pair(kOwn, 0);
    const auto turn = std::ranges::lower_bound(offloaded, id);
    const bool takes_turns =
        turn != offloaded.end() && *turn == id && turn - offloaded.begin() >= 2;
    layout.buffers.push_back(
        takes_turns ? layout.buffers[turn[-2]]
                    : arenas[home].Take(SizeBuffer(buffer, request.device, plan), owner));
    homes.push_back(home);
    ++id;
  }

  Arena& own = arenas[kOwn];
  for (const RopeConfig& rope : request.model.ropes) {
    layout.rope_tables.push_back(own.Take(SizeRopeTable(rope, LongestRow(request, plan))));
  }
  layout.indices = own.Take({0, DType::kI32, kIndexRows, tokens + 1, tokens + 1});
  const bool recurs = std::ranges::any_of(list.stages, &StageSpec::recurrence_flops);
  layout.chunk_table =
      own.Take({0, DType::kI32, recurs ? kChunkTableRows : 0, tokens + 1, tokens + 1});
  const CacheShape& cache = plan.cache;
  const int64_t words = cache.slots * (kWordsPerSlot + PagesFor(cache.longest)) + cache.tokens;
  layout.sampling_table = own.Take({0, DType::kI32, 1, words, words});
  layout.logits = own.Take(SizeBuffer({.cols = request.model.vocab_size, .most_rows = cache.slots},
                                      request.device, plan));

  const int64_t starts[] = {own.bytes(), own.bytes() + arenas[kScratch].bytes(), 0};
  for (size_t id = 0; id < homes.size(); ++id) layout.buffers[id].offset += starts[homes[id]];
  layout.bytes = starts[kBorrowed] + arenas[kBorrowed].bytes();
  return layout;
}

}  // namespace traind
