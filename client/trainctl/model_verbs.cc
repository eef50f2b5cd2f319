#include <unistd.h>

#include "client/private_cluster/child.h"
#include "client/trainctl/verbs.h"
#include "common/environment.h"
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
  execv(program.c_str(), NullTerminated(words).data());
  return absl::ErrnoToStatus(errno, absl::StrCat("cannot run ", program.native()));
}

}  // namespace

absl::Status Generate(const Arguments& arguments) { return BecomeRank("generate", arguments); }
absl::Status Chat(const Arguments& arguments) { return BecomeRank("chat", arguments); }
absl::Status Merge(const Arguments& arguments) { return BecomeRank("merge", arguments); }

}  // namespace traind::trainctl
