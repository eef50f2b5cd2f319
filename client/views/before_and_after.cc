#include "client/views/before_and_after.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "job/report/findings.h"
#include "job/report/rewards.h"
#include "job/report/scores.h"
#include "model/utf8.h"

namespace traind::views {
namespace {

// Of each text of a wrong row. The report's page has more.
constexpr size_t kQuotedBytes = 240;

std::string ScoreTable(const v1::Job& job, const Screen& screen) {
  Row headings = {absl::StrCat("On ", Plural(job.preparation().eval().rows(), "evaluation row"))};
  std::vector<Row> rows;
  const auto add = [&](const char* label, std::string cell) {
    auto row = std::ranges::find_if(rows, [&](const Row& known) { return known[0] == label; });
    if (row == rows.end()) row = rows.insert(row, Row{label});
    row->resize(headings.size() - 1, "-");
    row->push_back(std::move(cell));
  };
  const auto share = [](std::optional<double> value) {
    return value ? absl::StrFormat("%.1f%%", 100 * *value) : "-";
  };
  const std::optional<Scores> before = ScoresBefore(job);
  for (const std::optional<Scores>& scores : {before, ScoresAfter(job)}) {
    if (!scores) continue;
    headings.push_back(scores->step == 0 ? ">BEFORE" : absl::StrCat(">AFTER STEP ", scores->step));
    for (const auto& [figure, value] : ListRewards(scores->rewards))
      add(figure.label, figure.Text(value));
    add("loss", absl::StrFormat("%.4f", scores->loss));
    add("exact match", share(scores->exact_match));
    add("token accuracy", share(scores->token_accuracy));
  }
  if (rows.empty()) return "";
  for (Row& row : rows) row.resize(headings.size(), "-");
  const bool ties = before && before->rewards.has_margin() && before->rewards.margin() == 0;
  return absl::StrCat(
      "\n", Table(headings, rows, screen),
      ties
          ? screen.Paint(Style::kDim, "At the start every pair ties, which counts as wrong.") + "\n"
          : "");
}

// Never empty, so that an empty answer keeps its label.
std::string AnswerText(std::string_view text, bool finished) {
  return PrintableLines(text) + (finished ? (text.empty() ? " " : "") : "...");
}

std::string SampleAnswers(const v1::Job& job, const Screen& screen) {
  const auto answer = [](const std::optional<v1::SampleAnswer>& sample) {
    return sample ? AnswerText(sample->text(), sample->finished()) : "";
  };
  std::string text;
  for (const Sample& sample : SamplesOf(job)) {
    if (!sample.before && !sample.after) continue;
    text += "\n" + Facts()
                       .Add("prompt", PrintableLines(sample.prompt))
                       .Add("before", answer(sample.before))
                       .Add("after", answer(sample.after))
                       .Draw(screen);
  }
  return text;
}

// Rows often begin alike, and differ towards the end.
std::string EndOfPrompt(std::string_view prompt) {
  if (prompt.size() <= kQuotedBytes) return std::string(prompt);
  prompt.remove_prefix(prompt.size() - kQuotedBytes);
  while (!prompt.empty() && IsInsideCharacter(prompt.front())) prompt.remove_prefix(1);
  return absl::StrCat("...", prompt);
}

std::string WrongRows(const v1::Job& job, const Screen& screen) {
  std::string text;
  for (const v1::Prediction& row : WrongRowsOf(job)) {
    const bool whole = !row.cut_off() || row.predicted().size() > kQuotedBytes;
    text += text.empty() ? "\nRows that are still wrong:\n" : "\n";
    text += Facts()
                .Add("prompt", Printable(EndOfPrompt(row.prompt())))
                .Add("expected", AnswerText(Clip(row.expected(), kQuotedBytes), true))
                .Add("predicted", AnswerText(Clip(row.predicted(), kQuotedBytes), whole))
                .Draw(screen);
  }
  return text;
}

}  // namespace

std::string BeforeAndAfter(const v1::Job& job, const Screen& screen) {
  return absl::StrCat(ScoreTable(job, screen), SampleAnswers(job, screen), WrongRows(job, screen));
}

}  // namespace traind::views
