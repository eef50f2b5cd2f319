// The gated delta rule. A task is one key head of one tree, whose value heads and chunks it takes
// in order, so no sum depends on the threads.

#include <algorithm>
#include <vector>

#include "engine/ops/cpu/cpu_ops.h"
#include "engine/ops/delta_net.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/ops/cpu/delta_rule.cc"
#include <hwy/foreach_target.h>

#include "engine/ops/cpu/delta_rule_chunk-inl.h"

HWY_BEFORE_NAMESPACE();
namespace traind::engine::cpu::HWY_NAMESPACE {
namespace {

// Where one head's states lie. One that only the next chunk needs stays in the thread's cache.
class HeadStates {
 public:
  // `share` is the head's part of the op's scratch.
  HeadStates(const DeltaRuleArgs& args, float* share, ScratchArena& memory)
      : forest_(*args.forest), running_(TakeSkewed(memory, args.key_dim, args.value_dim())) {
    const int64_t stride = args.ScratchOn(DeviceKind::kCpu).value_stride;
    written_ = {share, DType::kF32, args.q.rows, running_.cols, stride};
    slots_ = written_.Rows(written_.rows, 2 * forest_.slots() * running_.rows);
  }

  // What the tokens wrote into the state.
  Matrix Written(Range tokens) const { return RowsOf(written_, tokens); }

  // These give the state on a chunk's `side`, or its gradient; or nothing, where there is none.
  Matrix Kept(int64_t chunk, ChunkTableRow side) const { return Slot(chunk, side, 0); }
  Matrix Passing(int64_t chunk, ChunkTableRow side) const { return SlotAtFork(chunk, side, 0); }
  Matrix Gradient(int64_t chunk, ChunkTableRow side) const {
    return SlotAtFork(chunk, side, forest_.slots());
  }

 private:
  Matrix Slot(int64_t chunk, ChunkTableRow side, int64_t first) const {
    const int64_t slot = forest_.at(side, chunk);
    return slot < 0 ? Matrix{} : slots_.Rows((first + slot) * running_.rows, running_.rows);
  }

  Matrix SlotAtFork(int64_t chunk, ChunkTableRow side, int64_t first) const {
    if (forest_.at(side, chunk) < 0) return {};
    const Range tokens = forest_.TokensOf(chunk);
    const int64_t next =
        side == kExitSlot ? tokens.end : forest_.at(kPreviousToken, tokens.first) + 1;
    return forest_.at(kNextSibling, next) >= 0 ? Slot(chunk, side, first) : running_;
  }

  const ChunkedForest& forest_;
  Matrix running_, written_, slots_;
};

struct HeadTask {
  Range chunks;
  int64_t head;
  float* share;
};

// Calls body(task, scratch) for each head of each tree.
template <typename Body>
void ForEachHead(ThreadPool& pool, const DeltaRuleArgs& args, const Body& body) {
  std::vector<Range> trees;
  for (int64_t tree = 0; tree < args.forest->trees(); ++tree) {
    if (args.forest->ChunksOf(tree).size() > 0) trees.push_back(args.forest->ChunksOf(tree));
  }
  // The short ones come last, to even the load.
  std::ranges::sort(trees, std::greater(), &Range::size);
  const int64_t wave = args.WaveOf(args.key_heads(), DeviceKind::kCpu);
  ForBlocks({0, args.key_heads()}, wave, [&](Range key_heads) {
    pool.Run(std::ssize(trees) * key_heads.size(), [&](int64_t index, Scratch& scratch) {
      const int64_t place = index % key_heads.size();
      float* const share = args.scratch.row<float>(0) + place * args.FloatsOfHead(DeviceKind::kCpu);
      for (int64_t member = 0; member < args.group(); ++member) {
        body({trees[index / key_heads.size()], (key_heads.first + place) * args.group() + member,
              share},
             scratch);
      }
    });
  });
}

void RunHead(const DeltaRuleArgs& args, const HeadTask& task, Scratch& scratch) {
  auto [chunk, states] = LayOutIn(scratch, [&](ScratchArena& memory) HWY_ATTR {
    return std::pair{DeltaChunk(args, task.head, memory), HeadStates(args, task.share, memory)};
  });
  for (int64_t index = task.chunks.first; index < task.chunks.end; ++index) {
    const Matrix before = states.Passing(index, kEntrySlot);
    const Matrix after = states.Passing(index, kExitSlot);
    chunk.LoadKeys(args.forest->TokensOf(index));
    chunk.LoadQueries();
    chunk.Solve(before);
    chunk.WriteOut(before);
    if (after.present()) chunk.Advance(before, after);
  }
}

void ReverseHead(const DeltaRuleBackwardArgs& args, const HeadTask& task, Scratch& scratch) {
  const ChunkedForest& forest = *args.forward.forest;
  auto [chunk, states] = LayOutIn(scratch, [&](ScratchArena& memory) HWY_ATTR {
    return std::pair{DeltaChunkGradients(args, task.head, memory),
                     HeadStates(args.forward, task.share, memory)};
  });
  for (int64_t index = task.chunks.first; index < task.chunks.end; ++index) {
    const Matrix before = states.Kept(index, kEntrySlot), after = states.Kept(index, kExitSlot);
    chunk.LoadKeys(forest.TokensOf(index));
    CopyRows(chunk.Solve(before), states.Written(forest.TokensOf(index)));
    if (after.present()) chunk.Advance(before, after);
  }
  for (int64_t index = task.chunks.end - 1; index >= task.chunks.first; --index) {
    const Range tokens = forest.TokensOf(index);
    const Matrix before = states.Kept(index, kEntrySlot);
    const Matrix grad_after = states.Gradient(index, kExitSlot);
    chunk.Reverse(tokens, states.Written(tokens), before, grad_after);
    if (!before.present()) continue;
    chunk.ReverseState(grad_after,
                       forest.at(kNextSibling, tokens.first) >= 0 ? Mode::kAdd : Mode::kAssign,
                       states.Gradient(index, kEntrySlot));
  }
}

}  // namespace

void DeltaRule(ThreadPool& pool, const DeltaRuleArgs& args) {
  ForEachHead(pool, args,
              [&](const HeadTask& task, Scratch& scratch) { RunHead(args, task, scratch); });
}

void DeltaRuleBackward(ThreadPool& pool, const DeltaRuleBackwardArgs& args) {
  ForEachHead(pool, args.forward,
              [&](const HeadTask& task, Scratch& scratch) { ReverseHead(args, task, scratch); });
}

}  // namespace traind::engine::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace traind::engine::cpu {

HWY_EXPORT(DeltaRule);
HWY_EXPORT(DeltaRuleBackward);

void AddDeltaRule(ThreadPool& pool, Ops& ops) {
  ops.DeltaRule = std::bind_front(HWY_DYNAMIC_POINTER(DeltaRule), std::ref(pool));
  ops.DeltaRuleBackward = std::bind_front(HWY_DYNAMIC_POINTER(DeltaRuleBackward), std::ref(pool));
}

}  // namespace traind::engine::cpu
#endif
