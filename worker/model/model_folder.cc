#include "worker/model/model_folder.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "common/status_macros.h"
#include "worker/model/checkpoint.h"
#include "worker/model/hub/snapshot.h"
#include "worker/model/json.h"
#include "worker/model/model_files.h"

namespace traind {
namespace {

bool IsHubName(std::string_view name) {
  const auto is_allowed = [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_' || c == '.';
  };
  // In the cache, "--" stands for the slash.
  return !name.empty() && name.size() <= 96 && name.front() != '.' &&
         name.find("--") == std::string_view::npos && std::ranges::all_of(name, is_allowed);
}

absl::StatusOr<ModelFolder> OpenFolder(const Path& path, bool check_weights) {
  std::error_code error;
  if (!std::filesystem::is_directory(path, error)) {
    if (path.extension() == ".gguf") return At(path.native(), RequireConfig({path}));
    return BadInput("the model ", path.native(), " is not a folder that can be read here; name ",
                    "the folder that holds its ", kConfigFile, ", or a hub id");
  }
  ASSIGN_OR_RETURN(const std::vector<std::string> files, ListFolder(path));
  RETURN_IF_ERROR(At(path.native(), RequireConfig(files)));
  ASSIGN_OR_RETURN(std::string json, ReadModelText(path / kConfigFile));
  absl::StatusOr<ModelConfig> config = ParseModelConfig(json);
  RETURN_IF_ERROR(At(path.native(), config.status()));
  RETURN_IF_ERROR(CheckModelLinks(path));
  if (check_weights) RETURN_IF_ERROR(OpenCheckpoint(path, *config).status());
  return ModelFolder{.path = path, .config_json = std::move(json), .config = *std::move(config)};
}

}  // namespace

bool IsHubId(const std::string& source) {
  const size_t slash = source.find('/');
  return slash != std::string::npos && IsHubName(source.substr(0, slash)) &&
         IsHubName(source.substr(slash + 1));
}

absl::StatusOr<ModelFolder> OpenModel(const std::string& source, const FetchOptions& options) {
  if (source.starts_with('/')) return OpenFolder(source, options.check_local_weights);
  if (!IsHubId(source)) {
    return BadInput("the model ", Quote(source), " is neither a folder nor a hub id (owner/name)");
  }
  const absl::StatusOr<Path> snapshot = hub::FetchSnapshot(source, options);
  RETURN_IF_ERROR(At("the model " + source, snapshot.status()));
  ASSIGN_OR_RETURN(ModelFolder model, OpenFolder(*snapshot, options.weights));
  model.revision = snapshot->filename();
  return model;
}

}  // namespace traind
