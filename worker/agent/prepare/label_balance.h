#ifndef TRAIND_WORKER_AGENT_PREPARE_LABEL_BALANCE_H_
#define TRAIND_WORKER_AGENT_PREPARE_LABEL_BALANCE_H_

#include "traind/v1/worker_service.pb.h"

namespace traind::agent {

// Under KTO, warns where one kind of answer is missing, or far outweighs the other. It depends on
// the job's weights, so trials that share their data each have their own.
void WarnOfLabelBalance(v1::PreparedJob& job);

}  // namespace traind::agent

#endif  // TRAIND_WORKER_AGENT_PREPARE_LABEL_BALANCE_H_
