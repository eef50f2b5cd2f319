#include "worker/agent/datasets/dataset_card.h"

#include <re2/re2.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/bytes.h"
#include "common/printable.h"
#include "common/status_macros.h"

namespace traind::agent {
namespace {

constexpr int64_t kMaxCardBytes = kMiB;
constexpr size_t kMaxSplitPatterns = 1000;
// These change no row here: a table's delimiter is found from its header.
constexpr std::string_view kIdleOptions[] = {"description", "version", "features", "sep",
                                             "delimiter"};

// Throws YAML::Exception for the first fault.
class CardReader {
 public:
  std::vector<DatasetConfig> Read(const YAML::Node& card) {
    if (!card.IsMap()) return {};
    const YAML::Node list = card["configs"];
    if (!list || list.IsNull()) return {};
    Require(list.IsSequence(), list, "configs must be a list");
    std::vector<DatasetConfig> configs;
    for (const YAML::Node& entry : list) configs.push_back(ReadConfig(entry));
    return configs;
  }

 private:
  static void Require(bool holds, const YAML::Node& node, const std::string& rule) {
    if (!holds) throw YAML::Exception(node.Mark(), rule);
  }

  // Aliases can make a small card stand for any amount of text.
  std::string Text(const YAML::Node& node) {
    Require(node.IsScalar(), node, "a name or a path must be one value");
    bytes_ += 1 + std::ssize(node.Scalar());
    Require(bytes_ <= kMaxCardBytes, node, "its aliases stand for too much text");
    return node.Scalar();
  }

  std::string PathText(const YAML::Node& node) {
    const std::string path = Text(node);
    Require(!absl::StrContains(path, "://") && !path.starts_with('/'), node,
            "a path must lie in the dataset's own repository");
    return std::string(absl::StripPrefix(path, "./"));
  }

  std::vector<std::string> ReadPatterns(const YAML::Node& node) {
    if (!node.IsSequence()) return {PathText(node)};
    Require(node.size() <= kMaxSplitPatterns, node,
            absl::StrCat("a split may have at most ", kMaxSplitPatterns, " paths"));
    std::vector<std::string> patterns;
    for (const YAML::Node& item : node) patterns.push_back(PathText(item));
    return patterns;
  }

  std::vector<SplitPatterns> ReadDataFiles(const YAML::Node& node) {
    std::vector<SplitPatterns> splits;
    if (node.IsMap()) {
      for (const auto& entry : node) {
        splits.push_back({Text(entry.first), ReadPatterns(entry.second)});
      }
    } else if (node.IsSequence() && node.size() > 0 && node[0].IsMap()) {
      for (const YAML::Node& entry : node) {
        Require(entry.IsMap() && entry.size() == 2 && entry["split"] && entry["path"], entry,
                "each entry of data_files must have a split and a path");
        splits.push_back({Text(entry["split"]), ReadPatterns(entry["path"])});
      }
    } else {
      splits.push_back({"train", ReadPatterns(node)});
    }
    return splits;
  }

  DatasetConfig ReadConfig(const YAML::Node& node) {
    Require(node.IsMap() && node["config_name"], node, "each config must have a config_name");
    DatasetConfig config;
    for (const auto& entry : node) {
      const std::string key = Text(entry.first);
      Require(key != "<<", entry.first, "a merge key is not supported");
      if (entry.second.IsNull()) continue;
      if (key == "config_name") {
        config.name = Text(entry.second);
      } else if (key == "default") {
        config.is_default = entry.second.as<bool>(false);
      } else if (key == "data_dir") {
        const std::string folder(absl::StripSuffix(PathText(entry.second), "/"));
        config.folder = folder.empty() || folder == "." ? "" : folder + "/";
      } else if (key == "data_files") {
        config.splits = ReadDataFiles(entry.second);
      } else if (std::ranges::count(kIdleOptions, key) == 0) {
        config.other_options.push_back(key);
      }
    }
    return config;
  }

  int64_t bytes_ = 0;
};

}  // namespace

std::string_view FrontMatterOf(std::string_view readme) {
  // It matches bytes, so that text in another encoding cannot hide the YAML. The first break is
  // kept, so that the lines have the README's numbers.
  static const RE2* const kBlock = new RE2(
      R"((?s)^(?:\xef\xbb\xbf)?\s*---[ \t]*([\r\n].*?)[\r\n]---[ \t]*(?:[\r\n]|$))", RE2::Latin1);
  std::string_view yaml;
  return RE2::PartialMatch(readme, *kBlock, &yaml) ? yaml : "";
}

absl::StatusOr<std::vector<DatasetConfig>> ParseDatasetConfigs(std::string_view yaml) {
  if (std::ssize(yaml) > kMaxCardBytes) {
    return BadInput("its YAML is larger than the limit of ", FormatBytes(kMaxCardBytes));
  }
  try {
    // yaml-cpp does not take a lone CR for a line's end.
    return CardReader().Read(YAML::Load(absl::StrReplaceAll(yaml, {{"\r\n", "\n"}, {"\r", "\n"}})));
  } catch (const YAML::Exception& error) {
    return BadInput("line ", std::max(error.mark.line, 0) + 1, ": ", Printable(error.msg));
  }
}

}  // namespace traind::agent
