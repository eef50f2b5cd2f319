#ifndef TRAIND_MODEL_HUB_SNAPSHOT_H_
#define TRAIND_MODEL_HUB_SNAPSHOT_H_

#include <string>

#include "absl/status/statusor.h"
#include "common/file.h"
#include "model/hub/lease.h"
#include "model/model_folder.h"

namespace traind::hub {

// The cache's folder for one commit of a hub model; the folder's name is the commit. Downloads what
// training needs and nothing else. Where the hub is away, it gives the copy that the cache has,
// if that is whole.
absl::StatusOr<Path> FetchSnapshot(const std::string& id, const FetchOptions& options,
                                   Lease& lease);

// The same, with only the files that hold chat templates. The model may be of any kind.
absl::StatusOr<Path> FetchTemplates(const std::string& id, const FetchOptions& options);

}  // namespace traind::hub

#endif  // TRAIND_MODEL_HUB_SNAPSHOT_H_
