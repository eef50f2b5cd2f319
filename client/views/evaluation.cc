#include "client/views/evaluation.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/paths.h"
#include "job/report/rewards.h"

namespace traind::views {
namespace {

std::string ShareText(double share) { return absl::StrFormat("%.1f%%", 100 * share); }

std::string ValueLine(const v1::ValueScore& score) {
  if (score.count() == 0) return "";
  return absl::StrCat("of ", Plural(score.count(), "answer"), ", ", ShareText(score.parsed()),
                      " parse and ", ShareText(score.equal()), " are equal as values");
}

void AddPredictionScores(const v1::EvaluationResult& result, Facts& facts) {
  const v1::PredictionScores& scores = result.scores();
  std::string match = ShareText(scores.exact_match());
  // They differ where answers have reasoning or are cut off, and where rows have no prompt.
  if (const std::string forced = ShareText(result.teacher_forced().exact_match());
      forced != match) {
    absl::StrAppend(&match, "; by a job's measure, which counts every trained token, ", forced);
  }
  facts.Add("exact match", match);
  facts.Add("JSON", ValueLine(scores.json()));
  facts.Add("tool calls", ValueLine(scores.tool_calls()));
  if (scores.cut_off() == 0) return;
  facts.Add("cut off",
            absl::StrCat(FormatCount(scores.cut_off()), " of ", Plural(scores.answers(), "answer"),
                         " had not ended; --max-new-tokens gives them more room"));
}

}  // namespace

std::string Evaluated(const v1::JobSpec& spec) {
  if (!spec.lora().has_init_from()) return "the base";
  return "the adapter in " + Printable(client::ShownPath(spec.lora().init_from()));
}

void AddEvaluation(const v1::Job& job, Facts& facts) {
  const v1::EvaluationResult& result = job.evaluation();
  const int64_t rows = job.preparation().eval().rows();
  facts.Add("evaluates", Evaluated(job.spec()));
  facts.Add("objective", ObjectiveText(job.spec()));
  if (const v1::EvaluationSpec& spec = job.spec().evaluation(); spec.has_reference()) {
    facts.Add("reference", "the adapter in " + Printable(client::ShownPath(spec.reference())));
  }
  if (rows == 0) return;
  facts.Add("rows", result.rows() == rows
                        ? FormatCount(rows)
                        : absl::StrCat(FormatCount(result.rows()), " of ", FormatCount(rows)));
  for (const auto& [figure, value] : ListRewards(result.teacher_forced().rewards())) {
    facts.Add(figure.label, figure.Text(value));
  }
  if (result.has_teacher_forced()) {
    facts.Add("loss", absl::StrFormat("%.4f", result.teacher_forced().loss()));
    facts.Add("token accuracy", ShareText(result.teacher_forced().token_accuracy()));
  }
  if (result.has_scores()) AddPredictionScores(result, facts);
}

std::string LabelTable(const v1::Job& job, const Screen& screen) {
  const v1::PredictionScores& scores = job.evaluation().scores();
  std::vector<Row> rows;
  for (const v1::LabelScore& label : scores.labels()) {
    rows.push_back({terminal::Clip(Printable(label.label()), 40), FormatCount(label.count()),
                    FormatCount(label.predicted()),
                    label.has_precision() ? ShareText(label.precision()) : "-",
                    ShareText(label.recall())});
  }
  if (rows.empty()) return "";
  if (scores.not_a_label() > 0) {
    rows.push_back({"(no label)", "-", FormatCount(scores.not_a_label()), "-", "-"});
  }
  return "\n" + Table({"LABEL", ">EXPECTED", ">PREDICTED", ">PRECISION", ">RECALL"}, rows, screen);
}

}  // namespace traind::views
