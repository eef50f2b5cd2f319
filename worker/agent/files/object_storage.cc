#include "worker/agent/files/object_storage.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "common/status_macros.h"

namespace traind::agent {
namespace {

// The message does not quote the URL, which may hold a password.
absl::StatusOr<std::string> CheckEndpoint(std::string_view place, std::string_view url) {
  absl::ConsumeSuffix(&url, "/");
  std::string_view rest = url;
  if ((absl::ConsumePrefix(&rest, "https://") || absl::ConsumePrefix(&rest, "http://")) &&
      !rest.empty() && rest.find_first_of("@?#") == rest.npos &&
      std::ranges::all_of(rest, absl::ascii_isgraph)) {
    return std::string(url);
  }
  return BadInput(place, " must be a URL such as https://s3.example.com:9000, with no credentials");
}

absl::StatusOr<std::string> ChooseEndpoint(const std::string& flag) {
  if (!flag.empty()) return CheckEndpoint("--s3-endpoint", flag);
  for (const char* name : {"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return CheckEndpoint(name, value);
  }
  return "";
}

}  // namespace

absl::StatusOr<ObjectStorage> ObjectStorage::Create(const StorageOptions& options,
                                                    std::string worker_name) {
  ObjectStorage storage;
  storage.worker_name_ = std::move(worker_name);
  storage.timeout_ = absl::Seconds(options.timeout_seconds);
  for (const std::string& prefix : options.prefixes) {
    const absl::StatusOr<S3Uri> uri = S3Uri::Parse(prefix);
    if (!uri.ok()) return BadInput("--s3-prefix ", uri.status().message());
    storage.prefixes_.Add(uri->text());
  }
  if (options.prefixes.empty()) return storage;
  ASSIGN_OR_RETURN(std::string endpoint, ChooseEndpoint(options.endpoint));
  storage.connection_ = std::make_unique<storage::S3Connection>(std::move(endpoint));
  return storage;
}

absl::StatusOr<storage::S3Client> ObjectStorage::ClientFor(const v1::JobSpec& spec,
                                                           storage::Patience patience) const {
  RETURN_IF_ERROR(CheckS3Access(spec, prefixes_, worker_name_));
  if (connection_ == nullptr) return absl::InternalError("the job names no s3:// URI");
  return storage::S3Client(*connection_, std::move(patience));
}

}  // namespace traind::agent
