#ifndef TRAIND_MODEL_HUB_OWN_BLOBS_H_
#define TRAIND_MODEL_HUB_OWN_BLOBS_H_

#include <cstdint>
#include <map>
#include <vector>

#include "common/file.h"

// The record of which weights and data in the cache traind downloaded itself, and so may remove.
// The rest are the user's. Wherever a record is lost or cannot be written, the blob counts as
// theirs.
namespace traind::hub {

// A partial download's name is its blob's, this, and more. huggingface_hub's have other names.
inline constexpr char kPartialMark[] = ".traind-";

// A blob, or a partial download of one.
struct OwnFile {
  Path path;
  Path blob;
  int64_t size = 0;
  std::filesystem::file_time_type last_use;
};

void RecordDownload(const Path& blob);
void NoteUse(const Path& blob);
// Gives up the blobs that a local model's files lead to, since nothing would download them again.
void DisownLinked(const Path& folder);

std::vector<OwnFile> ListOwnFiles(const Path& cache);
// Also removes the snapshots' links to it. Whether it is gone.
bool Remove(const OwnFile& file);

// Each link at any depth in `folder`, with what it names.
std::map<Path, Path> ListLinks(const Path& folder);

}  // namespace traind::hub

#endif  // TRAIND_MODEL_HUB_OWN_BLOBS_H_
