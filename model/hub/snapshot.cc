#include "model/hub/snapshot.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "common/status_macros.h"
#include "model/config_file.h"
#include "model/hub/cache.h"
#include "model/hub/downloader.h"
#include "model/json.h"
#include "model/model_files.h"
#include "model/tokenizer_files.h"
#include "model/weights/weight_files.h"

namespace traind::hub {
namespace {

std::vector<std::string> SmallFilesAmong(std::vector<std::string> names) {
  std::erase_if(names, [](const std::string& name) {
    return name != kGenerationConfigFile && !IsTokenizerFile(name);
  });
  return names;
}

std::vector<std::string> TemplateFilesAmong(std::vector<std::string> names) {
  std::erase_if(names, [](const std::string& name) {
    return name != kTokenizerConfigFile && name != kChatTemplateFile &&
           name != kProcessorTemplateFile && !IsNamedTemplateFile(name);
  });
  return names;
}

absl::Status DownloadWeights(Downloader& downloader, const std::vector<std::string>& chosen,
                             Lease& lease) {
  const Path folder = downloader.cache().Snapshot(downloader.commit().hash);
  RETURN_IF_ERROR(lease.Hold(folder, [&] { return downloader.ReportSometimes(); }));
  if (!IsIndex(chosen.front())) return downloader.Fetch(chosen, &lease);
  RETURN_IF_ERROR(downloader.Fetch(chosen));
  ASSIGN_OR_RETURN(const auto shards, ListShards(folder / chosen.front()));
  return downloader.Fetch(shards, &lease);
}

absl::StatusOr<Path> DownloadModel(Downloader& downloader, const FetchOptions& options,
                                   Lease& lease) {
  RETURN_IF_ERROR(downloader.Resolve());
  const Cache& cache = downloader.cache();
  const Commit& commit = downloader.commit();
  ASSIGN_OR_RETURN(const std::string config_file, ChooseConfigFile(commit.files));
  // The config comes first, so that an unsupported model is refused before anything large.
  RETURN_IF_ERROR(downloader.Fetch({config_file}));
  // A cache that cannot be written may still hold all that is needed.
  cache.RememberFiles(commit).IgnoreError();
  const Path folder = cache.Snapshot(commit.hash);
  ASSIGN_OR_RETURN(const std::string config, ReadConfigJson(folder, FolderKind::kFetched));
  RETURN_IF_ERROR(ParseModelConfig(config).status());
  ASSIGN_OR_RETURN(const auto weight_files, ChooseWeightFiles(commit.files));
  RETURN_IF_ERROR(downloader.Fetch(SmallFilesAmong(commit.files)));
  if (options.weights) RETURN_IF_ERROR(DownloadWeights(downloader, weight_files, lease));
  // Only now, so that an earlier, whole snapshot stays usable without the hub.
  RETURN_IF_ERROR(cache.Remember(options.revision, commit.hash));
  return folder;
}

absl::StatusOr<Path> DownloadTemplates(Downloader& downloader, const std::string& revision) {
  RETURN_IF_ERROR(downloader.Resolve());
  const Cache& cache = downloader.cache();
  const Commit& commit = downloader.commit();
  RETURN_IF_ERROR(downloader.Fetch(TemplateFilesAmong(commit.files)));
  cache.RememberFiles(commit).IgnoreError();
  // An earlier, whole snapshot stays usable without the hub.
  if (!cache.Recall(revision)) cache.Remember(revision, commit.hash).IgnoreError();
  return cache.Snapshot(commit.hash);
}

bool HasOwnTemplate(const Cache& cache, const std::string& commit) {
  if (cache.Has(commit, kChatTemplateFile)) return true;
  const absl::StatusOr<Json> config = ReadJsonObject(cache.Snapshot(commit) / kTokenizerConfigFile);
  return config.ok() && FindField(*config, "chat_template") != nullptr;
}

// Older libraries do not record what the hub has.
absl::Status CheckPresentOrKnown(const Cache& cache, const std::string& commit, const char* name) {
  if (cache.Has(commit, name) || cache.HubHas(commit, name).has_value()) return absl::OkStatus();
  return BadInput("its copy in the cache lacks ", name, " (if the hub has none either, create the ",
                  "empty file ", cache.MarkOfAbsence(commit, name).native(), ")");
}

// Text is read differently, with no error, when one of these is missing.
absl::Status CheckSmallFiles(const Cache& cache, const std::string& commit,
                             const FetchOptions& options) {
  const auto offered = cache.HubFiles(commit).value_or(std::vector<std::string>());
  for (const std::string& name : SmallFilesAmong(offered)) {
    if (cache.Has(commit, name)) continue;
    if (name == kProcessorTemplateFile && HasOwnTemplate(cache, commit)) continue;
    return BadInput("its copy in the cache lacks ", name);
  }
  RETURN_IF_ERROR(CheckPresentOrKnown(cache, commit, kTokenizerConfigFile));
  if (options.is_prepared || !cache.Has(commit, kTokenizerConfigFile) ||
      cache.Has(commit, kProcessorTemplateFile) || HasOwnTemplate(cache, commit)) {
    return absl::OkStatus();
  }
  return CheckPresentOrKnown(cache, commit, kChatTemplateFile);
}

// Gives its commit, or says what the cache lacks.
absl::StatusOr<std::string> FindCachedCopy(const Cache& cache, const Settings& settings,
                                           const FetchOptions& options, Lease& lease) {
  const std::optional<std::string> commit = cache.Recall(options.revision);
  if (!commit || (!cache.Has(*commit, kConfigFile) && !cache.Has(*commit, kParamsFile))) {
    return BadInput("it is not in the cache, ", settings.cache.native());
  }
  RETURN_IF_ERROR(CheckSmallFiles(cache, *commit, options));
  if (!options.weights) return *commit;
  RETURN_IF_ERROR(lease.Hold(cache.Snapshot(*commit), [&] { return options.progress(0, 0); }));
  const auto shards = ListWeightFiles(cache.Snapshot(*commit));
  const auto is_here = [&](const std::string& name) { return cache.Has(*commit, name); };
  if (shards.ok() && std::ranges::all_of(*shards, is_here)) return *commit;
  return BadInput("its copy in the cache lacks weights");
}

}  // namespace

absl::StatusOr<Path> FetchSnapshot(const std::string& id, const FetchOptions& options,
                                   Lease& lease) {
  RETURN_IF_ERROR(CheckRevision(options.revision));
  ASSIGN_OR_RETURN(const Settings settings, ReadSettings());
  const Cache cache(settings.cache, id);
  absl::StatusOr<std::string> cached = FindCachedCopy(cache, settings, options, lease);
  if (!settings.offline) {
    // With a whole copy here, a busy hub is not worth a wait.
    Downloader downloader(settings, RepoType::kModel, id, options,
                          cached.ok() ? absl::ZeroDuration() : options.patience);
    absl::StatusOr<Path> folder = DownloadModel(downloader, options, lease);
    if (folder.ok()) return folder;
    const absl::Status failure(folder.status().code(),
                               WithoutToken(folder.status().message(), settings));
    if (downloader.stopped() || !IsAway(failure)) return failure;
    const std::string cause = DescribeAbsence(failure);
    cached = FindCachedCopy(cache, settings, options, lease);
    if (!cached.ok())
      return absl::UnavailableError(absl::StrCat(cached.status().message(), ", and ", cause));
    if (*cached != options.revision) {
      options.warn(
          absl::StrCat("using the cached commit ", *cached, " of ", id, ", since ", cause));
    }
  }
  if (!cached.ok())
    return BadInput(cached.status().message(), "; unset HF_HUB_OFFLINE to download it");
  return cache.Snapshot(*cached);
}

absl::StatusOr<Path> FetchTemplates(const std::string& id, const FetchOptions& options) {
  ASSIGN_OR_RETURN(const Settings settings, ReadSettings());
  const Cache cache(settings.cache, id);
  const std::optional<std::string> commit = cache.Recall(options.revision);
  const auto is_here = [&](const std::string& name) { return cache.Has(*commit, name); };
  const std::vector<std::string> least = {kTokenizerConfigFile};
  const bool cached =
      commit &&
      std::ranges::all_of(TemplateFilesAmong(cache.HubFiles(*commit).value_or(least)), is_here);
  if (settings.offline) {
    if (cached) return cache.Snapshot(*commit);
    return BadInput("it is not in the cache; unset HF_HUB_OFFLINE to download it");
  }
  Downloader downloader(settings, RepoType::kModel, id, options,
                        cached ? absl::ZeroDuration() : options.patience);
  const absl::StatusOr<Path> folder = DownloadTemplates(downloader, options.revision);
  if (folder.ok()) return folder;
  const bool away = IsAway(folder.status());
  if (cached && away && !downloader.stopped()) {
    options.warn(absl::StrCat("using the cached commit ", *commit, " of ", id,
                              ", since the hub does not answer"));
    return cache.Snapshot(*commit);
  }
  return absl::Status(away ? absl::StatusCode::kUnavailable : folder.status().code(),
                      WithoutToken(folder.status().message(), settings));
}

}  // namespace traind::hub
