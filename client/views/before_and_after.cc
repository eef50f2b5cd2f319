#include "client/views/before_and_after.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "job/report/findings.h"
#include "job/report/scores.h"
#include "model/utf8.h"

namespace traind::views {
namespace {

// Of each text of a wrong row. The report's page has more.
constexpr size_t kQuotedBytes = 240;

std::string ScoreTable(const v1::Job& job, const Screen& screen) {
  Row headings = {absl::StrCat("On ", Plural(job.preparation().eval().rows(), "evaluation row"))};
  std::vector<Row> rows = {{"loss"}, {"exact match"}, {"token accuracy"}};
  const auto share = [](std::optional<double> value) {
    return value ? absl::StrFormat("%.1f%%", 100 * *value) : "-";
  };
  for (const std::optional<Scores>& scores : {ScoresBefore(job), ScoresAfter(job)}) {
    if (!scores) continue;
    headings.push_back(scores->step == 0 ? ">BEFORE" : absl::StrCat(">AFTER STEP ", scores->step));
    rows[0].push_back(absl::StrFormat("%.4f", scores->loss));
    rows[1].push_back(share(scores->exact_match));
    rows[2].push_back(share(scores->token_accuracy));
  }
  return headings.size() == 1 ? "" : "\n" + Table(headings, rows, screen);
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
