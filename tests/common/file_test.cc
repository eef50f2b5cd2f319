#include "common/file.h"

#include "common/sha256.h"
#include "tests/support/testing.h"

namespace traind {
namespace {

TEST(FileTest, WritingReplacesTheFileAndLeavesNothingElse) {
  const TempFolder folder;
  ASSERT_OK(WriteFile(folder / "a", "a longer text"));
  ASSERT_OK(WriteFile(folder / "a", "short"));
  EXPECT_EQ(Must(ReadFile(folder / "a")), "short");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST(FileTest, ReadingPastTheEndNamesTheFile) {
  const TempFolder folder;
  ASSERT_OK(WriteFile(folder / "a", "abc"));
  char bytes[4];
  EXPECT_THAT(Must(File::OpenToRead(folder / "a")).ReadAt(0, bytes, 4),
              FailsWith(absl::StatusCode::kDataLoss, "/a is cut off at byte 3"));
}

TEST(Sha256Test, GivesTheStandardsDigest) {
  const TempFolder folder;
  ASSERT_OK(WriteFile(folder / "a", "abc"));
  EXPECT_EQ(Must(Sha256OfFile(folder / "a")),
            "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
}

}  // namespace
}  // namespace traind
