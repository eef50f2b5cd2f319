#include "client/trainctl/examples.h"

#include <wordexp.h>

#include "absl/strings/str_split.h"
#include "client/trainctl/arguments.h"
#include "client/trainctl/syntax.h"
#include "tests/support/testing.h"

namespace traind::trainctl {
namespace {

// Splits it as a shell would, up to any redirection.
absl::Status Parse(std::string_view line) {
  const std::string command(line.substr(0, line.find(" > ")));
  wordexp_t words;
  if (wordexp(command.c_str(), &words, WRDE_NOCMD) != 0) return absl::UnknownError("bad quoting");
  const absl::Status status =
      ParseArguments(static_cast<int>(words.we_wordc), words.we_wordv).status();
  wordfree(&words);
  return status;
}

TEST(Examples, EveryVerbHasSomeAndEachOfThemParses) {
  std::vector<CommandSyntax> verbs = Syntax().verbs;
  ASSERT_GT(verbs.size(), 20);
  verbs.emplace_back();
  for (const CommandSyntax& verb : verbs) {
    const std::vector<std::string> lines = absl::StrSplit(Examples(verb.name), '\n');
    EXPECT_GT(lines.size(), 1) << verb.name;
    for (size_t index = 1; index < lines.size(); ++index)
      EXPECT_OK(Parse(lines[index])) << lines[index];
  }
  EXPECT_THAT(Parse("trainctl get JOB --detach"), IsBadInput("--detach"));
}

}  // namespace
}  // namespace traind::trainctl
