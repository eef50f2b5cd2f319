#ifndef TRAIND_CLIENT_TRAINCTL_ARGUMENTS_H_
#define TRAIND_CLIENT_TRAINCTL_ARGUMENTS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/rpc/dial_options.h"

namespace traind::trainctl {

// The command line. Each verb reads the fields for its own flags.
struct Arguments {
  absl::Status (*verb)(const Arguments&) = nullptr;
  // Empty for a private cluster.
  std::string server;
  DialOptions dial;
  bool json = false;

  std::string job_file;
  std::vector<std::string> overrides;
  std::string job_id;
  std::vector<std::string> job_ids;
  std::optional<std::string> adapter;
  std::optional<int64_t> max_new_tokens;
  std::string out;
  bool detach = false;
  bool overwrite = false;
  bool profile = false;
  bool follow = false;
  std::optional<std::string> devices;
  std::optional<int64_t> rows;
  bool previews_eval = false;
  std::optional<std::string> compared_metric;
  std::optional<int64_t> step;
  std::optional<int64_t> checkpoint;
  std::optional<int> ranks;
  std::string measure = "adapter_ratio";
  std::string request_id;
  int64_t after = 0;

  int64_t limit = 100;
  std::vector<std::string> states;
  std::optional<std::string> owner;
  std::vector<std::string> labels;
  std::optional<std::string> parent;

  std::string token_name;
  std::string role;
  std::string tokens_file;
  std::string shell;

  // The command line of traind-rank, for the verbs that it carries out.
  std::vector<std::string> rank_command;
};

// Where the user asked for help or the version, that has been printed and `verb` is null.
absl::StatusOr<Arguments> ParseArguments(int argc, char** argv);

}  // namespace traind::trainctl

#endif  // TRAIND_CLIENT_TRAINCTL_ARGUMENTS_H_
