#ifndef TRAIND_WORKER_STORAGE_RESULT_FOLDER_H_
#define TRAIND_WORKER_STORAGE_RESULT_FOLDER_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/file.h"
#include "worker/storage/transfer.h"

namespace traind::storage {

// A job's `output.uri`, as one of its attempts sees it.
//
// An attempt claims the folder with the object .traind/JOB.ATTEMPT. For each file it then starts a
// multipart upload, lists that file's uploads, checks that no later attempt has a claim, and aborts
// the other uploads. An earlier attempt that passed its own check had therefore started its upload
// before the list was made, and cannot complete it afterwards, however long it was frozen. This
// needs consistent lists, but no conditional writes.
class ResultFolder {
 public:
  ResultFolder(const S3Client& client, S3Uri uri, std::string job_id, int attempt)
      : client_(client), uri_(std::move(uri)), job_id_(std::move(job_id)), attempt_(attempt) {}

  // Whether the folder is empty or this job's, and can be written. Leaves no object behind.
  absl::Status Check() const;
  absl::Status Claim() const;
  // Needs the attempt's claim. kFailedPrecondition once a later attempt has one.
  absl::Status Write(const std::string& name, const Path& path, const Progress& progress) const;

 private:
  struct ClaimName {
    std::string job_id;
    int attempt = 0;
  };

  absl::StatusOr<std::vector<ClaimName>> ListClaims() const;
  absl::Status CheckFree() const;
  absl::Status CheckClaim() const;
  absl::Status AbortRivals(const Upload& ours) const;
  absl::Status WriteOnce(const S3Uri& target, const File& file, const Progress& progress) const;

  const S3Client& client_;
  const S3Uri uri_;
  const std::string job_id_;
  const int attempt_;
};

}  // namespace traind::storage

#endif  // TRAIND_WORKER_STORAGE_RESULT_FOLDER_H_
