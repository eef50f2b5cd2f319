#ifndef TRAIND_SERVER_OUTPUTS_CHECKPOINT_ADAPTER_H_
#define TRAIND_SERVER_OUTPUTS_CHECKPOINT_ADAPTER_H_

#include <vector>

#include "absl/status/statusor.h"
#include "server/store/blob_store.h"
#include "server/store/job_store.h"

namespace traind::server {

// Writes the checkpoint of a step as a PEFT adapter, and gives the files of its adapter/. Errors
// are as ListArtifacts documents them.
absl::StatusOr<std::vector<v1::FileRef>> WriteCheckpointAdapter(const std::string& job_id,
                                                                int64_t step, JobStore& store,
                                                                BlobStore& blobs);

}  // namespace traind::server

#endif  // TRAIND_SERVER_OUTPUTS_CHECKPOINT_ADAPTER_H_
