#include <algorithm>
#include <random>

#include "common/printable.h"
#include "job/spec/dataset_uri.h"
#include "tests/support/mutate.h"
#include "tests/support/testing.h"
#include "worker/agent/datasets/dataset_card.h"
#include "worker/agent/datasets/file_patterns.h"
#include "worker/agent/datasets/splits.h"

namespace traind::agent {
namespace {

constexpr char kCard[] = R"(---
license: mit
configs:
- config_name: en
  default: true
  data_files:
  - {split: train, path: [en/a.jsonl, "en/b-*"]}
  - {split: test, path: ./en/t.jsonl}
- config_name: 2024
  data_dir: fr/
  field: rows
---
# Rows
---
)";

DatasetUri Uri(const std::string& rest) {
  return Must(DatasetUri::Parse("hf://datasets/lab/rows" + rest));
}

TEST(DatasetUriTest, EachPartIsRead) {
  EXPECT_EQ(Uri(""), DatasetUri{.id = "lab/rows"});
  EXPECT_EQ(Uri("/a@b:c.csv"), (DatasetUri{.id = "lab/rows", .pattern = "a@b:c.csv"}));
  EXPECT_EQ(Uri("@refs/convert/parquet/x/*"),
            (DatasetUri{.id = "lab/rows", .revision = "refs/convert/parquet", .pattern = "x/*"}));
  EXPECT_EQ(Uri("@a%2Fb:c++:test[-1_000:]"),
            (DatasetUri{"lab/rows", "a/b", "", "c++", "test", RowSlice{.from = -1000}}));
  EXPECT_EQ(Uri("@refs/pr/7:train[:10%]"),
            (DatasetUri{"lab/rows", "refs/pr/7", "", "", "train", RowSlice{{}, 10, true}}));
}

TEST(DatasetUriTest, AFaultIsNamed) {
  for (const auto& [text, complaint] :
       {std::pair{"hf://lab/rows/a.csv", "must have the form"},
        {"hf://datasets/rows", "must have the form"},
        {"hf://datasets/../rows", "must have the form"},
        {"hf://datasets/a--b/rows", "must have the form"},
        {"hf://datasets/lab/rows@/a", "after its @"},
        {"hf://datasets/lab/rows@%0A", "after its @"},
        {"hf://datasets/lab/rows/../a", "no empty"},
        {"hf://datasets/lab/rows/**.csv", "whole part"},
        {"hf://datasets/lab/rows:train[:9]+test", "write a list"},
        {"hf://datasets/lab/rows:a:b:c", "CONFIG:SPLIT"},
        {"hf://datasets/lab/rows:train[5]", "a slice such as"},
        {"hf://datasets/lab/rows:train[::2]", "a slice such as"},
        {"hf://datasets/lab/rows:train[200:50%]", "from -100% to 100%"}}) {
    EXPECT_THAT(DatasetUri::Parse(text), IsBadInput(complaint)) << text;
  }
}

TEST(DatasetUriTest, ADamagedUriIsRefusedOrSurvivesBeingWritten) {
  std::mt19937 random(1);
  int read = 0;
  for (int round = 0; round < 20'000; ++round) {
    const char* sound = round % 2 ? "lab/rows@v%2F1:en:train[10%:-20%]" : "lab/rows@refs/pr/1/a/*";
    const auto uri = DatasetUri::Parse(kDatasetScheme + Mutate(sound, random));
    if (!uri.ok()) continue;
    ++read;
    ASSERT_EQ(Must(DatasetUri::Parse(uri->text())), *uri) << uri->text();
    const auto [first, end] = uri->slice.value_or(RowSlice()).Within(37);
    ASSERT_TRUE(0 <= first && first <= end && end <= 37) << uri->text();
  }
  EXPECT_GT(read, 1000);
}

TEST(DatasetCardTest, ConfigsAreReadWhateverEndsTheLines) {
  for (const char* ending : {"\n", "\r\n", "\r", " \n"}) {
    std::string readme = "\xef\xbb\xbf";
    for (const char c : std::string_view(kCard)) readme += c == '\n' ? ending : std::string(1, c);
    const auto configs = Must(ParseDatasetConfigs(FrontMatterOf(readme + "caf\xe9")));
    ASSERT_EQ(configs.size(), 2);
    EXPECT_TRUE(configs[0].is_default);
    EXPECT_THAT(configs[0].splits.at(1).patterns, testing::ElementsAre("en/t.jsonl"));
    EXPECT_EQ(configs[1].name, "2024");
    EXPECT_EQ(configs[1].folder, "fr/");
    EXPECT_THAT(configs[1].other_options, testing::ElementsAre("field"));
  }
  EXPECT_EQ(FrontMatterOf("# Rows\n---\nconfigs: 1\n---\n"), "");
}

TEST(DatasetCardTest, ACardCannotTakeMuchTimeOrMemory) {
  std::string aliases = "a: &a " + std::string(100'000, 'x') + "\nconfigs:\n";
  for (int config = 0; config < 100; ++config) aliases += "- config_name: *a\n";
  EXPECT_THAT(ParseDatasetConfigs(aliases), IsBadInput("too much text"));
  EXPECT_THAT(ParseDatasetConfigs("a: " + std::string(100'000, '[')), IsBadInput("line 1"));
  EXPECT_THAT(ParseDatasetConfigs(std::string(2 << 20, ' ')), IsBadInput("limit of 1"));
}

TEST(DatasetCardTest, ADamagedCardGivesFilesOfTheRepositoryOrAPrintableError) {
  const std::vector<std::string> files = {"en/a.jsonl", "en/b-1.jsonl", "en/t.jsonl", "fr/x.csv"};
  std::mt19937 random(2);
  int found = 0;
  for (int round = 0; round < 2000; ++round) {
    const auto configs = ParseDatasetConfigs(FrontMatterOf(Mutate(kCard, random)));
    const absl::StatusOr<Split> split =
        configs.ok() ? FindSplit(Uri(""), false, *configs, files) : configs.status();
    if (split.ok()) {
      ++found;
      for (const std::string& file : split->files) ASSERT_EQ(std::ranges::count(files, file), 1);
    } else {
      ASSERT_THAT(split, IsBadInput(""));
      ASSERT_EQ(Printable(split.status().message()), split.status().message());
    }
  }
  EXPECT_GT(found, 100);
}

TEST(FilePatternsTest, AWildcardLeavesOutWhatIsNoData) {
  const std::vector<std::string> files = {".a.csv", "README.md", "__x/a.csv", "café.csv"};
  EXPECT_THAT(Must(MatchFiles(files, "**")), testing::ElementsAre("café.csv"));
  EXPECT_THAT(Must(MatchFiles(files, "?afé.cs[!-a]")), testing::ElementsAre("café.csv"));
  EXPECT_THAT(Must(MatchFiles(files, ".*")), testing::ElementsAre(".a.csv"));
  EXPECT_THAT(Must(MatchFiles(files, "__*/*")), testing::ElementsAre("__x/a.csv"));
  EXPECT_THAT(Must(MatchFiles(files, "**/README.md")), testing::ElementsAre("README.md"));
}

}  // namespace
}  // namespace traind::agent
