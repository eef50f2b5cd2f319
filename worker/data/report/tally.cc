#include "worker/data/report/tally.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "common/printable.h"
#include "common/status_macros.h"
#include "worker/data/pairs.h"
#include "worker/data/report/setting_fault.h"

namespace traind {
namespace {

constexpr size_t kPlacesNamed = 10;
constexpr int64_t kMaxOverlongPercent = 5;

std::string CountRows(int64_t count) { return absl::StrCat(count, count == 1 ? " row" : " rows"); }

// KTO takes a pair as a good answer and a bad one.
void Unpair(std::vector<EncodedRow>& rows) {
  Example& pair = rows.front().example;
  Example bad{.ids = std::exchange(pair.rejected_ids, {}),
              .labels = std::exchange(pair.rejected_labels, {}),
              .desirable = false};
  const uint64_t fingerprint = rows.front().fingerprint;
  rows.push_back({.example = std::move(bad), .fingerprint = fingerprint});
}

}  // namespace

absl::Status Tally::Admit(const Place& place, absl::StatusOr<std::vector<EncodedRow>>& row) {
  ++given_rows_;
  if (IsSettingFault(row.status())) {
    BadRows first;
    first.Add(place, row.status().message());
    return first.Refuse("");
  }
  if (!row.ok()) {
    const absl::Status problem = std::exchange(row, std::vector<EncodedRow>()).status();
    return absl::IsInvalidArgument(problem) ? AddBadRow(place, problem.message()) : problem;
  }
  fields_.Add(place, row->front().use);
  if (row->front().use.has_blank_text) {
    row->clear();
    ++blank_rows_;
    return absl::OkStatus();
  }
  int64_t length = 0;
  for (const EncodedRow& piece : *row) length = std::max(length, LengthOf(piece.example));
  if (length <= ExactLengthLimit(options_.max_length) &&
      IsTiedWithin(row->front().example, length)) {
    row->clear();
    Record(Note::kTied, place);
    return absl::OkStatus();
  }
  longest_seen_ = std::max(longest_seen_, length);
  if (length > options_.max_length && options_.overlong == Overlong::kFail) {
    row->clear();
    return SetAsideOverlong(place, length);
  }
  if (const std::string_view why = WhyNothingIsTrained(*row); !why.empty()) {
    row->clear();
    return AddBadRow(place, why);
  }
  NoteUnreadPreferences(place, row->front().use);
  std::vector<EncodedRow> kept;
  for (EncodedRow& piece : *row) {
    if (Keeps(place, piece)) kept.push_back(std::move(piece));
  }
  if (options_.row_kind == RowKind::kLabelled && !kept.empty() && kept.front().example.is_pair()) {
    Unpair(kept);
  }
  if (row->size() > 1 || kept.size() > 1) report_.set_split_rows(report_.split_rows() + 1);
  row = std::move(kept);
  return absl::OkStatus();
}

void Tally::NoteUnreadPreferences(const Place& place, const FieldUse& use) {
  if (use.has_pair) Record(Note::kUnreadPair, place);
  if (use.label == FieldUse::Label::kBad) Record(Note::kUnreadBadLabel, place);
  labels_are_classes_ |= use.label == FieldUse::Label::kOther;
}

absl::Status Tally::AddBadRow(const Place& place, std::string_view problem) {
  bad_rows_.Add(place, problem);
  if (options_.skip_bad_rows || bad_rows_.count() < BadRows::kListed) return absl::OkStatus();
  return RefuseBadRows(absl::StrCat("those are the first ", BadRows::kListed, " bad rows"));
}

// Skipping cures neither a setting that is wrong for every row, nor a template or an encoding.
absl::Status Tally::RefuseBadRows(std::string_view count) const {
  const bool any_is_sound = kept_rows_ + report_.dropped_rows() > 0;
  if (bad_rows_.count() == 1) return bad_rows_.Refuse("");
  if (!any_is_sound && bad_rows_.AllName("data.fields")) {
    return bad_rows_.RefuseFirst("the rows after it cannot be read either");
  }
  if (!any_is_sound || bad_rows_.AllName("data.template") || bad_rows_.AllName("as UTF-8"))
    return bad_rows_.Refuse(count);
  return bad_rows_.Refuse(absl::StrCat(count, "; mend them, or set data.on_error to skip"));
}

// The reading goes on, so that the error can give the length that every row fits.
absl::Status Tally::SetAsideOverlong(const Place& place, int64_t length) {
  const std::string problem =
      absl::StrCat("it has ", LengthText(length), ", more than ", LimitText(), "; ",
                   options_.max_length_is_context ? "shorten it" : "raise that",
                   ", or set data.overlong to drop or truncate");
  if (options_.skip_bad_rows) return AddBadRow(place, problem);
  if (first_overlong_.count() == 0) first_overlong_.Add(place, problem);
  Record(Note::kOverlong, place);
  return absl::OkStatus();
}

// Empty for a sound row. A packed row may have a sequence with no label, such as its padding.
std::string_view Tally::WhyNothingIsTrained(const std::vector<EncodedRow>& pieces) const {
  bool trains = false;
  for (const EncodedRow& piece : pieces) {
    const bool is_overlong = LengthOf(piece.example) > options_.max_length;
    if (TrainsWithin(piece.example, options_.max_length) ||
        (is_overlong && options_.overlong == Overlong::kDrop)) {
      trains = true;
    } else if (is_overlong) {
      return "truncation leaves it no token to train; raise data.max_length, or leave such rows "
             "out with data.on_error: skip";
    }
  }
  if (trains) return "";
  if (!pieces.front().is_text) {
    return "it has no token to train: past the first id, each is masked or has the label -100; "
           "mend or remove the row";
  }
  return "it has no token to train: it has no answer that is not masked; mend or remove the row";
}

bool Tally::Keeps(const Place& place, EncodedRow& row) {
  if (std::ranges::count(readings_, row.reading) == 0) readings_.push_back(row.reading);
  const int64_t length = std::min(LengthOf(row.example), options_.max_length);
  if (length < LengthOf(row.example)) {
    if (options_.overlong == Overlong::kDrop) {
      Record(Note::kOverlong, place);
      report_.set_dropped_rows(report_.dropped_rows() + 1);
      return false;
    }
    if (IsTiedWithin(row.example, length)) {
      Record(Note::kTiedByTruncation, place);
      return false;
    }
    row.notes.insert(Note::kTruncated);
  }
  if (!TrainsWithin(row.example, options_.max_length)) return false;
  if (length > model_.max_positions) row.notes.insert(Note::kPastModelContext);
  for (const Note note : row.notes) Record(note, place);
  ++kept_rows_;
  if (row.is_text) report_.set_has_text(true);
  return true;
}

void Tally::Record(Note note, const Place& place) {
  Occurrences& occurrences = occurrences_[note];
  ++occurrences.count;
  if (occurrences.first_places.size() < kPlacesNamed) occurrences.first_places.push_back(place);
}

int64_t Tally::CountOf(Note note) const {
  const auto found = occurrences_.find(note);
  return found == occurrences_.end() ? 0 : found->second.count;
}

absl::Status Tally::GiveUp(const absl::Status& cause) const {
  return options_.skip_bad_rows ? cause : bad_rows_.Refuse(cause.message());
}

absl::Status Tally::CheckLosses() const {
  const int64_t bad = bad_rows_.count();
  const int64_t seen = kept_rows_ + report_.dropped_rows();
  if (bad > 0 && !options_.skip_bad_rows) {
    return RefuseBadRows(absl::StrCat(bad, " rows are bad"));
  }
  if (first_overlong_.count() > 0) {
    if (occurrences_.at(Note::kOverlong).count == 1) return first_overlong_.Refuse("");
    return first_overlong_.Refuse(
        absl::StrCat(Summarize(Note::kOverlong), "; the longest has ", LengthText(longest_seen_)));
  }
  if (bad > 0 && seen == 0) {
    const std::string none = absl::StrCat(name_, ": no row is left: ", CountRows(bad), " skipped");
    return bad_rows_.AllName("data.fields") ? bad_rows_.RefuseFirst(none) : bad_rows_.Refuse(none);
  }
  if (blank_rows_ * 2 > given_rows_) {
    return BadInput(name_, ": the text is blank in ", blank_rows_, " of its ",
                    CountRows(given_rows_),
                    "; name the column that has the text in data.fields, or remove those rows");
  }
  if (CountTies() * 2 > given_rows_) {
    const bool by_truncation = CountOf(Note::kTiedByTruncation) > CountOf(Note::kTied);
    return BadInput(name_, ": ", Summarize(by_truncation ? Note::kTiedByTruncation : Note::kTied),
                    ". Over half of its pairs have nothing to tell their answers apart; ",
                    by_truncation
                        ? "raise data.max_length"
                        : "name two different columns in data.fields, or remove those rows");
  }
  if (seen == 0) return BadInput(name_, " has no rows");
  if (CountOf(Note::kOverlong) * 100 > seen * kMaxOverlongPercent) {
    return BadInput(name_, ": ", Summarize(Note::kOverlong), ". That is more than ",
                    kMaxOverlongPercent, "% of its ", seen, " rows, and the longest has ",
                    LengthText(longest_seen_),
                    "; raise data.max_length, or set data.overlong to truncate");
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::DataReport> Tally::Finish(std::vector<std::string>& warnings) const {
  RETURN_IF_ERROR(CheckLosses());
  v1::DataReport report = report_;
  report.set_reading(absl::StrCat(options_.row_kind == RowKind::kPair       ? "pairs: "
                                  : options_.row_kind == RowKind::kLabelled ? "labelled answers: "
                                                                            : "",
                                  Printable(absl::StrJoin(readings_, "; "))));
  if (options_.row_kind == RowKind::kPair || CountTies() > 0) report.set_tied_pairs(CountTies());
  bad_rows_.ListIn(report);
  if (report.skipped_rows() > 0) {
    const v1::BadRow& first = report.bad_rows(0);
    warnings.push_back(absl::StrCat(name_, ": ", CountRows(report.skipped_rows()),
                                    " skipped, as data.on_error allows; the first is ",
                                    first.place(), ": ", first.problem()));
  }
  report.set_dropped_rows(report.dropped_rows() + blank_rows_);
  if (blank_rows_ > 0) {
    warnings.push_back(absl::StrCat(name_, ": ", CountRows(blank_rows_), " dropped, as blank"));
  }
  for (const auto& [note, occurrences] : occurrences_) {
    if (note == Note::kUnreadBadLabel && labels_are_classes_) continue;
    warnings.push_back(absl::StrCat(name_, ": ", Summarize(note)));
  }
  return report;
}

std::string Tally::LengthText(int64_t length) const {
  const int64_t limit = ExactLengthLimit(options_.max_length);
  return absl::StrCat(length > limit ? "over " : "", std::min(length, limit), " tokens");
}

std::string Tally::LimitText() const {
  return absl::StrCat(options_.max_length_is_context ? "the model's context" : "data.max_length",
                      " (", options_.max_length, ")");
}

std::string Tally::Explain(Note note) const {
  const std::string limit = LimitText();
  switch (note) {
    case Note::kOverlong:
      return (options_.overlong == Overlong::kDrop ? "dropped, as longer than " : "longer than ") +
             limit;
    case Note::kTruncated:
      return "truncated to " + limit;
    case Note::kEmptyAnswer:
      return "with an empty answer, which teaches the model to say nothing";
    case Note::kContextDiffers:
      return "trained as the chat template prints them, without the think block or the white space "
             "that its generation prompt ends with";
    case Note::kThinkingTurnedOn:
      return "with reasoning, trained with thinking turned on, though the chat template has it "
             "off; "
             "set data.template_args to {enable_thinking: true} for a model that thinks by default";
    case Note::kThinkBlockMoved:
      return "with a <think> block, trained as reasoning in the chat template's own markers";
    case Note::kCallsInTurn:
      return "with several calls in one answer, trained one call after each result, since the chat "
             "template takes one at a time";
    case Note::kSystemPromptDropped:
      return "whose system prompt the chat template leaves out after a tool's result, as it will "
             "at "
             "inference; move it into the user's message to keep it there";
    case Note::kNoEndToken:
      return "of plain text with no token to end them, since the model has no eos_token";
    case Note::kNullsDropped:
      return "where a null among a call's arguments or in an answer is read as an absent key, "
             "since Parquet stores both alike; store such objects as JSON strings to keep nulls";
    case Note::kTied:
      return "left out, with the same answer as chosen and as rejected";
    case Note::kTiedByTruncation:
      return "left out, with answers that are the same once truncated to " + limit;
    case Note::kUnreadPair:
      return "with a chosen and a rejected answer that are not read; set train.objective to dpo to "
             "learn from those, or name the answer to learn in data.fields";
    case Note::kUnreadBadLabel:
      return "whose label may mark a bad answer, trained like any other; set train.objective to "
             "kto if it does, or else add {label: none} to data.fields";
    case Note::kPastModelContext:
      break;
  }
  return absl::StrCat("longer than the ", model_.max_positions,
                      " positions the model was made for");
}

// Such as "2 rows dropped, as ... (lines 4, 9)", or "(a.csv:4, b.csv:9)" for several files.
std::string Tally::Summarize(Note note) const {
  const auto& [count, places] = occurrences_.at(note);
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
