#ifndef TRAIND_MODEL_HUB_DATASET_H_
#define TRAIND_MODEL_HUB_DATASET_H_

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/hub/downloader.h"

namespace traind::hub {

// One commit of a dataset's repository: on the hub, or in the cache alone.
class Dataset {
 public:
  // Calls `use` with the commit that `options.revision` stands for. Where the hub is away, it is
  // called again with the cache's copy, and perhaps once more with a hub that was only busy.
  // `lease` keeps the files in the cache.
  static absl::Status Use(const std::string& id, const FetchOptions& options, Lease& lease,
                          const std::function<absl::Status(Dataset&)>& use);

  const std::string& commit() const { return commit_; }
  bool Has(const std::string& name) const;
  // Every file's name, sorted. They are anyone's text.
  absl::StatusOr<std::span<const std::string>> List() const;

  // Refuses a name that is no plain path, and files that would not fit the cache.
  absl::Status Fetch(const std::vector<std::string>& names);
  // Of a file that was fetched.
  Path PathOf(const std::string& name) const { return cache_.Snapshot(commit_) / name; }
  // Fetches and reads a small file, such as README.md.
  absl::StatusOr<std::string> ReadText(const std::string& name);

 private:
  class Source;

  Dataset(const Cache& cache, std::string commit, std::optional<std::vector<std::string>> files,
          Downloader* downloader, const Source& source);
  absl::Status CheckCached(const std::string& name) const;

  const Cache& cache_;
  const std::string commit_;
  // Nothing where another program made the cache's copy, and recorded no list.
  std::optional<std::vector<std::string>> files_;
  // Null where the hub is not asked.
  Downloader* const downloader_;
  const Source& source_;
};

}  // namespace traind::hub

#endif  // TRAIND_MODEL_HUB_DATASET_H_
