#ifndef TRAIND_SERVER_SWEEPS_RESULTS_H_
#define TRAIND_SERVER_SWEEPS_RESULTS_H_

#include <vector>

#include "absl/status/statusor.h"
#include "server/store/blob_store.h"
#include "server/store/job_store.h"

namespace traind::server {

// The files that a sweep takes from its trials, which have all ended: each one's under trials/, and
// the best one's at the top too.
absl::StatusOr<v1::TaskEnd> GatherTrials(const v1::Job& sweep, JobStore& store);

// WriteOutputs, for a sweep as well. Its `result` is that of GatherTrials.
absl::StatusOr<std::vector<v1::FileRef>> WriteResults(const v1::Job& job, const v1::TaskEnd& result,
                                                      JobStore& store, BlobStore& blobs);

}  // namespace traind::server

#endif  // TRAIND_SERVER_SWEEPS_RESULTS_H_
