#include "engine/train/evaluation.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "common/status_macros.h"
#include "engine/core/batching.h"
#include "engine/parallel/host_messages.h"

namespace traind::engine {
namespace {

constexpr int64_t kMostTokensOfText = 64;

// Every rank's `own`, by rank.
absl::StatusOr<std::vector<double>> OfEachRank(const Run& run, double own) {
  ASSIGN_OR_RETURN(const auto all, CollectFromAll(run.context.device, run.context.ranks,
                                                  std::bit_cast<uint64_t>(own)));
  std::vector<double> values;
  for (const uint64_t bits : all) values.push_back(std::bit_cast<double>(bits));
  return values;
}

struct Miss {
  // As Batch::Row has it.
  int64_t index = 0;
  // The place in the row of the first target that is no hit.
  int64_t position = 0;
};

std::vector<Miss> MissesOf(const Batch& batch, std::span<const float> hits) {
  std::vector<Miss> misses;
  for (int64_t first = 0; const Batch::Row& row : batch.rows) {
    const auto own = hits.subspan(first, row.scored_end - first);
    if (const auto miss = std::ranges::find(own, 0); miss != own.end()) {
      misses.push_back({row.index, batch.positions[batch.scored[miss - hits.begin()]] + 1});
    }
    first = row.scored_end;
  }
  return misses;
}

}  // namespace

absl::Status CheckEvaluationIsFinite(double loss) {
  if (std::isfinite(loss)) return absl::OkStatus();
  return absl::OutOfRangeError(
      "the evaluation loss is not finite. Try a lower train.learning_rate");
}

absl::StatusOr<Evaluation> Evaluate(const Run& run, AdapterId adapter, const TokenFile& file,
                                    std::vector<int64_t> rows, const EvaluationListener& listener) {
  if (rows.empty()) {
    rows.resize(file.size());
    std::iota(rows.begin(), rows.end(), 0);
  }
  double totals[3] = {}, targets = 0;
  auto& [loss, hits, exact] = totals;
  for (int64_t first = 0; first < std::ssize(rows); first += kEvalRowsAtOnce) {
    const int64_t count = std::min(kEvalRowsAtOnce, std::ssize(rows) - first);
    ASSIGN_OR_RETURN(const auto examples, file.Read(std::span(rows).subspan(first, count)));
    const RankBatches own = DivideRows(run.engine, examples, {});
    targets += static_cast<double>(own.targets);
    for (const Batch& batch : own.batches) {
      ASSIGN_OR_RETURN(const Scores scores, run.engine.Forward({adapter}, batch));
      loss -= std::accumulate(scores.log_probs.begin(), scores.log_probs.end(), 0.0);
      hits += std::accumulate(scores.hits.begin(), scores.hits.end(), 0.0);
      const std::vector<Miss> misses = MissesOf(batch, scores.hits);
      exact += static_cast<double>(batch.rows.size() - misses.size());
      for (const auto [index, position] : misses) {
        if (listener.on_miss) listener.on_miss(rows[first + index], examples[index], position);
      }
    }
    if (listener.on_rows) listener.on_rows(first + count, std::ssize(rows));
  }
  RETURN_IF_ERROR(RankSums(run.context.device, run.context.ranks).Sum(totals));
  RETURN_IF_ERROR(CheckEvaluationIsFinite(loss));
  const auto scored =
      std::ranges::count_if(rows, [&](int64_t row) { return file.trained(row) > 0; });
  return Evaluation{loss / targets, hits / targets, exact / static_cast<double>(scored)};
}

absl::StatusOr<double> TextLoss(const Run& run, AdapterId adapter, const TokenRows& rows) {
  // The workspace was planned for the job's own rows.
  const int64_t longest = std::min(kMostTokensOfText, run.task.request.data.longest_row);
  std::vector<Batch> batches;
  for (const std::vector<int32_t>& row : rows) {
    const std::vector<int32_t> ids(row.begin(), row.begin() + std::min(longest, std::ssize(row)));
    if (batches.empty() ||
        batches.back().tokens() + std::ssize(ids) > run.engine.plan().micro_batch_tokens) {
      batches.emplace_back();
    }
    batches.back().Add({ids, ids});
  }
  double sum = 0, count = 0;
  for (const Batch& batch : batches) {
    ASSIGN_OR_RETURN(const Scores scores, run.engine.Forward({adapter}, batch));
    sum = std::accumulate(scores.log_probs.begin(), scores.log_probs.end(), sum);
    count += static_cast<double>(scores.log_probs.size());
  }
  // Ranks on unlike devices round differently, and must still decide alike.
  ASSIGN_OR_RETURN(const std::vector<double> all,
                   OfEachRank(run, count > 0 && std::isfinite(sum) ? -sum / count : INFINITY));
  return all.front();
}

bool PredictsText(const ModelConfig& model, double loss) {
  return loss < 0.75 * std::log(model.vocab_size);
}

}  // namespace traind::engine
