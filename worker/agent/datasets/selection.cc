#include "worker/agent/datasets/selection.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "common/printable.h"
#include "common/status_macros.h"
#include "worker/agent/datasets/file_patterns.h"
#include "worker/agent/datasets/splits.h"

namespace traind::agent {

absl::StatusOr<Selection> FileSelector::Select(const DatasetUri& uri, bool for_evaluation) {
  Selection selection{.pinned = uri};
  selection.pinned.revision = dataset_.commit();
  if (!uri.pattern.empty()) {
    ASSIGN_OR_RETURN(selection.files, Match(uri.pattern));
    return selection;
  }
  ASSIGN_OR_RETURN(const auto files, dataset_.List());
  if (!configs_) {
    ASSIGN_OR_RETURN(configs_, ReadConfigs());
  }
  ASSIGN_OR_RETURN(Split split, FindSplit(uri, for_evaluation, *configs_, files));
  selection.files = std::move(split.files);
  selection.pinned.split = split.name;
  // A default config may have any name. One that a URI cannot spell is still that commit's default.
  if (Printable(split.config) == split.config &&
      split.config.find_first_of(":[") == split.config.npos) {
    selection.pinned.config = split.config;
  }
  if (!split.other_options.empty()) {
    selection.warning = absl::StrCat(
        "the README.md of ", uri.id, " sets ", ListNames(split.other_options),
        " for its files, which traind does not apply; check its rows ", "with trainctl preview");
  }
  return selection;
}

// A file whose name only looks like a pattern is that file.
absl::StatusOr<std::vector<std::string>> FileSelector::Match(const std::string& pattern) const {
  if (dataset_.Has(pattern)) return std::vector{pattern};
  ASSIGN_OR_RETURN(const auto files, dataset_.List());
  ASSIGN_OR_RETURN(std::vector<std::string> matches, MatchFiles(files, pattern));
  if (!matches.empty()) return matches;
  const std::string folder = absl::StrCat(absl::StripSuffix(pattern, "/"), "/");
  if (std::ranges::any_of(files, [&](const auto& file) { return file.starts_with(folder); })) {
    return BadInput("it is a folder; for its files, write a pattern such as ", folder, "*.parquet");
  }
  const bool has_slice =
      pattern.ends_with(']') && absl::StrContains(pattern.substr(pattern.rfind('[') + 1), ':');
  return BadInput("it matches no file",
                  has_slice ? ", and only a split takes a slice, as in OWNER/NAME:train[:100]" : "",
                  "; the dataset's files are: ", ListNames(files));
}

absl::StatusOr<std::vector<DatasetConfig>> FileSelector::ReadConfigs() {
  // The first takes the place of the README's YAML.
  for (const std::string name : {".huggingface.yaml", "README.md"}) {
    if (!dataset_.Has(name)) continue;
    ASSIGN_OR_RETURN(const std::string text, dataset_.ReadText(name));
    absl::StatusOr<std::vector<DatasetConfig>> configs =
        ParseDatasetConfigs(name.ends_with(".md") ? FrontMatterOf(text) : std::string_view(text));
    if (!configs.ok()) {
      return BadInput(name, ": ", configs.status().message(), "; name the dataset's files as ",
                      kDatasetScheme, "OWNER/NAME/PATTERN instead");
    }
    if (!configs->empty()) return configs;
  }
  return std::vector<DatasetConfig>();
}

}  // namespace traind::agent
