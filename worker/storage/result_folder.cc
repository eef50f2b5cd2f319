#include "worker/storage/result_folder.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/random_hex.h"
#include "common/status_macros.h"

namespace traind::storage {
namespace {

constexpr char kClaims[] = ".traind";
constexpr char kClaimText[] = "{\"format_version\": 1}\n";
constexpr size_t kMaxClaims = 10'000;
// An upload is gone if the answer to its completion was lost, or a rival aborted it.
constexpr int kUploadTries = 3;

}  // namespace

absl::StatusOr<std::vector<ResultFolder::ClaimName>> ResultFolder::ListClaims() const {
  const S3Uri folder = uri_ / kClaims;
  ASSIGN_OR_RETURN(const std::vector<Object> objects,
                   client_.List(folder, S3Client::Depth::kChildren, kMaxClaims));
  std::vector<ClaimName> claims;
  for (const Object& object : objects) {
    const std::pair<std::string, std::string> name =
        absl::StrSplit(object.uri.key.substr(folder.folder().size()), '.');
    int attempt = 0;
    if (absl::SimpleAtoi(name.second, &attempt)) claims.push_back({name.first, attempt});
  }
  return claims;
}

absl::Status ResultFolder::CheckFree() const {
  // First, so that whatever an attempt of this job has written is explained by a claim.
  ASSIGN_OR_RETURN(const std::vector<Object> objects, client_.List(uri_, S3Client::Depth::kAll, 1));
  ASSIGN_OR_RETURN(const std::vector<ClaimName> claims, ListClaims());
  for (const ClaimName& claim : claims) {
    if (claim.job_id == job_id_) continue;
    return BadInput(uri_.text(), " holds the results of job ", claim.job_id,
                    "; name another folder, or delete all of this one's objects");
  }
  if (objects.empty() || !claims.empty()) return absl::OkStatus();
  return BadInput(uri_.text(), " is not empty: it holds ", objects.front().uri.text(),
                  "; name another folder, or delete all of this one's objects");
}

absl::Status ResultFolder::Check() const {
  RETURN_IF_ERROR(CheckFree());
  ASSIGN_OR_RETURN(const Upload trial, client_.StartUpload(uri_ / kClaims / RandomHex(16)));
  absl::Status status = client_.PutPart(trial, 1, kClaimText).status();
  if (status.ok()) status = client_.ListUploads(trial.uri).status();
  status.Update(status.ok() ? client_.AbortUpload(trial) : client_.Hasty().AbortUpload(trial));
  return status;
}

absl::Status ResultFolder::Claim() const {
  RETURN_IF_ERROR(CheckFree());
  RETURN_IF_ERROR(client_.Put(uri_ / kClaims / absl::StrCat(job_id_, ".", attempt_), kClaimText));
  // Of two jobs that claim it at once, at least one sees the other.
  return CheckFree();
}

absl::Status ResultFolder::CheckClaim() const {
  ASSIGN_OR_RETURN(const std::vector<ClaimName> claims, ListClaims());
  int latest = 0;
  for (const ClaimName& claim : claims) {
    if (claim.job_id == job_id_) latest = std::max(latest, claim.attempt);
  }
  if (latest == attempt_) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      uri_.text(), latest > attempt_ ? " has been taken over by a later attempt"
                                     : " was emptied while the results were being written"));
}

absl::Status ResultFolder::AbortRivals(const Upload& ours) const {
  ASSIGN_OR_RETURN(const std::vector<Upload> uploads, client_.ListUploads(ours.uri));
  RETURN_IF_ERROR(CheckClaim());
  for (const Upload& upload : uploads) {
    if (upload.id != ours.id) RETURN_IF_ERROR(client_.AbortUpload(upload));
  }
  return absl::OkStatus();
}

absl::Status ResultFolder::WriteOnce(const S3Uri& target, const File& file,
                                     const Progress& progress) const {
  ASSIGN_OR_RETURN(const Upload upload, client_.StartUpload(target));
  absl::Status status = AbortRivals(upload);
  if (status.ok()) status = FinishUpload(client_, upload, file, progress);
  // Its parts would otherwise be kept, and charged for.
  if (!status.ok()) client_.Hasty().AbortUpload(upload).IgnoreError();
  return status;
}

absl::Status ResultFolder::Write(const std::string& name, const Path& path,
                                 const Progress& progress) const {
  ASSIGN_OR_RETURN(const File file, File::OpenToRead(path));
  for (int tries = 1;; ++tries) {
    absl::Status status = WriteOnce(uri_ / name, file, progress);
    if (!absl::IsNotFound(status) || tries == kUploadTries) return status;
  }
}

}  // namespace traind::storage
