#ifndef TRAIND_WORKER_RANK_COMMANDS_H_
#define TRAIND_WORKER_RANK_COMMANDS_H_

#include <optional>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "common/file.h"

// What traind-rank does. Results go to standard output, and progress to standard error.
namespace traind::rank {

// Runs one rank for the worker that started this process, in one job after another for as long as
// it is told to stay. The rank's own error goes to the worker. `title` is the end of the command
// line, in which `ps` shows the job and the rank.
absl::Status RunForWorker(std::span<char> title);

absl::Status PrintDevices();

// What `generate`, `chat` and `merge` all take.
struct ModelArguments {
  // A folder, or else a hub id. Unset is the adapter's base.
  std::optional<std::string> source;
  // Empty is the one that the adapter was trained on, or else main.
  std::string revision;
  bool allow_other_base = false;
  // Empty for the base alone.
  Path adapter;
  std::string dtype = "auto";
  bool json = false;
};

struct MergeOptions : ModelArguments {
  Path out;
  // Empty is what the adapter was trained against.
  std::string into;
  std::string format = "safetensors";
  // For GGUF.
  std::optional<std::string> system;
  bool overwrite = false;
};

absl::Status Merge(const MergeOptions& options);

}  // namespace traind::rank

#endif  // TRAIND_WORKER_RANK_COMMANDS_H_
