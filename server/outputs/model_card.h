#ifndef TRAIND_SERVER_OUTPUTS_MODEL_CARD_H_
#define TRAIND_SERVER_OUTPUTS_MODEL_CARD_H_

#include <string>

#include "traind/v1/job.pb.h"

namespace traind::server {

enum class Export { kAdapter, kMerged };

// The README.md of an export: its base, its data's hashes and its settings. People publish it, so
// it has no folder, owner, worker or prompt in it.
std::string ModelCard(const v1::Job& job, Export kind);

}  // namespace traind::server

#endif  // TRAIND_SERVER_OUTPUTS_MODEL_CARD_H_
