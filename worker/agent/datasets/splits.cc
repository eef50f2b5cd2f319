#include "worker/agent/datasets/splits.h"

#include <re2/re2.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "absl/strings/substitute.h"
#include "common/status_macros.h"
#include "model/json.h"
#include "worker/agent/datasets/file_patterns.h"

namespace traind::agent {
namespace {

using Names = std::vector<std::string>;

// The conventions of `datasets`, from its data_files.py.
constexpr char kShardPattern[] =
    "data/$0-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]*.*";
constexpr std::pair<const char*, const char*> kSplitKeywords[] = {
    {"train", "train training"},
    {"validation", "validation valid dev val"},
    {"test", "test testing eval evaluation"}};
// $0 is a keyword, and $1 what may stand beside it.
constexpr char kBesideKeyword[] = "[-._ 0-9]";
constexpr char kFolderPatterns[] = "**/$0/** **/$0$1*/** **/*$1$0/** **/*$1$0$1*/**";
constexpr char kFilePatterns[] = "**/$0$1* **/*$1$0$1*";

// The formats that `datasets` knows by their extensions.
struct DataFormat {
  std::string_view extensions;
  bool is_readable;
};
constexpr DataFormat kDataFormats[] = {
    {"parquet geoparquet gpq", true},
    {"jsonl json ndjson", true},
    {"csv", true},
    {"tsv", true},
    {"txt", true},
    {"arrow lance vortex tar zip xml h5 hdf5 conll conllu pdf", false},
    {"png jpg jpeg gif bmp webp tif tiff wav mp3 flac ogg opus mp4 mkv avi mov", false}};
// Between equally common extensions, a later one here wins.
constexpr std::string_view kPreferredExtensions[] = {"csv", "json", "jsonl", "arrow", "parquet"};

const DataFormat* FormatOfExtension(std::string_view extension) {
  for (const DataFormat& format : kDataFormats) {
    for (const std::string_view known : absl::StrSplit(format.extensions, ' ')) {
      if (known == extension) return &format;
    }
  }
  return nullptr;
}

// The first one that is known, as `jsonl` is in rows.2.jsonl.gz. Empty if none is.
std::string DataExtensionOf(std::string_view file) {
  const Names parts = absl::StrSplit(absl::AsciiStrToLower(file.substr(file.rfind('/') + 1)), '.');
  const auto known = std::find_if(parts.begin() + 1, parts.end(), FormatOfExtension);
  return known == parts.end() ? "" : *known;
}

// A repository's other files, such as a requirements.txt beside its rows, are no data.
void KeepCommonestFormat(Names& files) {
  std::map<std::string, int> counts;
  for (const std::string& file : files) ++counts[DataExtensionOf(file)];
  if (counts.empty()) return;
  const auto commonest = std::ranges::max_element(counts, {}, [](const auto& entry) {
    const auto* preferred = std::ranges::find(kPreferredExtensions, entry.first);
    return std::tuple(entry.second, preferred != std::end(kPreferredExtensions), preferred,
                      entry.first);
  });
  const DataFormat* format = FormatOfExtension(commonest->first);
  std::erase_if(files, [&](const std::string& file) {
    // An archive may hold rows of any format, so it is refused later rather than left out.
    const std::string extension = DataExtensionOf(file);
    return extension != "zip" && FormatOfExtension(extension) != format;
  });
}

absl::StatusOr<Names> MatchAll(std::span<const std::string> files, const std::string& folder,
                               const Names& patterns) {
  Names all;
  for (const std::string& pattern : patterns) {
    ASSIGN_OR_RETURN(const Names matches, MatchFiles(files, folder + pattern));
    if (matches.empty() && !HasWildcards(pattern)) {
      return BadInput("its README.md names the file ", Quote(folder + pattern), ", which it lacks");
    }
    all.insert(all.end(), matches.begin(), matches.end());
    // Only patterns that repeat one another can give so many.
    if (all.size() > 16 * files.size()) return BadInput("its README.md repeats too many files");
  }
  return all;
}

absl::StatusOr<std::vector<SplitPatterns>> SplitsOfShards(std::span<const std::string> files,
                                                          const std::string& folder) {
  ASSIGN_OR_RETURN(const Names shards,
                   MatchFiles(files, folder + absl::Substitute(kShardPattern, "*")));
  const RE2 shard(R"(([^/]+)-\d{5}-of-\d{5}[^/]*$)");
  std::set<std::string> names;
  for (const std::string& file : shards) {
    if (std::string name; RE2::PartialMatch(file, shard, &name)) names.insert(name);
  }
  std::vector<SplitPatterns> splits;
  for (const std::string& name : names) {
    splits.push_back({name, {absl::Substitute(kShardPattern, name)}});
  }
  return splits;
}

absl::StatusOr<std::vector<SplitPatterns>> SplitsByKeyword(std::span<const std::string> files,
                                                           const std::string& folder,
                                                           std::string_view forms) {
  std::vector<SplitPatterns> splits;
  for (const auto& [name, keywords] : kSplitKeywords) {
    SplitPatterns split{name};
    for (const std::string_view keyword : absl::StrSplit(keywords, ' ')) {
      for (const std::string_view form : absl::StrSplit(forms, ' ')) {
        split.patterns.push_back(absl::Substitute(form, keyword, kBesideKeyword));
      }
    }
    ASSIGN_OR_RETURN(const Names matches, MatchAll(files, folder, split.patterns));
    if (!matches.empty()) splits.push_back(std::move(split));
  }
  return splits;
}

absl::StatusOr<std::vector<SplitPatterns>> SplitsByConvention(std::span<const std::string> files,
                                                              const std::string& folder) {
  ASSIGN_OR_RETURN(std::vector<SplitPatterns> splits, SplitsOfShards(files, folder));
  for (const char* forms : {kFolderPatterns, kFilePatterns}) {
    if (!splits.empty()) break;
    ASSIGN_OR_RETURN(splits, SplitsByKeyword(files, folder, forms));
  }
  if (splits.empty()) splits.push_back({"train", {"**"}});
  return splits;
}

template <typename Named>
std::string ListNamesOf(std::span<const Named> all) {
  Names names;
  for (const Named& each : all) names.push_back(each.name);
  return ListNames(names);
}

absl::StatusOr<const DatasetConfig*> ChooseConfig(const DatasetUri& uri,
                                                  std::span<const DatasetConfig> configs) {
  std::vector<const DatasetConfig*> chosen;
  for (const DatasetConfig& config : configs) {
    const bool is_default = configs.size() == 1 || config.is_default || config.name == "default";
    if (uri.config.empty() ? is_default : config.name == uri.config) chosen.push_back(&config);
  }
  // Of two with one name, `datasets` keeps the later.
  if (!chosen.empty() && chosen.front()->name == chosen.back()->name) return chosen.back();
  if (!uri.config.empty()) {
    return BadInput("it has no config ", Quote(uri.config),
                    "; its configs are: ", ListNamesOf(configs));
  }
  return BadInput("it has several configs, so name one, as in ", uri.id,
                  ":CONFIG:SPLIT; its configs are: ", ListNamesOf(configs));
}

absl::StatusOr<const SplitPatterns*> ChooseSplit(const DatasetUri& uri, bool for_evaluation,
                                                 std::span<const SplitPatterns> splits) {
  const Names wanted = !uri.split.empty() ? Names{uri.split}
                       : for_evaluation   ? Names{"validation", "test"}
                                          : Names{"train"};
  std::vector<const SplitPatterns*> chosen;
  for (const SplitPatterns& split : splits) {
    if (std::ranges::count(wanted, split.name) > 0) chosen.push_back(&split);
  }
  if (chosen.size() == 1) return chosen.front();
  const std::string fault = uri.split.empty() || !chosen.empty()
                                ? absl::StrCat("name one split, as in ", uri.id,
                                               uri.config.empty() ? "" : ":", uri.config, ":SPLIT")
                                : "it has no split " + Quote(uri.split);
  return BadInput(fault, "; its splits are: ", ListNamesOf(splits));
}

// The hub keeps such a copy of most public datasets.
std::string AdviseOnConversion(const DatasetUri& uri) {
  return absl::StrCat("name data files as ", kDatasetScheme, uri.id,
                      "/PATTERN, or the hub's Parquet copy, if it has one, as ", kDatasetScheme,
                      uri.id, "@refs/convert/parquet/CONFIG/SPLIT/*.parquet");
}

absl::StatusOr<Names> FilesOfSplit(const DatasetUri& uri, const DatasetConfig& config,
                                   const SplitPatterns& split, std::span<const std::string> files) {
  ASSIGN_OR_RETURN(Names found, MatchAll(files, config.folder, split.patterns));
  std::erase_if(found, [](const std::string& file) { return DataExtensionOf(file).empty(); });
  if (config.splits.empty()) KeepCommonestFormat(found);
  if (found.empty()) {
    return BadInput("its split ", Quote(split.name), " has no data file; name some as ",
                    kDatasetScheme, uri.id, "/PATTERN; its files are: ", ListNames(files));
  }
  for (const std::string& file : found) {
    if (FormatOfExtension(DataExtensionOf(file))->is_readable) continue;
    return BadInput("its split ", Quote(split.name), " has ", Quote(file),
                    ", which is not JSON, CSV, Parquet or text; ", AdviseOnConversion(uri));
  }
  return found;
}

}  // namespace

absl::StatusOr<Split> FindSplit(const DatasetUri& uri, bool for_evaluation,
                                std::span<const DatasetConfig> configs,
                                std::span<const std::string> files) {
  const std::string script = uri.id.substr(uri.id.find('/') + 1) + ".py";
  if (std::ranges::binary_search(files, script)) {
    return BadInput("it is a loading script, ", script, ", and traind runs none; ",
                    AdviseOnConversion(uri));
  }
  const DatasetConfig only;
  if (configs.empty()) configs = {&only, 1};
  ASSIGN_OR_RETURN(const DatasetConfig* config, ChooseConfig(uri, configs));
  std::vector<SplitPatterns> splits = config->splits;
  if (splits.empty()) {
    ASSIGN_OR_RETURN(splits, SplitsByConvention(files, config->folder));
  }
  const bool several = configs.size() > 1;
  const absl::StatusOr<const SplitPatterns*> split = ChooseSplit(uri, for_evaluation, splits);
  if (!split.ok() && several && uri.config.empty()) {
    return BadInput(split.status().message(), "; for another config write ", uri.id,
                    ":CONFIG:SPLIT, with one of: ", ListNamesOf(configs));
  }
  RETURN_IF_ERROR(split.status());
  ASSIGN_OR_RETURN(Names found, FilesOfSplit(uri, *config, **split, files));
  return Split{several ? config->name : "", (*split)->name, std::move(found),
               config->other_options};
}

}  // namespace traind::agent
