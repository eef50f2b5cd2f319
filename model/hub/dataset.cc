#include "model/hub/dataset.h"

#include <algorithm>
#include <climits>

#include "absl/strings/str_split.h"
#include "common/bytes.h"
#include "common/printable.h"
#include "common/status_macros.h"
#include "model/json.h"
#include "model/model_files.h"

namespace traind::hub {
namespace {

// Past this, huggingface_hub does not trust the hub's list to be whole.
constexpr size_t kMaxDatasetFiles = 50'000;
constexpr size_t kMaxPathBytes = 1024;
constexpr int64_t kMaxTextBytes = 16 * kMiB;

// It becomes a path below the snapshot, and is shown in messages.
bool IsPlainPath(const std::string& name) {
  for (const std::string_view part : absl::StrSplit(name, '/')) {
    if (part.empty() || part == "." || part == ".." || part.size() > NAME_MAX) return false;
  }
  return name.size() <= kMaxPathBytes && Printable(name) == name;
}

}  // namespace

// Where one call of Use may get its commit.
class Dataset::Source {
 public:
  const Settings& settings;
  const std::string& id;
  const FetchOptions& options;
  Lease& lease;
  const std::function<absl::Status(Dataset&)>& use;

  absl::Status UseHub(absl::Duration patience) const {
    Downloader downloader(settings, RepoType::kDataset, id, options, patience);
    const absl::Status status = UseHub(downloader);
    return {status.code(), WithoutToken(status.message(), settings)};
  }

  // What the copy lacks is kNotFound.
  absl::Status UseCache(const Cache& cache, const std::optional<std::string>& commit) const {
    if (!commit) return absl::NotFoundError("it is not in the cache, " + settings.cache.native());
    Dataset dataset(cache, *commit, cache.HubFiles(*commit), nullptr, *this);
    return use(dataset);
  }

 private:
  absl::Status UseHub(Downloader& downloader) const {
    RETURN_IF_ERROR(downloader.Resolve());
    const Cache& cache = downloader.cache();
    const Commit& commit = downloader.commit();
    if (commit.files.size() > kMaxDatasetFiles) {
      return BadInput("it has more than the limit of ", kMaxDatasetFiles,
                      " files; download those that you need, and name them by their paths");
    }
    Dataset dataset(cache, commit.hash, commit.files, &downloader, *this);
    RETURN_IF_ERROR(use(dataset));
    // A cache that cannot be written may still hold all that is needed.
    cache.RememberFiles(commit).IgnoreError();
    // Only now, so that an earlier, whole snapshot stays usable without the hub.
    cache.Remember(options.revision, commit.hash).IgnoreError();
    return absl::OkStatus();
  }
};

absl::Status Dataset::Use(const std::string& id, const FetchOptions& options, Lease& lease,
                          const std::function<absl::Status(Dataset&)>& use) {
  RETURN_IF_ERROR(CheckRevision(options.revision));
  ASSIGN_OR_RETURN(const Settings settings, ReadSettings());
  const Source source{settings, id, options, lease, use};
  const Cache cache(settings.cache, id, RepoType::kDataset);
  const std::optional<std::string> commit = cache.Recall(options.revision);
  if (settings.offline) {
    const absl::Status status = source.UseCache(cache, commit);
    if (!absl::IsNotFound(status)) return status;
    return BadInput(status.message(), "; unset HF_HUB_OFFLINE to download it");
  }
  // With a whole copy here, a busy hub is not worth a wait.
  absl::Status hub = source.UseHub(commit ? absl::ZeroDuration() : options.patience);
  if (!IsAway(hub)) return hub;
  const absl::Status cached = source.UseCache(cache, commit);
  if (absl::IsCancelled(cached)) return cached;
  if (!cached.ok() && commit && absl::IsDeadlineExceeded(hub)) {
    hub = source.UseHub(options.patience);
    if (!IsAway(hub)) return hub;
  }
  const std::string cause = DescribeAbsence(hub);
  if (!cached.ok()) return absl::UnavailableError(absl::StrCat(cached.message(), ", and ", cause));
  if (*commit != options.revision) {
    options.warn(absl::StrCat("using the cached commit ", *commit, " of ", id, ", since ", cause));
  }
  return absl::OkStatus();
}

Dataset::Dataset(const Cache& cache, std::string commit,
                 std::optional<std::vector<std::string>> files, Downloader* downloader,
                 const Source& source)
    : cache_(cache),
      commit_(std::move(commit)),
      files_(std::move(files)),
      downloader_(downloader),
      source_(source) {
  if (files_) std::ranges::sort(*files_);
}

bool Dataset::Has(const std::string& name) const {
  if (files_) return std::ranges::binary_search(*files_, name);
  std::error_code ignored;
  return IsPlainPath(name) && std::filesystem::is_regular_file(PathOf(name), ignored);
}

absl::StatusOr<std::span<const std::string>> Dataset::List() const {
  if (files_) return *files_;
  return absl::NotFoundError("its copy in the cache has no list of the dataset's files");
}

absl::Status Dataset::CheckCached(const std::string& name) const {
  if (!cache_.Has(commit_, name)) return absl::NotFoundError("its copy in the cache lacks " + name);
  return OpenModelFile(PathOf(name)).status();
}

absl::Status Dataset::Fetch(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (IsPlainPath(name)) continue;
    return BadInput("its file ", Quote(name), " has no plain name; choose the others by a pattern");
  }
  // Not the whole snapshot, whose other files may have to make room for these.
  const auto tick = [&] {
    return downloader_ != nullptr ? downloader_->ReportSometimes() : source_.options.progress(0, 0);
  };
  for (const std::string& name : names) {
    const std::optional<Path> blob = cache_.BlobOf(commit_, name);
    if (blob) RETURN_IF_ERROR(source_.lease.Hold(*blob, tick));
  }
  if (downloader_ != nullptr) {
    const int64_t limit = source_.lease.Limit();
    const absl::Status status = downloader_->Fetch(names, &source_.lease, limit);
    if (absl::IsOutOfRange(status)) {
      return BadInput("the files are larger than the cache's limit of ", FormatBytes(limit),
                      "; choose fewer by a pattern or by a slice such as train[:10000], or raise ",
                      "TRAIND_MODEL_CACHE_SIZE where the worker runs");
    }
    RETURN_IF_ERROR(status);
  }
  for (const std::string& name : names) RETURN_IF_ERROR(CheckCached(name));
  return absl::OkStatus();
}

absl::StatusOr<std::string> Dataset::ReadText(const std::string& name) {
  if (downloader_ != nullptr) {
    const absl::Status status =
        downloader_->Fetch({name}, nullptr, downloader_->total_bytes() + kMaxTextBytes);
    if (absl::IsOutOfRange(status)) {
      return BadInput("its ", name, " is larger than the limit of ", FormatBytes(kMaxTextBytes),
                      "; name its files by a pattern");
    }
    RETURN_IF_ERROR(status);
  }
  RETURN_IF_ERROR(CheckCached(name));
  return ReadModelText(PathOf(name), kMaxTextBytes);
}

}  // namespace traind::hub
