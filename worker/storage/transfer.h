#ifndef TRAIND_WORKER_STORAGE_TRANSFER_H_
#define TRAIND_WORKER_STORAGE_TRANSFER_H_

#include <cstdint>
#include <functional>

#include "absl/status/status.h"
#include "common/file.h"
#include "worker/storage/s3_client.h"

// Moves whole files, a few parts at a time, so that memory does not grow with their size.
namespace traind::storage {

// Hears, on the caller's thread, how many of a file's bytes have moved. An error stops the work.
using Progress = std::function<absl::Status(int64_t bytes)>;

// Appends to `file` what it still lacks of `object`.
absl::Status Download(const S3Client& client, const Object& object, File& file,
                      const Progress& progress);

// Sends all of `file`, and completes the upload.
absl::Status FinishUpload(const S3Client& client, const Upload& upload, const File& file,
                          const Progress& progress);

}  // namespace traind::storage

#endif  // TRAIND_WORKER_STORAGE_TRANSFER_H_
