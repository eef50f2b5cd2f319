#include "worker/storage/transfer.h"

#include <algorithm>
#include <deque>
#include <future>

#include "common/status_macros.h"

namespace traind::storage {
namespace {

constexpr int64_t kPartBytes = 8 * kMiB;
constexpr size_t kPartsAtOnce = 8;
// S3's limit.
constexpr int64_t kMaxParts = 10'000;

using PartResult = absl::StatusOr<std::string>;

// Runs `move` on several parts at once, and gives `take` their results in order.
absl::Status ForEachPart(const std::vector<Extent>& parts,
                         const std::function<PartResult(size_t)>& move,
                         const std::function<absl::Status(Extent, std::string)>& take) {
  std::deque<std::future<PartResult>> moving;
  size_t started = 0;
  for (const Extent part : parts) {
    while (started < parts.size() && moving.size() < kPartsAtOnce) {
      moving.push_back(std::async(std::launch::async, move, started++));
    }
    ASSIGN_OR_RETURN(std::string result, moving.front().get());
    moving.pop_front();
    RETURN_IF_ERROR(take(part, std::move(result)));
  }
  return absl::OkStatus();
}

std::vector<Extent> Split(int64_t begin, int64_t end, int64_t part_bytes) {
  std::vector<Extent> parts;
  for (; begin < end; begin += part_bytes)
    parts.push_back({begin, std::min(part_bytes, end - begin)});
  return parts;
}

absl::Status CheckSpace(const Object& object, const Path& folder, int64_t needed) {
  std::error_code unknown;
  const auto free = static_cast<int64_t>(std::filesystem::space(folder, unknown).available);
  if (unknown || needed <= free) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(object.uri.text(), " needs ",
                                                   FormatBytes(needed), ", and ", folder.native(),
                                                   " has ", FormatBytes(free), " free; make room"));
}

}  // namespace

absl::Status Download(const S3Client& client, const Object& object, File& file,
                      const Progress& progress) {
  ASSIGN_OR_RETURN(const int64_t held, file.Size());
  RETURN_IF_ERROR(CheckSpace(object, file.path().parent_path(), object.size - held));
  const std::vector<Extent> parts = Split(held, object.size, kPartBytes);
  return ForEachPart(
      parts, [&](size_t index) { return client.Read(object, parts[index]); },
      [&](Extent part, const std::string& bytes) {
        RETURN_IF_ERROR(file.Append(bytes));
        return progress(part.end());
      });
}

absl::Status FinishUpload(const S3Client& client, const Upload& upload, const File& file,
                          const Progress& progress) {
  ASSIGN_OR_RETURN(const int64_t size, file.Size());
  std::vector<Extent> parts = Split(0, size, std::max(kPartBytes, CeilDiv(size, kMaxParts)));
  // Even an empty object needs a part.
  if (parts.empty()) parts.emplace_back();
  const auto send = [&](size_t index) -> PartResult {
    std::string bytes(parts[index].size, '\0');
    RETURN_IF_ERROR(file.ReadAt(parts[index].offset, bytes.data(), std::ssize(bytes)));
    return client.PutPart(upload, static_cast<int>(index) + 1, bytes);
  };
  std::vector<std::string> etags;
  RETURN_IF_ERROR(ForEachPart(parts, send, [&](Extent part, std::string etag) {
    etags.push_back(std::move(etag));
    return progress(part.end());
  }));
  return client.CompleteUpload(upload, etags);
}

}  // namespace traind::storage
