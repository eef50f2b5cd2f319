#ifndef TRAIND_WORKER_STORAGE_S3_ERRORS_H_
#define TRAIND_WORKER_STORAGE_S3_ERRORS_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace traind::storage {

struct S3Failure {
  // Not positive where no answer came.
  int http_status = 0;
  // The server's name for it, such as "NoSuchKey".
  std::string code;
  // Where the connection failed, how. Never a server's own words, which may quote our request.
  std::string connection_error;
};

// `permission` is what the call needs, such as "s3:GetObject". The result is:
//   kUnavailable      an outage, which may pass
//   kNotFound         the multipart upload is gone
//   kInvalidArgument  anything else, with its cure
absl::Status Explain(const S3Failure& failure, std::string_view permission);

absl::Status ObjectChanged();

}  // namespace traind::storage

#endif  // TRAIND_WORKER_STORAGE_S3_ERRORS_H_
