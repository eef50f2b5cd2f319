#include "worker/data/tally.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "common/status_macros.h"

namespace traind {
namespace {

constexpr size_t kLinesNamed = 10;
constexpr int64_t kMaxOverlongPercent = 5;

}  // namespace

absl::StatusOr<bool> Tally::Admit(int64_t line, EncodedRow& row) {
  if (std::ranges::count(readings_, row.reading) == 0) readings_.push_back(row.reading);
  Example& example = row.example;
  longest_seen_ = std::max(longest_seen_, std::ssize(example.ids));
  if (std::ssize(example.ids) > options_.max_length) {
    if (options_.overlong == Overlong::kDrop) return Drop(Note::kOverlong, line);
    if (options_.overlong == Overlong::kFail) {
      return BadInput("it has ", LengthText(std::ssize(example.ids)), ", and data.max_length is ",
                      options_.max_length,
                      "; raise that, or set data.overlong to drop or truncate");
    }
    example.ids.resize(options_.max_length);
    example.labels.resize(options_.max_length);
    row.notes.insert(Note::kTruncated);
  }
  const int64_t length = std::ssize(example.ids);
  const int64_t trained = example.CountTrained();
  if (trained == 0) return Drop(Note::kNothingToTrain, line);
  if (length > model_.max_positions) row.notes.insert(Note::kPastModelContext);
  for (const Note note : row.notes) Record(note, line);

  ++report_.rows;
  report_.tokens += length;
  report_.trained_tokens += trained;
  report_.longest_row = std::max(report_.longest_row, length);
  report_.truncated_rows += row.notes.contains(Note::kTruncated);
  report_.has_text |= row.is_text;
  return true;
}

void Tally::Record(Note note, int64_t line) {
  Sightings& sightings = sightings_[note];
  ++sightings.count;
  if (sightings.first_lines.size() < kLinesNamed) sightings.first_lines.push_back(line);
}

bool Tally::Drop(Note why, int64_t line) {
  Record(why, line);
  ++report_.dropped_rows;
  return false;
}

absl::StatusOr<DataReport> Tally::Finish(const std::string& shown_name) const {
  const int64_t seen = report_.rows + report_.dropped_rows;
  if (seen == 0) return BadInput(shown_name, " has no rows");
  const auto overlong = sightings_.find(Note::kOverlong);
  if (overlong != sightings_.end() && overlong->second.count * 100 > seen * kMaxOverlongPercent) {
    return BadInput(shown_name, ": ", Summarize(Note::kOverlong), ". That is more than ",
                    kMaxOverlongPercent, "% of its ", seen, " rows, and the longest has ",
                    LengthText(longest_seen_),
                    "; raise data.max_length, or set data.overlong to truncate");
  }
  if (report_.rows == 0) {
    return BadInput(shown_name, ": no row is left: ", Summarize(Note::kNothingToTrain));
  }
  DataReport report = report_;
  report.reading = absl::StrJoin(readings_, "; ");
  for (const auto& [note, sightings] : sightings_) {
    report.warnings.push_back(absl::StrCat(shown_name, ": ", Summarize(note)));
  }
  return report;
}

std::string Tally::LengthText(int64_t length) const {
  const int64_t limit = ExactLengthLimit(options_.max_length);
  return absl::StrCat(length > limit ? "over " : "", std::min(length, limit), " tokens");
}

std::string Tally::Explain(Note note) const {
  const std::string limit = absl::StrCat("data.max_length (", options_.max_length, ")");
  switch (note) {
    case Note::kNothingToTrain:
      return "dropped, with no token to train: no answer, or none within " + limit;
    case Note::kOverlong:
      return "dropped, as longer than " + limit;
    case Note::kTruncated:
      return "truncated to " + limit;
    case Note::kEmptyAnswer:
      return "with an empty answer, which teaches the model to say nothing";
    case Note::kReasoningDropped:
      return "where the chat template leaves out earlier answers' reasoning, so that it is not "
             "trained; end a row on each such answer to train it";
    case Note::kContextDiffers:
      return "where the chat template gives an answer another context than when generating it";
    case Note::kNoEndToken:
      return "with no end token from the template or tokenizer, so the model may not learn to stop";
    case Note::kSystemUnused:
      return "with a system column that is not read beside messages or a prompt; to use it, set "
             "data.fields to {system: system}";
    case Note::kReadAsText:
      return "read by the text column alone, though they have instruction or conversations too; "
             "to train only the answers, name that column in data.fields, as in "
             "{instruction: instruction}";
    case Note::kPastModelContext:
      break;
  }
  return absl::StrCat("longer than the ", model_.max_positions,
                      " positions the model was made for");
}

// Such as "2 rows dropped, as ... (lines 4, 9)".
std::string Tally::Summarize(Note note) const {
  const auto& [count, lines] = sightings_.at(note);
  return absl::StrCat(count, count == 1 ? " row " : " rows ", Explain(note),
                      count == 1 ? " (line " : " (lines ", absl::StrJoin(lines, ", "),
                      count > std::ssize(lines) ? ", ...)" : ")");
}

}  // namespace traind
