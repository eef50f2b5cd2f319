#ifndef TRAIND_WORKER_AGENT_DATASETS_FILE_PATTERNS_H_
#define TRAIND_WORKER_AGENT_DATASETS_FILE_PATTERNS_H_

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace traind::agent {

bool HasWildcards(std::string_view pattern);

// Those of a repository's sorted `files` that match, by fsspec's glob. As in `datasets`, files such
// as README.md, hidden ones and those in a folder such as __pycache__ match only where the pattern
// spells them so.
absl::StatusOr<std::vector<std::string>> MatchFiles(std::span<const std::string> files,
                                                    std::string_view pattern);

// The first few, for a message.
std::string ListNames(std::span<const std::string> names);

}  // namespace traind::agent

#endif  // TRAIND_WORKER_AGENT_DATASETS_FILE_PATTERNS_H_
