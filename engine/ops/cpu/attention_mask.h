#ifndef TRAIND_ENGINE_OPS_CPU_ATTENTION_MASK_H_
#define TRAIND_ENGINE_OPS_CPU_ATTENTION_MASK_H_

#include <cstdint>
#include <vector>

#include "engine/ops/forest.h"

namespace traind::engine::cpu {

inline constexpr int64_t kQueryBlock = 64;
inline constexpr int64_t kKeyBlock = 128;
// A tree that branches deals its blocks of keys into banks, which different threads may take.
inline constexpr int64_t kKeyBanks = 8;

// Which keys of one tree its queries see. Both count from the tree's first row.
struct TreeMask {
  // Throws if the spans are not in depth-first order.
  TreeMask(const AttentionArgs& args, Range spans);

  bool branches() const { return !positions.empty(); }

  int64_t BankOf(int64_t key) const { return branches() ? key / kKeyBlock % kKeyBanks : 0; }

  // Blocks that hold every key that the queries see, and few others, in the order of their banks.
  // Each is from an even key on, so that no bf16 pair is split.
  std::vector<Range> KeyBlocksSeenBy(Range queries) const;

  // Where the tree branches, this takes no account of the window.
  Range QueriesThatSee(int64_t key) const {
    return {key, branches() ? subtree_ends[key] : key + window};
  }

  int64_t PositionOf(int64_t key) const {
    return branches() ? static_cast<int64_t>(positions[key]) : key;
  }
  // From the lowest to just past the highest.
  Range PositionsOf(Range queries) const;

  const AttentionArgs* args;
  Range rows;
  int64_t window;
  // For each row, where the tree branches: its place on its path, as a float to be compared in
  // vectors, and the end of its descendants, which follow it in depth-first order.
  std::vector<float> positions;
  std::vector<int32_t> subtree_ends;

 private:
  std::vector<Range> KeysSeenBy(Range queries) const;
};

// The largest first, so that threads which take them in order finish together.
std::vector<TreeMask> TreeMasks(const AttentionArgs& args);

}  // namespace traind::engine::cpu

#endif  // TRAIND_ENGINE_OPS_CPU_ATTENTION_MASK_H_
