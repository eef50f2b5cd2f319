#include "worker/model/hub/snapshot.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "common/status_macros.h"
#include "worker/model/config_file.h"
#include "worker/model/hub/cache.h"
#include "worker/model/json.h"
#include "worker/model/model_files.h"
#include "worker/model/weights/weight_files.h"

namespace traind::hub {
namespace {

// A revision becomes a path below refs/.
bool IsPlainRevision(const std::string& revision) {
  for (const std::string_view part : absl::StrSplit(revision, '/')) {
    if (part.empty() || part.front() == '.') return false;
  }
  return revision.size() <= 200 && std::ranges::all_of(revision, absl::ascii_isgraph);
}

// A message may quote a file, and a mirror's page of complaint may quote our request.
absl::Status WithoutToken(const absl::Status& status, const std::string& token) {
  if (token.empty()) return status;
  return {status.code(), absl::StrReplaceAll(status.message(), {{token, "[HF_TOKEN]"}})};
}

class Fetcher {
 public:
  Fetcher(const Settings& settings, const std::string& id, const FetchOptions& options)
      : options_(options),
        client_(settings, id, [this] { return ReportSometimes(); }),
        cache_(settings.cache, id) {}

  absl::StatusOr<Path> Run() {
    ASSIGN_OR_RETURN(commit_, client_.Resolve(options_.revision));
    ASSIGN_OR_RETURN(const std::string config_file, ChooseConfigFile(commit_.files));
    // The config comes first, so that an unsupported model is refused before anything large.
    RETURN_IF_ERROR(Fetch({config_file}));
    const Path folder = cache_.Snapshot(commit_.hash);
    ASSIGN_OR_RETURN(const std::string config, ReadConfigJson(folder, FolderKind::kFetched));
    RETURN_IF_ERROR(ParseModelConfig(config).status());
    ASSIGN_OR_RETURN(const auto weight_files, ChooseWeightFiles(commit_.files));
    RETURN_IF_ERROR(FetchSmallFiles());
    if (options_.weights) RETURN_IF_ERROR(FetchWeights(folder, weight_files));
    // Only now, so that an earlier, whole snapshot stays usable without the hub.
    RETURN_IF_ERROR(cache_.Remember(options_.revision, commit_.hash));
    return folder;
  }

  // Whether the caller's own callback ended the work.
  bool stopped() const { return !stop_.ok(); }

 private:
  bool Offers(std::string_view name) const { return std::ranges::count(commit_.files, name) > 0; }

  absl::Status FetchSmallFiles() {
    std::vector<std::string> names(std::begin(kTokenizerFiles), std::end(kTokenizerFiles));
    names.emplace_back(kGenerationConfigFile);
    std::erase_if(names, [&](const std::string& name) { return !Offers(name); });
    return Fetch(names);
  }

  absl::Status FetchWeights(const Path& folder, const std::vector<std::string>& chosen) {
    RETURN_IF_ERROR(Fetch(chosen));
    if (!IsIndex(chosen.front())) return absl::OkStatus();
    ASSIGN_OR_RETURN(const auto shards, ListShards(folder / chosen.front()));
    return Fetch(shards);
  }

  absl::Status Fetch(const std::vector<std::string>& names) {
    std::vector<RemoteFile> files;
    for (const std::string& name : names) {
      if (cache_.Has(commit_.hash, name)) continue;
      absl::StatusOr<RemoteFile> file = client_.Describe(commit_.hash, name);
      if (!file.ok()) return Offers(name) ? file.status() : At(name, file.status());
      total_ += file->size;
      files.push_back(*std::move(file));
    }
    for (const RemoteFile& file : files) RETURN_IF_ERROR(At(file.name, FetchFile(file)));
    return files.empty() ? absl::OkStatus() : Report();
  }

  absl::Status FetchFile(const RemoteFile& file) {
    const int64_t before = done_;
    RETURN_IF_ERROR(cache_.Fetch(client_, commit_.hash, file, [&](int64_t bytes) {
      done_ = before + std::min(bytes, file.size);
      return ReportSometimes();
    }));
    done_ = before + file.size;
    return absl::OkStatus();
  }

  absl::Status ReportSometimes() {
    return absl::Now() - reported_ < absl::Milliseconds(100) ? stop_ : Report();
  }

  absl::Status Report() {
    reported_ = absl::Now();
    if (options_.progress) stop_.Update(options_.progress(done_, total_));
    return stop_;
  }

  const FetchOptions& options_;
  const Client client_;
  const Cache cache_;
  Commit commit_;
  int64_t done_ = 0;
  int64_t total_ = 0;
  absl::Time reported_ = absl::Now();
  absl::Status stop_;
};

std::optional<Path> FindCachedCopy(const Cache& cache, const FetchOptions& options) {
  const std::optional<std::string> commit = cache.Recall(options.revision);
  if (!commit || (!cache.Has(*commit, kConfigFile) && !cache.Has(*commit, kParamsFile))) {
    return std::nullopt;
  }
  const Path folder = cache.Snapshot(*commit);
  if (!options.weights) return folder;
  const auto shards = ListWeightFiles(folder);
  const auto is_here = [&](const std::string& name) { return cache.Has(*commit, name); };
  return shards.ok() && std::ranges::all_of(*shards, is_here) ? std::optional(folder)
                                                              : std::nullopt;
}

}  // namespace

absl::StatusOr<Path> FetchSnapshot(const std::string& id, const FetchOptions& options) {
  if (!IsPlainRevision(options.revision)) {
    return BadInput("the revision ", Quote(options.revision), " is no branch, tag or commit");
  }
  ASSIGN_OR_RETURN(const Settings settings, ReadSettings());
  absl::Status failure = BadInput("it is not in the cache, ", settings.cache.native(),
                                  "; unset HF_HUB_OFFLINE to download it");
  if (!settings.offline) {
    Fetcher fetcher(settings, id, options);
    absl::StatusOr<Path> folder = fetcher.Run();
    if (!folder.ok()) folder = WithoutToken(folder.status(), settings.token);
    if (!absl::IsUnavailable(folder.status()) || fetcher.stopped()) return folder;
    failure = At("the hub cannot be reached, and the cache has no whole copy", folder.status());
  }
  if (auto folder = FindCachedCopy(Cache(settings.cache, id), options)) return *folder;
  return failure;
}

}  // namespace traind::hub
