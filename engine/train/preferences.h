#ifndef TRAIND_ENGINE_TRAIN_PREFERENCES_H_
#define TRAIND_ENGINE_TRAIN_PREFERENCES_H_

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "engine/core/batching.h"
#include "engine/parallel/host_messages.h"
#include "engine/train/preference_scores.h"
#include "engine/train/run.h"

namespace traind::engine {

// What a step did before its update.
struct StepGradient {
  RankBatches divided;
  // A supervised step's loss comes with the update instead.
  std::optional<PreferenceScores> preferences;
};

// A file of preferences under the job's objective. Every rank makes the same calls, and gets the
// same results.
class Preferences {
 public:
  // `references` gets two log-probabilities for each row, and may be filled from a checkpoint
  // before the first call. All must outlive this.
  Preferences(const Run& run, const TokenFile& file, std::vector<double>& references);

  bool LacksReference(int64_t row) const;
  // Has `reference` score those of these rows that none has scored yet.
  absl::Status ScoreReference(AdapterId reference, std::span<const int64_t> rows);
  // Adds the gradient of a step's loss to the run's adapter. Rows that lack a reference get the
  // base.
  absl::StatusOr<StepGradient> AddGradient(std::span<const int64_t> rows);
  // Over all rows. The first model to be evaluated becomes their reference. A loss that is not
  // finite is kOutOfRange.
  absl::StatusOr<PreferenceScores> Evaluate(
      AdapterId adapter, const std::function<void(int64_t done, int64_t total)>& on_rows = nullptr);

 private:
  class Sequences;

  absl::StatusOr<Sequences> Read(std::span<const int64_t> rows);
  // Rows that lack a reference get this one.
  absl::StatusOr<std::vector<ScoredRow>> Score(AdapterId adapter, std::span<const int64_t> rows);
  void KeepAsReference(int64_t row, ScoredRow& scored);

  const Run& run_;
  const ObjectiveOptions& options_;
  const TokenFile& file_;
  std::vector<double>& references_;
  // Under KTO.
  std::vector<int64_t> partners_;
  RankSums sums_{run_.context.device, run_.context.ranks};
};

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_TRAIN_PREFERENCES_H_
