#include "worker/data/report/bad_rows.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "common/printable.h"
#include "worker/model/utf8.h"

namespace traind {
namespace {

// A call's error keeps 1,700 bytes of its message.
constexpr size_t kListBytes = 1650;
constexpr size_t kLongestProblem = 1000;
// Where the list must be shortened, the first problem keeps enough to show its cure.
constexpr size_t kShortestFirstProblem = 400;
constexpr size_t kClipStep = 10;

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
  size_t clip = kLongestProblem;
  std::string text = Describe(ending, clip);
  while (text.size() > kListBytes && clip > kClipStep) text = Describe(ending, clip -= kClipStep);
  return absl::InvalidArgumentError(text);
}

// A list that has to be clipped also names each file only once.
std::string BadRows::Describe(std::string_view ending, size_t clip) const {
  std::vector<std::string> lines;
  for (size_t i = 0; i < entries_.size(); ++i) {
    const auto& [place, problem] = entries_[i];
    const bool named =
        i == 0 || clip == kLongestProblem || place.file != entries_[i - 1].place.file;
    const bool repeats = i > 0 && problem == entries_[i - 1].problem;
    const size_t room = i == 0 ? std::max(clip, kShortestFirstProblem) : clip;
    lines.push_back(absl::StrCat(named ? absl::StrCat(place.file, ": ") : "", place.unit, " ",
                                 place.number, ": ", repeats ? "the same" : Clip(problem, room)));
  }
  if (!ending.empty()) lines.emplace_back(ending);
  return absl::StrJoin(lines, "\n");
}

}  // namespace traind
