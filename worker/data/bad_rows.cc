#include "worker/data/bad_rows.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "common/printable.h"

namespace traind {
namespace {

// The whole list travels in a call's status, which gRPC holds to 8 KiB.
constexpr size_t kListBytes = 5000;
constexpr size_t kLongestProblem = 1000;
constexpr size_t kShortestProblem = 80;

std::string Clip(std::string text, size_t bytes) {
  if (text.size() <= bytes) return text;
  while ((text[bytes] & 0xc0) == 0x80) --bytes;  // Inside a character.
  return text.substr(0, bytes) + "...";
}

}  // namespace

void BadRows::Add(const Place& place, std::string_view problem) {
  if (++count_ <= kListed) entries_.push_back({place, Clip(Printable(problem), kLongestProblem)});
}

std::vector<BadRow> BadRows::List() const {
  std::vector<BadRow> rows;
  rows.reserve(entries_.size());
  for (const auto& [place, problem] : entries_) rows.push_back({place.Brief(), problem});
  return rows;
}

absl::Status BadRows::Refuse(std::string_view ending) const {
  std::vector<std::string> lines;
  size_t used = 0;
  for (size_t i = 0; i < entries_.size(); ++i) {
    const auto& [place, problem] = entries_[i];
    const bool repeats = i > 0 && problem == entries_[i - 1].problem;
    const size_t reserved = used + (entries_.size() - i) * kShortestProblem;
    const size_t room = kShortestProblem + kListBytes - std::min(reserved, kListBytes);
    lines.push_back(absl::StrCat(place.file, ": ", place.unit, " ", place.number, ": ",
                                 repeats ? "the same" : Clip(problem, room)));
    used += lines.back().size();
  }
  if (!ending.empty()) lines.emplace_back(ending);
  return absl::InvalidArgumentError(absl::StrJoin(lines, "\n"));
}

}  // namespace traind
