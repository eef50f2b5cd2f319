#ifndef TRAIND_JOB_REPORT_LISTING_H_
#define TRAIND_JOB_REPORT_LISTING_H_

#include "traind/v1/job.pb.h"

namespace traind::report {

// Leaves what a list of jobs shows, be it a coordinator's or that of the private clusters.
inline void DropDetails(v1::Job& job) {
  if (job.has_preparation()) job.mutable_preparation()->clear_modules();
  job.clear_usage();
  job.clear_ranks();
  job.clear_checks();
  job.clear_warnings();
  job.clear_checkpoints();
  google::protobuf::erase_if(*job.mutable_findings(),
                             [](const v1::Finding& finding) { return finding.has_wrong_row(); });
  if (job.evaluation().has_scores()) job.mutable_evaluation()->mutable_scores()->clear_labels();
}

}  // namespace traind::report

#endif  // TRAIND_JOB_REPORT_LISTING_H_
