#include "worker/data/report/tally.h"

#include <algorithm>
#include <span>

#include "absl/strings/str_join.h"
#include "common/status_macros.h"

namespace traind {
namespace {

constexpr size_t kPlacesNamed = 10;
constexpr int64_t kMaxOverlongPercent = 5;
constexpr std::string_view kOrSkip = "mend them, or set data.on_error to skip";

std::string CountRows(int64_t count) { return absl::StrCat(count, count == 1 ? " row" : " rows"); }

}  // namespace

absl::Status Tally::Admit(const Place& place, absl::StatusOr<std::vector<EncodedRow>>& row) {
  if (!row.ok()) {
    const absl::Status problem = std::exchange(row, std::vector<EncodedRow>()).status();
    return absl::IsInvalidArgument(problem) ? AddBadRow(place, problem.message()) : problem;
  }
  const int64_t length = std::ssize(row->front().example.ids);
  longest_seen_ = std::max(longest_seen_, length);
  if (length > options_.max_length && options_.overlong == Overlong::kFail) {
    row->clear();
    return AddBadRow(place, absl::StrCat("it has ", LengthText(length), ", and data.max_length is ",
                                         options_.max_length,
                                         "; raise that, or set data.overlong to drop or truncate"));
  }
  report_.split_rows += row->size() > 1;
  std::vector<EncodedRow> kept;
  for (EncodedRow& piece : *row) {
    if (Keeps(place, piece)) kept.push_back(std::move(piece));
  }
  row = std::move(kept);
  return absl::OkStatus();
}

absl::Status Tally::AddBadRow(const Place& place, std::string_view problem) {
  bad_rows_.Add(place, problem);
  if (options_.skip_bad_rows || bad_rows_.count() < BadRows::kListed) return absl::OkStatus();
  return bad_rows_.Refuse(
      absl::StrCat("those are the first ", BadRows::kListed, " bad rows; ", kOrSkip));
}

bool Tally::Keeps(const Place& place, EncodedRow& row) {
  if (std::ranges::count(readings_, row.reading) == 0) readings_.push_back(row.reading);
  std::span<const int32_t> labels = row.example.labels;
  if (std::ssize(labels) > options_.max_length) {
    if (options_.overlong == Overlong::kDrop) return Drop(Note::kOverlong, place);
    labels = labels.first(options_.max_length);
    row.notes.insert(Note::kTruncated);
  }
  const auto is_trained = [](int32_t label) { return label != kUntrained; };
  if (labels.empty() || std::ranges::none_of(labels.subspan(1), is_trained)) {
    return Drop(Note::kNothingToTrain, place);
  }
  if (std::ssize(labels) > model_.max_positions) row.notes.insert(Note::kPastModelContext);
  for (const Note note : row.notes) Record(note, place);
  ++kept_rows_;
  report_.has_text |= row.is_text;
  return true;
}

void Tally::Record(Note note, const Place& place) {
  Sightings& sightings = sightings_[note];
  ++sightings.count;
  if (sightings.first_places.size() < kPlacesNamed) sightings.first_places.push_back(place);
}

bool Tally::Drop(Note why, const Place& place) {
  Record(why, place);
  ++report_.dropped_rows;
  return false;
}

absl::Status Tally::GiveUp(const absl::Status& cause) const {
  return options_.skip_bad_rows ? cause : bad_rows_.Refuse(cause.message());
}

absl::Status Tally::CheckLosses() const {
  const int64_t bad = bad_rows_.count();
  const int64_t seen = kept_rows_ + report_.dropped_rows;
  if (bad > 0 && !options_.skip_bad_rows) {
    return bad_rows_.Refuse(bad == 1 ? "" : absl::StrCat(bad, " rows are bad; ", kOrSkip));
  }
  if (bad > 0 && seen == 0) {
    return bad_rows_.Refuse(absl::StrCat(name_, ": no row is left: ", CountRows(bad), " skipped"));
  }
  if (seen == 0) return BadInput(name_, " has no rows");
  const auto overlong = sightings_.find(Note::kOverlong);
  if (overlong != sightings_.end() && overlong->second.count * 100 > seen * kMaxOverlongPercent) {
    return BadInput(name_, ": ", Summarize(Note::kOverlong), ". That is more than ",
                    kMaxOverlongPercent, "% of its ", seen, " rows, and the longest has ",
                    LengthText(longest_seen_),
                    "; raise data.max_length, or set data.overlong to truncate");
  }
  if (kept_rows_ == 0) {
    return BadInput(name_, ": no row is left: ", Summarize(Note::kNothingToTrain));
  }
  return absl::OkStatus();
}

absl::StatusOr<ReadingReport> Tally::Finish() const {
  RETURN_IF_ERROR(CheckLosses());
  ReadingReport report = report_;
  report.reading = absl::StrJoin(readings_, "; ");
  report.skipped_rows = bad_rows_.count();
  report.bad_rows = bad_rows_.List();
  if (report.skipped_rows > 0) {
    const BadRow& first = report.bad_rows.front();
    report.warnings.push_back(absl::StrCat(name_, ": ", CountRows(report.skipped_rows),
                                           " skipped, as data.on_error allows; the first is ",
                                           first.place, ": ", first.problem));
  }
  for (const auto& [note, sightings] : sightings_) {
    report.warnings.push_back(absl::StrCat(name_, ": ", Summarize(note)));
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
    case Note::kMaskUnused:
      return "with another trainer's mask, which is not read, so that what it hides is trained; "
             "give such an answer \"weight\": 0, or such token ids the label -100";
    case Note::kToolsAbsent:
      return "without the column that data.fields names for tools; check its spelling";
    case Note::kMessagesAsText:
      return "whose prompt is a list of messages within a string, and is trained as that text; "
             "store it as a list, or in a CSV file as JSON";
    case Note::kPastModelContext:
      break;
  }
  return absl::StrCat("longer than the ", model_.max_positions,
                      " positions the model was made for");
}

// Such as "2 rows dropped, as ... (lines 4, 9)", or "(a.csv:4, b.csv:9)" for several files.
std::string Tally::Summarize(Note note) const {
  const auto& [count, places] = sightings_.at(note);
  const bool one_file = places.front().file == name_;
  const auto append = [&](std::string* out, const Place& place) {
    absl::StrAppend(out, one_file ? absl::StrCat(place.number) : place.Brief());
  };
  const std::string unit = absl::StrCat(places.front().unit, count == 1 ? " " : "s ");
  return absl::StrCat(CountRows(count), " ", Explain(note), " (", one_file ? unit : "",
                      absl::StrJoin(places, ", ", append),
                      count > std::ssize(places) ? ", ...)" : ")");
}

}  // namespace traind
