#include "engine/train/preferences.h"

#include <algorithm>
#include <iterator>

#include "common/status_macros.h"
#include "engine/train/evaluation.h"
#include "plan/mismatched_rows.h"

namespace traind::engine {
namespace {

// No log-probability is positive.
constexpr double kUnscored = 1;

}  // namespace

// Some rows on their way through the model. Row i is the sequences 2i and 2i + 1, in the order of
// ScoredRow::answers. A rank hears only of its own batches, until it joins the others.
class Preferences::Sequences {
 public:
  enum class Which { kBoth, kFirst, kSecond };

  Sequences(const Run& run, RankSums& sums)
      : run_(run), options_(run.task.train.objective), sums_(sums) {}

  void Add(Example first, Example second, std::array<double, 2> references) {
    ScoredRow& row = rows_.emplace_back(ScoredRow{.desirable = first.desirable});
    row.answers[0] = {0, static_cast<double>(first.CountTrained()), references[0]};
    row.answers[1] = {0, static_cast<double>(second.CountTrained()), references[1]};
    answer_labels_.insert(answer_labels_.end(), {first.labels, second.labels});
    if (options_.kind == ObjectiveKind::kOrpo) {
      std::copy_n(first.ids.begin(), FedTokens(first) + 1, first.labels.begin());
    }
    row.supervised.tokens = first.desirable ? static_cast<double>(first.CountTrained()) : 0;
    supervised_tokens_ += row.supervised.tokens;
    sequences_.push_back({std::move(first.ids), std::move(first.labels)});
    sequences_.push_back(std::move(second));
  }

  // Only pairs need be in one batch. A sequence that is left out stays, empty, for its index.
  RankBatches Divide(Which which) const {
    std::vector<Example> taken = sequences_;
    for (size_t i = which == Which::kFirst; which != Which::kBoth && i < taken.size(); i += 2) {
      taken[i] = {};
    }
    return DivideRows(run_.engine, taken, {}, options_.row_kind() == RowKind::kPair ? 2 : 1);
  }

  absl::Status Forward(AdapterId adapter, Which which) {
    for (const Batch& batch : Divide(which).batches) {
      ASSIGN_OR_RETURN(const Scores scores, run_.engine.Forward({adapter}, batch));
      Hear(batch, scores);
    }
    return Join(which);
  }

  absl::StatusOr<RankBatches> ForwardBackward(Which which) {
    RankBatches divided = Divide(which);
    for (const Batch& batch : divided.batches) {
      const Objective objective = [&](const Scores& scores) {
        Hear(batch, scores);
        return WeightsOf(batch);
      };
      RETURN_IF_ERROR(run_.engine.ForwardBackward({run_.adapter}, batch, objective).status());
    }
    RETURN_IF_ERROR(Join(which));
    return divided;
  }

  std::vector<ScoredRow>& rows() { return rows_; }

 private:
  // Calls body(target, is_answer) for each target of one of the batch's sequences.
  template <typename Body>
  void ForEachTarget(const Batch& batch, size_t sequence, const Body& body) const {
    const std::vector<int32_t>& labels = answer_labels_[batch.rows[sequence].index];
    for (int64_t target = sequence == 0 ? 0 : batch.rows[sequence - 1].scored_end;
         target < batch.rows[sequence].scored_end; ++target) {
      body(target, labels[batch.positions[batch.scored[target]] + 1] != kUntrained);
    }
  }

  void Hear(const Batch& batch, const Scores& scores) {
    for (size_t sequence = 0; sequence < batch.rows.size(); ++sequence) {
      const int64_t index = batch.rows[sequence].index, side = index % 2;
      ScoredRow& row = rows_[index / 2];
      ForEachTarget(batch, sequence, [&](int64_t target, bool is_answer) {
        if (is_answer) row.answers[side].log_prob += scores.log_probs[target];
        if (is_answer && side == 0) row.hits += scores.hits[target];
        if (side == 0) row.supervised.log_prob += scores.log_probs[target];
      });
    }
  }

  std::vector<float> WeightsOf(const Batch& batch) const {
    std::vector<float> weights(batch.scored.size());
    for (size_t sequence = 0; sequence < batch.rows.size(); ++sequence) {
      const int64_t index = batch.rows[sequence].index, side = index % 2;
      const ScoredRow& row = rows_[index / 2];
      const double own = LossOf(options_, row).weights[side] / static_cast<double>(rows_.size());
      const double supervised =
          side == 0 && row.desirable ? options_.sft_weight / supervised_tokens_ : 0;
      ForEachTarget(batch, sequence, [&](int64_t target, bool is_answer) {
        weights[target] = static_cast<float>(supervised + (is_answer ? own : 0));
      });
    }
    return weights;
  }

  // One rank has each figure and the others have 0, so their sum is exact.
  absl::Status Join(Which which) {
    std::vector<double*> places;
    for (ScoredRow& row : rows_) {
      if (which != Which::kFirst) places.push_back(&row.answers[1].log_prob);
      if (which == Which::kSecond) continue;
      places.insert(places.end(), {&row.answers[0].log_prob, &row.hits, &row.supervised.log_prob});
    }
    std::vector<double> values;
    for (const double* place : places) values.push_back(*place);
    RETURN_IF_ERROR(
        run_.context.profiler.Wait("Waiting: scores", [&] { return sums_.Sum(values); }));
    for (size_t i = 0; i < places.size(); ++i) *places[i] = values[i];
    return absl::OkStatus();
  }

