#include <unistd.h>

#include "client/private_cluster/child.h"
#include "client/trainctl/verbs.h"
#include "common/status_macros.h"

namespace traind::trainctl {
namespace {

// These verbs need LibTorch, which trainctl does not link. Returns only on failure.
absl::Status BecomeRank(const std::string& verb, const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Path program, client::SiblingProgram("traind-rank"));
  std::vector<std::string> words = {program, verb};
  words.insert(words.end(), arguments.rank_command.begin(), arguments.rank_command.end());
  if (arguments.overwrite) words.emplace_back("--overwrite");
  if (arguments.json) words.emplace_back("--json");
  std::vector<char*> argv;
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  execv(argv.front(), argv.data());
  return absl::ErrnoToStatus(errno, absl::StrCat("cannot run ", program.native()));
}

}  // namespace

absl::Status Generate(const Arguments& arguments) { return BecomeRank("generate", arguments); }
absl::Status Merge(const Arguments& arguments) { return BecomeRank("merge", arguments); }

}  // namespace traind::trainctl
