#include "worker/agent/datasets/file_patterns.h"

#include <re2/re2.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/printable.h"
#include "common/status_macros.h"
#include "model/json.h"
#include "model/utf8.h"

namespace traind::agent {
namespace {

constexpr char kWildcards[] = "*?[";
constexpr std::string_view kFilesAboutData[] = {"README.md",         "config.json",
                                                "dataset_info.json", "dataset_infos.json",
                                                "dataset_dict.json", "dummy_data.zip"};
constexpr size_t kMaxListBytes = 500;
constexpr size_t kMaxListedNameBytes = 120;

// `members` is what stands between the brackets.
std::string ClassRegex(std::string_view members) {
  std::string regex = absl::ConsumePrefix(&members, "!") ? "[^/" : "[";
  if (absl::ConsumePrefix(&members, "-")) regex += "\\-";
  return absl::StrCat(
      regex,
      absl::StrReplaceAll(members, {{"\\", "\\\\"}, {"[", "\\["}, {"]", "\\]"}, {"^", "\\^"}}),
      "]");
}

// For one name within a path.
std::string NameRegex(std::string_view glob) {
  std::string regex;
  while (!glob.empty()) {
    size_t size = 1;
    // A class's first member may be its closing bracket.
    const size_t close =
        glob[0] == '[' ? glob.find(']', glob.starts_with("[!") ? 3 : 2) : glob.npos;
    if (glob[0] == '*' || glob[0] == '?') {
      regex += glob[0] == '*' ? "[^/]*" : "[^/]";
    } else if (close != glob.npos) {
      regex += ClassRegex(glob.substr(1, close - 1));
      size = close + 1;
    } else {
      regex += RE2::QuoteMeta(glob.substr(0, 1));
    }
    glob.remove_prefix(size);
  }
  return regex;
}

absl::StatusOr<std::string> PathRegex(std::string_view pattern) {
  const std::vector<std::string_view> parts = absl::StrSplit(pattern, '/');
  std::string regex = "(?s)";
  for (const std::string_view& part : parts) {
    const bool last = &part == &parts.back();
    if (part == "**") {
      regex += last ? ".*" : "(?:.+/)?";
    } else if (absl::StrContains(part, "**")) {
      return BadInput("the pattern ", Quote(pattern), " can have ** only as a whole part");
    } else {
      absl::StrAppend(&regex, NameRegex(part), last ? "" : "/");
    }
  }
  return regex;
}

std::string_view LastPart(std::string_view path) { return path.substr(path.rfind('/') + 1); }

// How many of its parts are hidden, and how many of its folders start with two underscores.
std::pair<int, int> CountSpecialParts(std::string_view path) {
  std::pair<int, int> counts;
  for (const std::string_view part : absl::StrSplit(path, '/')) {
    counts.first += part.starts_with('.') && part.find_first_not_of('.') != part.npos;
    counts.second += part.starts_with("__");
  }
  counts.second -= LastPart(path).starts_with("__");
  return counts;
}

}  // namespace

bool HasWildcards(std::string_view pattern) {
  return pattern.find_first_of(kWildcards) != pattern.npos;
}

absl::StatusOr<std::vector<std::string>> MatchFiles(std::span<const std::string> files,
                                                    std::string_view pattern) {
  ASSIGN_OR_RETURN(const std::string text, PathRegex(pattern));
  const RE2 regex(text, RE2::Quiet);
  if (!regex.ok()) return BadInput("the pattern ", Quote(pattern), " has a malformed [class]");
  const std::string_view start = pattern.substr(0, pattern.find_first_of(kWildcards));
  const std::pair<int, int> special = CountSpecialParts(pattern);
  std::vector<std::string> matches;
  for (auto file = std::lower_bound(files.begin(), files.end(), start);
       file != files.end() && file->starts_with(start); ++file) {
    if (!RE2::FullMatch(*file, regex) || CountSpecialParts(*file) != special) continue;
    const std::string_view name = LastPart(*file);
    if (name == LastPart(pattern) || std::ranges::count(kFilesAboutData, name) == 0) {
      matches.push_back(*file);
    }
  }
  return matches;
}

std::string ListNames(std::span<const std::string> names) {
  std::string list;
  for (size_t shown = 0; shown < names.size(); ++shown) {
    if (list.size() > kMaxListBytes) {
      return absl::StrCat(list, " and ", names.size() - shown, " more");
    }
    absl::StrAppend(&list, shown == 0 ? "" : ", ",
                    Clip(Printable(names[shown]), kMaxListedNameBytes));
  }
  return list.empty() ? "none" : list;
}

}  // namespace traind::agent
