#include "worker/storage/stored_model.h"

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "common/sha256.h"
#include "common/status_macros.h"
#include "worker/model/checkpoint.h"
#include "worker/model/model_files.h"
#include "worker/storage/model_cache.h"

namespace traind::storage {
namespace {

constexpr size_t kRevisionDigits = 40;
constexpr size_t kMaxObjects = 10'000;

// By name.
using Objects = std::map<std::string, Object>;

bool IsRevision(const std::string& text) {
  return text.size() == kRevisionDigits && std::ranges::all_of(text, absl::ascii_isxdigit);
}

bool IsSmallFile(const std::string& name) {
  return name == kGenerationConfigFile || std::ranges::count(kTokenizerFiles, name) > 0;
}

// Other objects, such as a README, may change without changing the model.
bool IsPartOfModel(const std::string& name) {
  return name == kConfigFile || name == kWeightsIndexFile || name.ends_with(".safetensors") ||
         IsSmallFile(name);
}

absl::StatusOr<Objects> ListModel(const S3Client& client, const S3Uri& folder) {
  ASSIGN_OR_RETURN(const std::vector<Object> listed,
                   client.List(folder, S3Client::Depth::kChildren, kMaxObjects));
  if (listed.empty() || listed.size() >= kMaxObjects) {
    return BadInput(folder.text(), listed.empty() ? " holds no object" : " holds too many objects",
                    "; name the folder that holds the model's ", kConfigFile);
  }
  std::vector<std::string> names;
  Objects objects;
  for (const Object& object : listed) {
    const std::string& name = names.emplace_back(object.uri.key.substr(folder.folder().size()));
    // A name that the folder's own URI could not hold is never asked for.
    if (IsPartOfModel(name) && S3Uri::Parse("s3://any/" + name).ok()) objects[name] = object;
  }
  RETURN_IF_ERROR(At(folder.text(), RequireConfig(names)));
  RETURN_IF_ERROR(At(folder.text(), RequireWeights(names)));
  return objects;
}

std::string RevisionOf(const Objects& objects) {
  Sha256 hash;
  for (const auto& [name, object] : objects) {
    hash.Add(absl::StrCat(name, "\n", object.size, "\n", object.etag, "\n"));
  }
  return hash.Finish().substr(0, kRevisionDigits);
}

class Fetcher {
 public:
  Fetcher(const S3Client& client, const S3Uri& folder, const ModelCache& cache, Objects objects,
          const FetchOptions& options)
      : client_(client),
        folder_(folder),
        cache_(cache),
        objects_(std::move(objects)),
        revision_(RevisionOf(objects_)),
        options_(options) {}

  const std::string& revision() const { return revision_; }

  absl::Status Run() {
    // The config comes first, so that an unsupported model is refused before anything large.
    RETURN_IF_ERROR(Fetch({kConfigFile}));
    ASSIGN_OR_RETURN(const std::string config,
                     ReadModelText(cache_.Snapshot(revision_) / kConfigFile));
    RETURN_IF_ERROR(At(folder_.text(), ParseModelConfig(config).status()));
    std::vector<std::string> small;
    for (const auto& [name, object] : objects_) {
      if (IsSmallFile(name)) small.push_back(name);
    }
    RETURN_IF_ERROR(Fetch(small));
    if (!options_.weights) return absl::OkStatus();
    RETURN_IF_ERROR(FetchWeights());
    return cache_.MarkWhole(revision_);
  }

 private:
  absl::Status FetchWeights() {
    if (objects_.contains(kWeightsFile)) return Fetch({kWeightsFile});
    RETURN_IF_ERROR(Fetch({kWeightsIndexFile}));
    ASSIGN_OR_RETURN(const std::vector<std::string> shards,
                     ListShards(cache_.Snapshot(revision_) / kWeightsIndexFile));
    return Fetch(shards);
  }

  absl::Status Fetch(std::vector<std::string> names) {
    std::erase_if(names, [&](const std::string& name) { return cache_.Has(revision_, name); });
    for (const std::string& name : names) {
      if (!objects_.contains(name)) {
        return BadInput(folder_.text(), " lacks ", name, ", which its index names; upload it");
      }
      total_ += objects_.at(name).size;
    }
    const auto progress = [&](int64_t bytes) {
      return options_.progress ? options_.progress(done_ + bytes, total_) : absl::OkStatus();
    };
    for (const std::string& name : names) {
      RETURN_IF_ERROR(cache_.Fetch(client_, revision_, name, objects_.at(name), progress));
      done_ += objects_.at(name).size;
    }
    return absl::OkStatus();
  }

  const S3Client& client_;
  const S3Uri& folder_;
  const ModelCache& cache_;
  const Objects objects_;
  const std::string revision_;
  const FetchOptions& options_;
  int64_t done_ = 0;
  int64_t total_ = 0;
};

// Gives the revision.
absl::StatusOr<std::string> FetchSnapshot(const S3Client& client, const S3Uri& folder,
                                          const ModelCache& cache, const FetchOptions& options) {
  const bool pinned = IsRevision(options.revision);
  if (!pinned && options.revision != "main") {
    return BadInput("an s3:// model has no branches or tags; remove model.revision, or give the ",
                    "hash that an earlier job's summary.json has there");
  }
  if (pinned && cache.IsWhole(options.revision)) return options.revision;
  ASSIGN_OR_RETURN(Objects objects, ListModel(client, folder));
  Fetcher fetcher(client, folder, cache, std::move(objects), options);
  if (pinned && fetcher.revision() != options.revision) {
    return BadInput(folder.text(), " has changed since it had the revision ", options.revision,
                    "; restore its objects, or submit the job again without model.revision");
  }
  RETURN_IF_ERROR(fetcher.Run());
  return fetcher.revision();
}

absl::StatusOr<ModelFolder> Open(const S3Client& client, const S3Uri& folder,
                                 const ModelCache& cache, const FetchOptions& options) {
  ASSIGN_OR_RETURN(const std::string revision, FetchSnapshot(client, folder, cache, options));
  ASSIGN_OR_RETURN(ModelFolder model,
                   OpenModel(cache.Snapshot(revision), {.check_local_weights = options.weights}));
  model.revision = revision;
  return model;
}

// The user knows the files by their URIs.
absl::Status WithUris(const absl::Status& status, const ModelCache& cache, const S3Uri& folder) {
  const std::string snapshots = cache.Snapshot("");
  const size_t start = status.message().find(snapshots);
  if (start == std::string::npos) return status;
  const std::string_view path = status.message().substr(start, snapshots.size() + kRevisionDigits);
  return {status.code(), absl::StrReplaceAll(status.message(), {{path, folder.text()}})};
}

}  // namespace

absl::StatusOr<ModelFolder> OpenStoredModel(const S3Client& client, const S3Uri& folder,
                                            const FetchOptions& options) {
  const ModelCache cache(client.endpoint(), folder);
  absl::StatusOr<ModelFolder> model = Open(client, folder, cache, options);
  if (model.ok()) return model;
  return WithUris(model.status(), cache, folder);
}

}  // namespace traind::storage
