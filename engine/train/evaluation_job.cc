#include "engine/train/evaluation_job.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "common/status_macros.h"
#include "engine/checks/check_reporter.h"
#include "engine/parallel/host_messages.h"
#include "engine/train/evaluation.h"
#include "engine/train/initial_values.h"
#include "engine/train/predictions.h"
#include "engine/train/preferences.h"
#include "engine/train/vocabulary.h"

namespace traind::engine {
namespace {

constexpr int64_t kAnswersAtOnce = 4096;

absl::Status LoadAdapter(Run& run, const Path& folder) {
  ASSIGN_OR_RETURN(const std::vector<float> base_rows, ReadBaseRows(run));
  ASSIGN_OR_RETURN(const std::vector<float> values, InitialValues(run.task, folder, base_rows));
  ASSIGN_OR_RETURN(run.adapter, run.engine.Create(run.task.request.lora, values, std::nullopt));
  return absl::OkStatus();
}

absl::Status ExplainNonFinite(const Run& run, const absl::Status& status,
                              std::string_view adapter) {
  if (!absl::IsOutOfRange(status)) return status;
  return CheckReporter{run.observer, kFiniteCheck}.Fail(absl::StrCat(
      "the evaluation rows' loss is not finite, so the ",
      run.adapter == kNoAdapter ? "base" : absl::StrCat(adapter, " or its base"), " is damaged"));
}

absl::Status ReportLoss(const Run& run, const Evaluation& evaluation) {
  if (run.task.rank == 0) run.observer.OnEvaluation(evaluation);
  return CheckReporter{run.observer, kFiniteCheck}.Pass("the loss is finite");
}

absl::Status MeasureLoss(const Run& run) {
  ASSIGN_OR_RETURN(const TokenFile rows, TokenFile::Open(run.task.eval_tokens));
  const auto progress = std::bind_front(&Observer::OnProgress, &run.observer, Phase::kEvaluate);
  progress(0, rows.size());
  const auto evaluation = Evaluate(run, run.adapter, rows, {}, {.on_rows = progress});
  RETURN_IF_ERROR(ExplainNonFinite(run, evaluation.status(), "adapter"));
  return ReportLoss(run, *evaluation);
}

absl::StatusOr<std::vector<Question>> QuestionsFrom(int64_t row, const TokenFile& rows,
                                                    const RankTask& task) {
  const AnswerRules rules{task.samples.stop_tokens, task.evaluation->max_tokens,
                          task.request.model.max_positions};
  std::vector<Question> questions;
  for (int64_t answers = 0, tokens = 0;
       row < rows.size() && answers < kAnswersAtOnce && tokens < kAnswerTokensAtOnce; ++row) {
    ASSIGN_OR_RETURN(const Example example, rows.Read(row));
    questions.push_back({row, example.ids, AnswersOf(example, rules)});
    for (const ExpectedAnswer& answer : questions.back().answers) {
      ++answers;
      tokens += rows.length(row) + answer.room;
    }
  }
  return questions;
}

absl::Status PredictRows(const Run& run) {
  const RankTask& task = run.task;
  ASSIGN_OR_RETURN(
      const TokenFile rows,
      TokenFile::Open(task.answer_tokens.empty() ? task.eval_tokens : task.answer_tokens));
  int64_t row = task.evaluation->predicted_rows;
  run.observer.OnProgress(Phase::kPredict, row, rows.size());
  while (row < rows.size()) {
    ASSIGN_OR_RETURN(const std::vector<Question> questions, QuestionsFrom(row, rows, task));
    RETURN_IF_ERROR(Predict(run, questions, [&](const Prediction& prediction) {
      RETURN_IF_ERROR(run.observer.OnPrediction(prediction));
      run.observer.OnProgress(Phase::kPredict, prediction.row + 1, rows.size());
      return absl::OkStatus();
    }));
    row += std::ssize(questions);
  }
  return absl::OkStatus();
}

absl::StatusOr<PreferenceScores> ScorePreferences(const Run& run, Preferences& preferences,
                                                  int64_t rows, Phase phase) {
  const auto progress = std::bind_front(&Observer::OnProgress, &run.observer, phase);
  progress(0, rows);
  absl::StatusOr<PreferenceScores> scores = preferences.Evaluate(run.adapter, progress);
  RETURN_IF_ERROR(ExplainNonFinite(
      run, scores.status(),
      phase == Phase::kReference ? "adapter that the job starts from" : "adapter"));
  return scores;
}

// The plan has room for one adapter, so the reference is gone before the other comes.
absl::Status ScoreWithReference(Run& run, Preferences& preferences, int64_t rows) {
  const Path& folder = run.task.reference_adapter;
  ASSIGN_OR_RETURN(const std::vector<uint64_t> is_adapter,
                   CollectFromAll(run.context.device, run.context.ranks, !folder.empty()));
  if (is_adapter.front() != 0) RETURN_IF_ERROR(LoadAdapter(run, folder));
  RETURN_IF_ERROR(ScorePreferences(run, preferences, rows, Phase::kReference).status());
  run.engine.Release(std::exchange(run.adapter, kNoAdapter));
  return absl::OkStatus();
}

// From its first trained token to its last.
Prediction::Answer RewardedAnswer(const Example& row, double reward, bool desirable,
                                  const std::vector<int32_t>& stop_tokens) {
  const int64_t begin = row.PromptLength();
  int64_t end = std::ssize(row.labels);
  while (end > begin && row.labels[end - 1] == kUntrained) --end;
  if (end > begin && std::ranges::count(stop_tokens, row.ids[end - 1]) > 0) --end;
  return {.prompt_tokens = begin,
          .expected = {row.ids.begin() + begin, row.ids.begin() + end},
          .reward = reward,
          .desirable = desirable};
}

absl::Status ReportRewards(const Run& run, const TokenFile& rows, const PreferenceScores& scores) {
  const std::vector<int32_t>& stops = run.task.samples.stop_tokens;
  for (int64_t row = run.task.evaluation->predicted_rows; row < rows.size(); ++row) {
    ASSIGN_OR_RETURN(const Example example, rows.Read(row));
    const auto [first, second] = scores.rewards[row];
    Prediction prediction{
        row, example.ids, {RewardedAnswer(example, first, example.desirable, stops)}};
    if (example.is_pair())
      prediction.answers.push_back(
          RewardedAnswer(example.Rejected(), second, /*desirable=*/false, stops));
    RETURN_IF_ERROR(run.observer.OnPrediction(prediction));
    ++run.task.control->progress;
  }
  return absl::OkStatus();
}

// A later attempt scores every row again, and reports those that are missing.
absl::Status EvaluatePreferences(Run& run) {
  const RankTask& task = run.task;
  ASSIGN_OR_RETURN(const TokenFile rows, TokenFile::Open(task.eval_tokens));
  std::vector<double> references;
  Preferences preferences(run, rows, references);
  if (task.train.continues_adapter) {
    if (task.train.objective.has_reference())
      RETURN_IF_ERROR(ScoreWithReference(run, preferences, rows.size()));
    RETURN_IF_ERROR(LoadAdapter(run, task.initial_adapter));
  }
  ASSIGN_OR_RETURN(const PreferenceScores scores,
                   ScorePreferences(run, preferences, rows.size(), Phase::kEvaluate));
  if (!task.evaluation->has_loss) RETURN_IF_ERROR(ReportLoss(run, scores.mean));
  // The ranks part first, so that no number of rows can time the others out.
  RETURN_IF_ERROR(run.context.ranks.Leave());
  return task.rank == 0 ? ReportRewards(run, rows, scores) : absl::OkStatus();
}

}  // namespace

absl::Status RunEvaluation(Run& run) {
  run.observer.OnProgress(Phase::kCheck, 0, 0);
  if (run.task.train.objective.kind != ObjectiveKind::kSft) return EvaluatePreferences(run);
  if (run.task.train.continues_adapter) RETURN_IF_ERROR(LoadAdapter(run, run.task.initial_adapter));
  if (!run.task.evaluation->has_loss) RETURN_IF_ERROR(MeasureLoss(run));
  RETURN_IF_ERROR(PredictRows(run));
  return run.context.ranks.Leave();
}

}  // namespace traind::engine
