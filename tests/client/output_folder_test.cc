#include "client/output_folder.h"

#include <map>

#include "common/sha256.h"
#include "common/status_macros.h"
#include "tests/support/testing.h"

namespace traind::client {
namespace {

namespace fs = std::filesystem;
using Files = std::map<std::string, std::string>;

class OutputFolderTest : public testing::Test {
 protected:
  // A file whose content is "lost" fails to download.
  absl::StatusOr<Installation> Install(const Files& contents, bool overwrite) {
    std::vector<v1::FileRef> files;
    for (const auto& [name, content] : contents) {
      files.emplace_back().set_name(name);
      files.back().set_sha256(Sha256().Add(content).Finish());
    }
    return OutputFolder(out_, overwrite).Install(files, [&](const auto& file, const Path& path) {
      ++downloads_;
      const std::string& content = contents.at(file.name());
      return content == "lost" ? absl::UnavailableError("lost") : Put(path, content);
    });
  }

  static absl::Status Put(const Path& path, std::string_view content) {
    RETURN_IF_ERROR(CreateFolders(path.parent_path()));
    return WriteFile(path, content);
  }

  Files Visible() const {
    Files files;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(out_)) {
      const std::string name = entry.path().lexically_relative(out_);
      if (entry.is_regular_file() && name[0] != '.') files[name] = Must(ReadFile(entry));
    }
    return files;
  }

  TempFolder folder_;
  const Path out_ = folder_ / "deep/out";
  int downloads_ = 0;
};

TEST_F(OutputFolderTest, CheckingCreatesNothingAndRefusesAFolderThatIsNotEmpty) {
  EXPECT_OK(OutputFolder(out_, false).Check());
  EXPECT_FALSE(fs::exists(out_));
  ASSERT_OK(Put(out_ / "notes", "mine"));
  EXPECT_THAT(OutputFolder(out_, false).Check(), IsBadInput("--overwrite"));
  EXPECT_THAT(OutputFolder(out_ / "notes/below", true).Check(), IsBadInput("is not a folder"));
}

TEST_F(OutputFolderTest, OverwritingReplacesOurFilesAndKeepsEveryoneElses) {
  ASSERT_OK(Install({{"adapter/a", "old"}, {"adapter/b", "old"}, {"merged/m", "old"}}, false));
  ASSERT_OK(Put(out_ / "adapter/notes", "mine"));
  ASSERT_OK(Put(out_ / "summary.json", "mine too"));
  const Installation done = Must(Install({{"adapter/a", "new"}, {"summary.json", "new"}}, true));
  EXPECT_EQ(Visible(), (Files{{"adapter/a", "new"},
                              {"adapter/notes", "mine"},
                              {"summary.json", "new"},
                              {"summary.json.old", "mine too"}}));
  EXPECT_THAT(done.moved_aside, testing::ElementsAre(out_ / "summary.json.old"));
  EXPECT_FALSE(fs::exists(out_ / "merged"));
}

TEST_F(OutputFolderTest, ABrokenDownloadLeavesTheOldResultsAndIsTakenUpAgain) {
  const Files old = {{"a", "old"}, {"b", "old"}};
  ASSERT_OK(Install(old, false));
  EXPECT_FALSE(Install({{"a", "new"}, {"b", "lost"}}, true).ok());
  EXPECT_EQ(Visible(), old);
  downloads_ = 0;
  ASSERT_OK(Install({{"a", "new"}, {"b", "new"}}, true));
  EXPECT_EQ(downloads_, 1);
  EXPECT_EQ(Visible(), (Files{{"a", "new"}, {"b", "new"}}));
}

TEST_F(OutputFolderTest, NothingIsWrittenThroughALink) {
  ASSERT_OK(Install({{"adapter/a", "old"}, {"adapter/b", "old"}}, false));
  fs::rename(out_ / "adapter", folder_ / "kept");
  fs::create_directory_symlink(folder_ / "kept", out_ / "adapter");
  ASSERT_OK(Install({{"adapter/a", "new"}}, true));
  EXPECT_EQ(Must(ReadFile(folder_ / "kept/a")), "old");
  EXPECT_EQ(Must(ReadFile(folder_ / "kept/b")), "old");
  EXPECT_EQ(Visible(), (Files{{"adapter/a", "new"}}));
}

TEST_F(OutputFolderTest, ANameThatLeavesTheFolderIsRefusedBeforeAnyDownload) {
  const std::string outside = folder_ / "outside";
  for (const char* name :
       {"../x", "a/../../x", outside.c_str(), "", "a/", ".traind-files", "a\nb"}) {
    EXPECT_THAT(Install({{"fine", "1"}, {name, "2"}}, true),
                FailsWith(absl::StatusCode::kDataLoss, "unsafe name"));
  }
  EXPECT_EQ(downloads_, 0);
}

TEST(DefaultFolderNameTest, AJobsNameCannotChooseThePath) {
  EXPECT_EQ(DefaultFolderName("SmolLM2-1.7B", "ab12"), "SmolLM2-1.7B-ab12");
  EXPECT_EQ(DefaultFolderName("../../a b/c", "ab12"), "a-b-c-ab12");
}

}  // namespace
}  // namespace traind::client
