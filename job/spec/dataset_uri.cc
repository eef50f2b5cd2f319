#include "job/spec/dataset_uri.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/status_macros.h"

namespace traind {
namespace {

constexpr std::string_view kDataFileEndings[] = {
    ".jsonl", ".json", ".ndjson",  ".csv", ".tsv",  ".tab", ".txt",  ".text", ".md",
    ".gz",    ".gzip", ".parquet", ".zst", ".zstd", ".zip", ".xlsx", ".arrow"};

bool IsInHubName(char c) { return absl::ascii_isalnum(c) || absl::StrContains("._-", c); }

bool IsDatasetId(std::string_view id) {
  const std::vector<std::string_view> names = absl::StrSplit(id, '/');
  return names.size() == 2 && std::ranges::all_of(names, [](std::string_view name) {
           return !name.empty() && name.size() <= 96 && name.front() != '.' &&
                  !absl::StrContains(name, "--") && std::ranges::all_of(name, IsInHubName);
         });
}

// Takes the first `size` bytes off `text`, or all if it has fewer.
std::string_view TakeStart(std::string_view& text, size_t size) {
  const std::string_view start = text.substr(0, size);
  text.remove_prefix(start.size());
  return start;
}

// A slash ends it, except in the hub's own refs/pr/N and refs/convert/NAME.
std::string TakeRevision(std::string_view& text) {
  size_t own = 0;
  for (const std::string_view start : {"refs/pr/", "refs/convert/"}) {
    if (text.starts_with(start)) own = start.size();
  }
  std::string_view escaped = TakeStart(text, text.find_first_of("/:", own));
  std::string revision;
  while (!escaped.empty()) {
    int byte = 0;
    const bool is_escape = escaped.size() >= 3 && escaped[0] == '%' &&
                           absl::ascii_isxdigit(escaped[1]) && absl::ascii_isxdigit(escaped[2]) &&
                           absl::SimpleHexAtoi(escaped.substr(1, 2), &byte);
    revision += is_escape ? static_cast<char>(byte) : escaped[0];
    escaped.remove_prefix(is_escape ? 3 : 1);
  }
  return revision;
}

// `text` starts at its bracket.
absl::StatusOr<RowSlice> ParseSlice(std::string_view text) {
  const absl::Status malformed =
      BadInput("must have a slice such as [:1000], [500:600], [-100:] or [:10%]");
  text.remove_prefix(1);
  if (!absl::ConsumeSuffix(&text, "]") || std::ranges::count(text, ':') != 1) return malformed;
  const std::pair<std::string_view, std::string_view> ends = absl::StrSplit(text, ':');
  RowSlice slice{.in_percent = absl::StrContains(text, '%')};
  for (const auto& [written, end] :
       {std::pair(ends.first, &slice.from), {ends.second, &slice.to}}) {
    if (written.empty()) continue;
    int64_t value = 0;
    if (!absl::SimpleAtoi(absl::StrReplaceAll(absl::StripSuffix(written, "%"), {{"_", ""}}),
                          &value)) {
      return malformed;
    }
    if (slice.in_percent && (value < -100 || value > 100)) {
      return BadInput("has a slice in percent, so both of its ends must be from -100% to 100%");
    }
    *end = value;
  }
  return slice;
}

absl::Status ParseSplit(std::string_view text, DatasetUri& uri) {
  if (const size_t colon = text.find(':'); colon < text.find('[')) {
    uri.config = text.substr(0, colon);
    text.remove_prefix(colon + 1);
  }
  if (absl::StrContains(text, '+')) {
    return BadInput("cannot join splits with +; write a list, with an entry for each");
  }
  uri.split = TakeStart(text, text.find('['));
  if (absl::StrContains(uri.split, ':')) {
    return BadInput("must name a split as OWNER/NAME:SPLIT or OWNER/NAME:CONFIG:SPLIT");
  }
  if (text.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(uri.slice, ParseSlice(text));
  return absl::OkStatus();
}

absl::Status CheckPattern(std::string_view pattern) {
  for (const std::string_view part : absl::StrSplit(absl::StripSuffix(pattern, "/"), '/')) {
    if (part.empty() || part == "." || part == "..") {
      return BadInput("must have a pattern with no empty, \".\" or \"..\" part");
    }
    if (part != "**" && absl::StrContains(part, "**")) {
      return BadInput("can have ** only as a whole part of its pattern, as in **/*.jsonl");
    }
  }
  return absl::OkStatus();
}

}  // namespace

int64_t RowSlice::RowsToCount() const {
  return !in_percent && from.value_or(0) >= 0 && to.value_or(-1) >= 0 ? *to : INT64_MAX;
}

std::pair<int64_t, int64_t> RowSlice::Within(int64_t rows) const {
  const auto place = [&](int64_t end) {
    // Halves go to the even row, as in Python.
    if (in_percent) end = std::llrint(static_cast<double>(end * rows) / 100);
    return std::clamp<int64_t>(end < 0 ? rows + end : end, 0, rows);
  };
  const int64_t first = place(from.value_or(0));
  return {first, std::max(first, to ? place(*to) : rows)};
}

// No message quotes the text, which may hold a token.
absl::StatusOr<DatasetUri> DatasetUri::Parse(std::string_view text) {
  const bool has_scheme = absl::ConsumePrefix(&text, kDatasetScheme);
  DatasetUri uri;
  uri.id = TakeStart(text, text.find_first_of("/@:", text.find('/') + 1));
  if (!has_scheme || !IsDatasetId(uri.id)) {
    return BadInput("must have the form hf://datasets/OWNER/NAME/PATTERN or ",
                    "hf://datasets/OWNER/NAME:SPLIT, with names of letters, digits and . _ -");
  }
  if (absl::ConsumePrefix(&text, "@")) {
    uri.revision = TakeRevision(text);
    if (uri.revision.empty() || !std::ranges::all_of(uri.revision, absl::ascii_isgraph)) {
      return BadInput("must have a branch, a tag or a commit after its @");
    }
  }
  if (absl::ConsumePrefix(&text, ":")) {
    RETURN_IF_ERROR(ParseSplit(text, uri));
  } else if (text.size() > 1) {
    uri.pattern = text.substr(1);
    RETURN_IF_ERROR(CheckPattern(uri.pattern));
  }
  return uri;
}

std::string DatasetUri::text() const {
  std::string text = kDatasetScheme + id;
  if (!revision.empty()) {
    absl::StrAppend(&text, "@",
                    absl::StrReplaceAll(revision, {{"%", "%25"}, {"/", "%2F"}, {":", "%3A"}}));
  }
  if (!pattern.empty()) return absl::StrCat(text, "/", pattern);
  if (!config.empty()) absl::StrAppend(&text, ":", config);
  if (!config.empty() || !split.empty() || slice) absl::StrAppend(&text, ":", split);
  if (!slice) return text;
  const auto written = [&](std::optional<int64_t> end) {
    return end ? absl::StrCat(*end, slice->in_percent ? "%" : "") : "";
  };
  return absl::StrCat(text, "[", written(slice->from), ":", written(slice->to), "]");
}

bool LooksLikeDatasetId(std::string_view text) {
  const std::string_view id = text.substr(0, text.find_first_of("@:"));
  return IsDatasetId(id) && std::ranges::none_of(kDataFileEndings, [&](std::string_view ending) {
           return absl::EndsWithIgnoreCase(id, ending) || absl::EndsWithIgnoreCase(text, ending);
         });
}

}  // namespace traind
