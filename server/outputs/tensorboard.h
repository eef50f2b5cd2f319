#ifndef TRAIND_SERVER_OUTPUTS_TENSORBOARD_H_
#define TRAIND_SERVER_OUTPUTS_TENSORBOARD_H_

#include <string>

#include "traind/v1/job.pb.h"

// A job's steps as a TensorBoard event file: its header, and then a record for each step.
namespace traind::server {

// Within `output.dir`.
std::string EventFileName(const v1::Job& job);
std::string EventFileHeader(const v1::Job& job);
// The evaluation of step 0. Empty where there was none.
std::string BaselineRecord(const v1::Job& job);
std::string EventRecord(const v1::Step& step, const v1::Preparation& preparation, bool with_layers);

}  // namespace traind::server

#endif  // TRAIND_SERVER_OUTPUTS_TENSORBOARD_H_
