#ifndef TRAIND_ENGINE_STAGES_BATCH_H_
#define TRAIND_ENGINE_STAGES_BATCH_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/ops/chunked_forest.h"
#include "engine/stages/workspace.h"
#include "plan/shared_prefixes.h"

namespace traind::engine {

// The rows that one rank takes through the model together, as a forest of spans packed end to end.
// A span is the part of a row that no earlier row has, and its tokens see those that lead to it.
struct Batch {
  struct Row {
    // The caller's number for it.
    int64_t index = 0;
    // Where its targets end in `scored`.
    int64_t scored_end = 0;
  };

  // Consecutive tokens that have one adapter, which is given by its place in the call's list.
  struct AdapterRange {
    int32_t adapter = 0;
    int32_t first_token = 0;
  };

  // For the rows that are added next. The first of them may share nothing with the one before.
  // Each range has products of its own, so keep an adapter's rows together.
  void UseAdapter(int32_t adapter);
  // Adds the row's FedTokens. `key` decides their dropout. The first `shared` are those of the row
  // before, as SortByPrefix finds them.
  void Add(const Example& example, int64_t index = 0, uint64_t key = 0, int32_t shared = 0);
  // The same rows in one of a few shapes, of at most `most_tokens`, so that a graph that was
  // captured for other rows can serve. What is added is not scored, and so changes no result.
  // The batch must not branch.
  Batch Padded(int64_t most_tokens) const;

  int64_t tokens() const { return std::ssize(ids); }
  int64_t longest_span() const;
  // Whether some span has a parent.
  bool branches() const;
  // The tokens that have a label, in order.
  std::vector<int32_t> TargetTokens() const;

  // For each token. Its label is what it should predict, or kUntrained.
  std::vector<int32_t> ids, positions, dropout_keys, labels;
  // Each span's first token, then the number of tokens.
  std::vector<int32_t> offsets = {0};
  // For each span: the token just before its first, or -1; and the whole length of its row, which
  // may choose its RoPE.
  std::vector<int32_t> parents, row_lengths;
  // The token that predicts each of the rows' targets. Scores and weights are in this order.
  std::vector<int32_t> scored;
  std::vector<Row> rows;
  std::vector<AdapterRange> adapters = {{}};
  // Of a padded batch, as in AttentionArgs.
  int64_t length_bound = 0;
  // The tokens of the row that was added last.
  std::vector<int32_t> last_path;
};

// A batch in the workspace. The host's copy must outlive it.
class DeviceBatch {
 public:
  // `scored_weights` is as for SetWeights, or empty.
  DeviceBatch(const Batch& host, std::span<const float> scored_weights, const Workspace& space,
              Device& device);

  void SetWeights(std::span<const float> scored_weights, Device& device) const;
  // From a value for each token with a label to one for each of the rows' targets.
  std::vector<float> OfScored(std::span<const float> of_targets) const;

  const Batch& host;
  Matrix ids, positions, dropout_keys, offsets;
  // For each token with a label.
  Matrix target_tokens, targets, target_dropout_keys;
  // Likewise, in fp32: a row of their weights, and a column of how often they are scored.
  Matrix weights, counts;
  // Where the model has recurrent stages.
  std::optional<ChunkedForest> forest;
  // The host's copy of `target_tokens`.
  std::vector<int32_t> host_target_tokens;

 private:
  std::vector<float> SumByTarget(std::span<const float> of_scored) const;

  // For each of `host.scored`, its place among the targets.
  std::vector<int32_t> places_;
};

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_STAGES_BATCH_H_
