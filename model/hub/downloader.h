#ifndef TRAIND_MODEL_HUB_DOWNLOADER_H_
#define TRAIND_MODEL_HUB_DOWNLOADER_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "model/hub/cache.h"
#include "model/model_folder.h"

namespace traind::hub {

// Bad input unless it can be a path below the cache's refs/.
absl::Status CheckRevision(const std::string& revision);

// Brings files of one commit into the cache, and reports the progress of them all.
class Downloader {
 public:
  Downloader(const Settings& settings, RepoType type, const std::string& id,
             const FetchOptions& options, absl::Duration patience)
      : options_(options),
        client_(settings, type, id, {patience, [this] { return ReportSometimes(); }, options.warn}),
        cache_(settings.cache, id, type) {}
  Downloader(const Downloader&) = delete;

  // Finds the commit that `options.revision` stands for. Call it first.
  absl::Status Resolve();
  const Commit& commit() const { return commit_; }
  const Cache& cache() const { return cache_; }

  // Downloads those that the cache lacks. `lease` is as in Blob. Sizes are asked for first, and
  // kOutOfRange says that all downloads together would pass `max_bytes`.
  absl::Status Fetch(const std::vector<std::string>& names, Lease* lease = nullptr,
                     int64_t max_bytes = INT64_MAX);
  // Of all the files that were to be downloaded so far.
  int64_t total_bytes() const { return total_; }

  // Call it during any other wait.
  absl::Status ReportSometimes();
  // Whether the caller's own callback ended the work.
  bool stopped() const { return !stop_.ok(); }

 private:
  absl::Status FetchFile(const RemoteFile& file, Lease* lease);
  absl::Status Report();

  const FetchOptions& options_;
  const Client client_;
  const Cache cache_;
  Commit commit_;
  int64_t done_ = 0;
  int64_t total_ = 0;
  absl::Time reported_ = absl::Now();
  absl::Status stop_;
};

}  // namespace traind::hub

#endif  // TRAIND_MODEL_HUB_DOWNLOADER_H_
