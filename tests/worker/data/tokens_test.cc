#include <numeric>

#include "plan/batch_order.h"
#include "plan/token_file.h"
#include "tests/support/mutate.h"
#include "tests/support/testing.h"

namespace traind {
namespace {

using testing::ElementsAre;

void FillSide(int longest, std::mt19937& random, std::vector<int32_t>& ids,
              std::vector<int32_t>& labels) {
  for (int length = 1 + random() % longest; length > 0; --length) {
    ids.push_back(random() % 1000);
    labels.push_back(random() % 2 ? ids.back() : kUntrained);
  }
}

// About one row in `rarity` is a pair, and as many are labelled bad. With 0, none is.
std::vector<Example> WriteExamples(const Path& path, int count, int longest, int rarity = 0) {
  std::mt19937 random(count);
  std::vector<Example> examples(count);
  TokenFileWriter writer = Must(TokenFileWriter::Create(path));
  for (Example& example : examples) {
    FillSide(longest, random, example.ids, example.labels);
    if (rarity > 0 && random() % rarity == 0) {
      FillSide(longest, random, example.rejected_ids, example.rejected_labels);
    }
    example.desirable = rarity == 0 || random() % rarity != 0;
    EXPECT_OK(writer.Add(example));
  }
  EXPECT_OK(writer.Finish());
  return examples;
}

TEST(TokenFile, GivesBackWhatWasAdded) {
  const TempFolder folder;
  const auto parts = [](const Example& row) {
    return std::tie(row.ids, row.labels, row.rejected_ids, row.rejected_labels, row.desirable);
  };
  for (const int rarity : {0, 1, 2, 9}) {
    // The last is larger than the writer's buffer.
    for (const int count : {0, 1, 2, 3, 5, 8, 13, 700}) {
      const std::vector<Example> examples = WriteExamples(folder / "tokens", count, 1000, rarity);
      const TokenFile file = Must(TokenFile::Open(folder / "tokens"));
      ASSERT_EQ(file.size(), count);
      for (int64_t i = 0; i < file.size(); ++i) {
        const Example read = Must(file.Read(i));
        ASSERT_EQ(parts(read), parts(examples[i]));
        ASSERT_EQ(file.length(i), std::ssize(read.ids));
        ASSERT_EQ(file.trained(i), read.CountTrained());
        ASSERT_EQ(file.desirable(i), read.desirable);
      }
    }
  }
}

TEST(TokenFile, NoCutOffFileOpens) {
  const TempFolder folder;
  for (const int rarity : {0, 1}) {
    WriteExamples(folder / "tokens", 3, 5, rarity);
    for (int64_t size = std::filesystem::file_size(folder / "tokens"); size-- > 0;) {
      std::filesystem::resize_file(folder / "tokens", size);
      ASSERT_TRUE(absl::IsDataLoss(TokenFile::Open(folder / "tokens").status())) << size;
    }
  }
}

TEST(TokenFile, AnotherVersionIsNamed) {
  const TempFolder folder;
  WriteExamples(folder / "tokens", 3, 5);
  std::string bytes = Must(ReadFile(folder / "tokens"));
  bytes[bytes.size() - 16] = 9;
  ASSERT_OK(WriteFile(folder / "tokens", bytes));
  EXPECT_THAT(TokenFile::Open(folder / "tokens"),
              FailsWith(absl::StatusCode::kFailedPrecondition, "version 9"));
}

TEST(TokenFile, DamageNeverLeadsOutsideTheFile) {
  const TempFolder folder;
  std::vector<std::string> wholes;
  for (const int rarity : {0, 1}) {
    WriteExamples(folder / "tokens", 4, 3, rarity);
    wholes.push_back(Must(ReadFile(folder / "tokens")));
  }
  std::mt19937 random(4);
  for (int round = 0; round < 2000; ++round) {
    const std::string bytes = Mutate(wholes[round % 2], random);
    ASSERT_OK(Must(File::Create(folder / "tokens")).Append(bytes));
    const auto file = TokenFile::Open(folder / "tokens");
    for (int64_t i = 0; file.ok() && i < file->size(); ++i) {
      ASSERT_LE(8 * file->length(i), std::ssize(bytes));
      if (const auto example = file->Read(i); example.ok()) {
        ASSERT_EQ(example->CountTrained(), file->trained(i));
        ASSERT_LE(8 * example->rejected_ids.size(), bytes.size());
      }
    }
  }
}

TEST(BatchOrder, WithoutShufflingItKeepsTheFilesOrderAndEndsAnEpochShort) {
  BatchOrder order(5, {.global_batch_size = 2, .shuffle = false});
  EXPECT_THAT(order.ExamplesOf(2), ElementsAre(2, 3));
  EXPECT_THAT(order.ExamplesOf(3), ElementsAre(4));
  EXPECT_THAT(order.ExamplesOf(4), ElementsAre(0, 1));
}

TEST(BatchOrder, EachEpochIsAnotherPermutationWhateverWasAskedBefore) {
  const BatchOptions options{.global_batch_size = 50, .shuffle = true, .seed = 7};
  BatchOrder order(50, options);
  std::vector<int64_t> all(50);
  std::iota(all.begin(), all.end(), 0);
  const std::vector<int64_t> first = order.ExamplesOf(1), second = order.ExamplesOf(2);
  EXPECT_TRUE(std::ranges::is_permutation(first, all));
  EXPECT_TRUE(std::ranges::is_permutation(second, all));
  EXPECT_NE(first, second);
  EXPECT_EQ(order.ExamplesOf(1), first);
  EXPECT_EQ(BatchOrder(50, options).ExamplesOf(2), second);
  EXPECT_NE(BatchOrder(50, {.global_batch_size = 50, .shuffle = true, .seed = 8}).ExamplesOf(1),
            first);
}

TEST(BatchOrder, APartOfAnEpochRoundsUpToWholeSteps) {
  const BatchOrder order(50, {.global_batch_size = 1});
  EXPECT_EQ(order.TotalSteps(1.1, std::nullopt), 55);
  EXPECT_EQ(order.TotalSteps(0.001, std::nullopt), 1);
  EXPECT_EQ(order.TotalSteps(3, 7), 7);
}

}  // namespace
}  // namespace traind
