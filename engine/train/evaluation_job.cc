#include "engine/train/evaluation_job.h"

#include <functional>

#include "common/status_macros.h"
#include "engine/checks/check_reporter.h"
#include "engine/train/evaluation.h"
#include "engine/train/initial_values.h"
#include "engine/train/predictions.h"
#include "engine/train/vocabulary.h"

namespace traind::engine {
namespace {

constexpr int64_t kAnswersAtOnce = 4096;

absl::Status LoadAdapter(Run& run) {
  ASSIGN_OR_RETURN(const std::vector<float> base_rows, ReadBaseRows(run));
  ASSIGN_OR_RETURN(const std::vector<float> values, InitialValues(run.task, base_rows));
  ASSIGN_OR_RETURN(run.adapter, run.engine.Create(run.task.request.lora, values, std::nullopt));
  return absl::OkStatus();
}

absl::Status MeasureLoss(const Run& run) {
  ASSIGN_OR_RETURN(const TokenFile rows, TokenFile::Open(run.task.eval_tokens));
  const auto progress = std::bind_front(&Observer::OnProgress, &run.observer, Phase::kEvaluate);
  progress(0, rows.size());
  const auto evaluation = Evaluate(run, run.adapter, rows, {}, {.on_rows = progress});
  const CheckReporter finite{run.observer, kFiniteCheck};
  if (absl::IsOutOfRange(evaluation.status())) {
    return finite.Fail(absl::StrCat("the evaluation rows' loss is not finite, so the ",
                                    run.adapter == kNoAdapter ? "base" : "adapter or its base",
                                    " is damaged"));
  }
  RETURN_IF_ERROR(evaluation.status());
  if (run.task.rank == 0) run.observer.OnEvaluation(*evaluation);
  return finite.Pass("the loss is finite");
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

}  // namespace

absl::Status RunEvaluation(Run& run) {
  run.observer.OnProgress(Phase::kCheck, 0, 0);
  if (run.task.train.continues_adapter) RETURN_IF_ERROR(LoadAdapter(run));
  if (!run.task.evaluation->has_loss) RETURN_IF_ERROR(MeasureLoss(run));
  return PredictRows(run);
}

}  // namespace traind::engine
