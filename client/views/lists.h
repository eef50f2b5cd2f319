#ifndef TRAIND_CLIENT_VIEWS_LISTS_H_
#define TRAIND_CLIENT_VIEWS_LISTS_H_

#include <string>
#include <vector>

#include "client/views/wording.h"
#include "traind/v1/job_service.pb.h"

namespace traind::views {

std::string JobTable(const std::vector<v1::Job>& jobs, absl::Time now, const Screen& screen);
std::string WorkerTable(const std::vector<v1::Worker>& workers, const Screen& screen);
std::string LogText(const v1::LogLine& line, const Screen& screen);

}  // namespace traind::views

#endif  // TRAIND_CLIENT_VIEWS_LISTS_H_
