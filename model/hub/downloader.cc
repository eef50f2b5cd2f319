#include "model/hub/downloader.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "common/status_macros.h"
#include "model/json.h"

namespace traind::hub {

absl::Status CheckRevision(const std::string& revision) {
  bool plain = revision.size() <= 200 && std::ranges::all_of(revision, absl::ascii_isgraph);
  for (const std::string_view part : absl::StrSplit(revision, '/')) {
    plain = plain && !part.empty() && part.front() != '.';
  }
  if (plain) return absl::OkStatus();
  return BadInput("the revision ", Quote(revision), " is no branch, tag or commit");
}

absl::Status Downloader::Resolve() {
  ASSIGN_OR_RETURN(commit_, client_.Resolve(options_.revision));
  return absl::OkStatus();
}

absl::Status Downloader::Fetch(const std::vector<std::string>& names, Lease* lease,
                               int64_t max_bytes) {
  std::vector<RemoteFile> files;
  for (const std::string& name : names) {
    if (cache_.Has(commit_.hash, name)) continue;
    absl::StatusOr<RemoteFile> file = client_.Describe(commit_.hash, name);
    if (!file.ok()) {
      return std::ranges::count(commit_.files, name) > 0 ? file.status() : At(name, file.status());
    }
    if (file->size > max_bytes - total_) return absl::OutOfRangeError(name + " is too large");
    total_ += file->size;
    files.push_back(*std::move(file));
  }
  for (const RemoteFile& file : files) RETURN_IF_ERROR(At(file.name, FetchFile(file, lease)));
  return files.empty() ? absl::OkStatus() : Report();
}

absl::Status Downloader::FetchFile(const RemoteFile& file, Lease* lease) {
  const int64_t before = done_;
  RETURN_IF_ERROR(cache_.Fetch(client_, commit_.hash, file, lease, [&](int64_t bytes) {
    done_ = before + std::min(bytes, file.size);
    return ReportSometimes();
  }));
  done_ = before + file.size;
  return absl::OkStatus();
}

absl::Status Downloader::ReportSometimes() {
  return absl::Now() - reported_ < absl::Milliseconds(100) ? stop_ : Report();
}

absl::Status Downloader::Report() {
  reported_ = absl::Now();
  stop_.Update(options_.progress(done_, total_));
  return stop_;
}

}  // namespace traind::hub
