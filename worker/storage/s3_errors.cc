#include "worker/storage/s3_errors.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "common/status_macros.h"

namespace traind::storage {
namespace {

bool IsAmong(std::string_view code, std::string_view codes) {
  const std::vector<std::string_view> list = absl::StrSplit(codes, ' ');
  return std::ranges::count(list, code) > 0;
}

std::string Answer(const S3Failure& failure) {
  const std::string& code = failure.code;
  const bool named =
      !code.empty() && code.size() <= 64 && std::ranges::all_of(code, absl::ascii_isalnum);
  return absl::StrCat("HTTP ", failure.http_status, named ? " " + code : "");
}

absl::Status ExplainSilence(const std::string& error) {
  if (absl::StrContains(error, "curlCode: 60,") || absl::StrContains(error, "curlCode: 77,")) {
    return BadInput("the server's certificate is not trusted (", error,
                    "); name its authority in the worker's AWS_CA_BUNDLE");
  }
  return absl::UnavailableError(absl::StrCat("the server cannot be reached (", error, ")"));
}

// An error can also come in the body of an answer that began as a success.
bool MayPass(const S3Failure& failure) {
  const int status = failure.http_status;
  return status < 300 || (status >= 500 && status != 501) || status == 408 || status == 429 ||
         IsAmong(failure.code, "RequestTimeout OperationAborted BadDigest IncompleteBody");
}

}  // namespace

absl::Status ObjectChanged() {
  return BadInput("it changed while it was being read; submit the job again once it is complete");
}

absl::Status Explain(const S3Failure& failure, std::string_view permission) {
  if (!failure.connection_error.empty()) return ExplainSilence(failure.connection_error);
  const std::string answer = Answer(failure);
  const std::string& code = failure.code;
  if (MayPass(failure)) return absl::UnavailableError("the server answers " + answer);
  if (code == "NoSuchUpload") return absl::NotFoundError("its upload was aborted");
  if (code == "NoSuchBucket")
    return BadInput("there is no such bucket; create it, or mend the URI");
  if (code == "NoSuchKey") return BadInput("there is no such object; upload it, or mend the URI");
  if (failure.http_status == 412) return ObjectChanged();
  if (IsAmong(code, "InvalidAccessKeyId SignatureDoesNotMatch ExpiredToken InvalidToken")) {
    return BadInput("the server refuses the worker's credentials (", answer,
                    "); mend its AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, profile or role");
  }
  if (code == "RequestTimeTooSkewed") {
    return BadInput("the worker's clock is too far from the server's (", answer, "); set it");
  }
  if (failure.http_status == 401 || failure.http_status == 403) {
    return BadInput("access is denied (", answer, "); give the worker credentials that allow ",
                    permission, " there");
  }
  return BadInput("the server answers ", answer,
                  "; check the worker's --s3-endpoint, and that its AWS_REGION is the bucket's");
}

}  // namespace traind::storage