  const Run& run_;
  const ObjectiveOptions& options_;
  RankSums& sums_;
  std::vector<ScoredRow> rows_;
  std::vector<Example> sequences_;
  // Each sequence's labels as the file has them.
  std::vector<std::vector<int32_t>> answer_labels_;
  double supervised_tokens_ = 0;
};

Preferences::Preferences(const Run& run, const TokenFile& file, std::vector<double>& references)
    : run_(run),
      options_(run.task.train.objective),
      file_(file),
      references_(references),
      partners_(PartnersOf(options_.row_kind() == RowKind::kLabelled ? file.size() : 0,
                           run.task.train.batches)) {
  if (options_.has_reference()) references_.resize(2 * file.size(), kUnscored);
}

bool Preferences::LacksReference(int64_t row) const {
  return options_.has_reference() && references_[2 * row] == kUnscored;
}

void Preferences::KeepAsReference(int64_t row, ScoredRow& scored) {
  for (int64_t place = 2 * row; ScoredAnswer& answer : scored.answers) {
    references_[place++] = answer.reference = answer.log_prob;
  }
}

absl::StatusOr<Preferences::Sequences> Preferences::Read(std::span<const int64_t> rows) {
  Sequences sequences(run_, sums_);
  for (const int64_t row : rows) {
    ASSIGN_OR_RETURN(Example first, file_.Read(row));
    Example second = first.Rejected();
    if (!partners_.empty()) {
      ASSIGN_OR_RETURN(second, Mismatch(file_, partners_, row, run_.task.request.data.longest_row));
    }
    std::array<double, 2> references = {};
    if (options_.has_reference()) references = {references_[2 * row], references_[2 * row + 1]};
    sequences.Add(std::move(first), std::move(second), references);
  }
  return sequences;
}

absl::StatusOr<std::vector<ScoredRow>> Preferences::Score(AdapterId adapter,
                                                          std::span<const int64_t> rows) {
  ASSIGN_OR_RETURN(Sequences sequences, Read(rows));
  RETURN_IF_ERROR(sequences.Forward(adapter, Sequences::Which::kBoth));
  for (size_t i = 0; i < rows.size(); ++i) {
    if (LacksReference(rows[i])) KeepAsReference(rows[i], sequences.rows()[i]);
  }
  return std::move(sequences.rows());
}

absl::Status Preferences::ScoreReference(AdapterId reference, std::span<const int64_t> rows) {
  std::vector<int64_t> lacking(rows.begin(), rows.end());
  std::erase_if(lacking, [&](int64_t row) { return !LacksReference(row); });
  return lacking.empty() ? absl::OkStatus() : Score(reference, lacking).status();
}

absl::StatusOr<StepGradient> Preferences::AddGradient(std::span<const int64_t> rows) {
  using enum Sequences::Which;
  RETURN_IF_ERROR(ScoreReference(kNoAdapter, rows));
  ASSIGN_OR_RETURN(Sequences sequences, Read(rows));
  const bool is_labelled = !partners_.empty();
  if (is_labelled) {
    RETURN_IF_ERROR(sequences.Forward(run_.adapter, kSecond));
    EstimateKl(sequences.rows());
  }
  ASSIGN_OR_RETURN(RankBatches divided, sequences.ForwardBackward(is_labelled ? kFirst : kBoth));
  return StepGradient{std::move(divided), Summarize(options_, sequences.rows())};
}

absl::StatusOr<PreferenceScores> Preferences::Evaluate(
    AdapterId adapter, const std::function<void(int64_t done, int64_t total)>& on_rows) {
  // KTO's estimate is of a step, so the rows go in the order of steps.
  BatchOrder order(file_.size(), run_.task.train.batches);
  std::vector<int64_t> rows;
  for (int64_t step = 1; step <= order.steps_per_epoch(); ++step) {
    std::ranges::copy(order.ExamplesOf(step), std::back_inserter(rows));
  }
  const int64_t total = file_.size(), batch = run_.task.train.batches.global_batch_size;
  std::vector<ScoredRow> scored;
  for (int64_t first = 0; first < total; first += kEvalRowsAtOnce) {
    ASSIGN_OR_RETURN(
        const std::vector<ScoredRow> some,
        Score(adapter, std::span(rows).subspan(first, std::min(kEvalRowsAtOnce, total - first))));
    scored.insert(scored.end(), some.begin(), some.end());
    if (on_rows) on_rows(std::ssize(scored), total);
  }
  for (int64_t first = 0; !partners_.empty() && first < total; first += batch) {
    EstimateKl(std::span(scored).subspan(first, std::min(batch, total - first)));
  }
  PreferenceScores scores = Summarize(options_, scored);
  RETURN_IF_ERROR(CheckEvaluationIsFinite(scores.mean.loss));
  const std::vector<std::array<double, 2>> by_step = scores.rewards;
  for (int64_t i = 0; i < total; ++i) scores.rewards[rows[i]] = by_step[i];
  return scores;
}

}  // namespace traind::engine
