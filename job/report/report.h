#ifndef TRAIND_JOB_REPORT_REPORT_H_
#define TRAIND_JOB_REPORT_REPORT_H_

#include <optional>
#include <string>

#include "job/report/history.h"
#include "job/report/scores.h"
#include "traind/v1/job.pb.h"

namespace traind::report {

// report.html, for a job in any state: its data as JSON, and the files in page/ that draw it.
std::string Page(const v1::Job& job, const History& history);

// What a page opens with: the scores before and `after`, the sample answers and the wrong rows.
nlohmann::ordered_json BeforeAndAfterJson(const v1::Job& job, const std::optional<Scores>& after);

// The same frame around any data that page/page.js can draw.
std::string PageOf(const nlohmann::ordered_json& data);

}  // namespace traind::report

#endif  // TRAIND_JOB_REPORT_REPORT_H_
