#ifndef TRAIND_CLIENT_VIEWS_JOB_REPORT_H_
#define TRAIND_CLIENT_VIEWS_JOB_REPORT_H_

#include <string>

#include "client/views/wording.h"

namespace traind::views {

// All that is known of a job: its state, data, checks, ranks and, where it was profiled, its ops.
std::string JobReport(const v1::Job& job, absl::Time now, const Screen& screen);

}  // namespace traind::views

#endif  // TRAIND_CLIENT_VIEWS_JOB_REPORT_H_
