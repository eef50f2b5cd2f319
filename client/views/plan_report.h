#ifndef TRAIND_CLIENT_VIEWS_PLAN_REPORT_H_
#define TRAIND_CLIENT_VIEWS_PLAN_REPORT_H_

#include <string>

#include "client/views/wording.h"
#include "traind/v1/job_service.pb.h"

namespace traind::views {

// What `validate` prints: the job, each rank's memory, and the expected scaling.
std::string PlanReport(const v1::ValidateJobResponse& validation, const Screen& screen);

}  // namespace traind::views

#endif  // TRAIND_CLIENT_VIEWS_PLAN_REPORT_H_
