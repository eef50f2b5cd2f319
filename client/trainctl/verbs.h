#ifndef TRAIND_CLIENT_TRAINCTL_VERBS_H_
#define TRAIND_CLIENT_TRAINCTL_VERBS_H_

#include "absl/status/status.h"
#include "client/trainctl/arguments.h"

namespace traind::trainctl {

// submit.cc
absl::Status Submit(const Arguments& arguments);
absl::Status Resume(const Arguments& arguments);
absl::Status Fetch(const Arguments& arguments);

// dry_run.cc
absl::Status Validate(const Arguments& arguments);
absl::Status Preview(const Arguments& arguments);

// eval.cc
absl::Status Eval(const Arguments& arguments);

// job_verbs.cc
absl::Status Get(const Arguments& arguments);
absl::Status Watch(const Arguments& arguments);
absl::Status Wait(const Arguments& arguments);
absl::Status Logs(const Arguments& arguments);
absl::Status Deltas(const Arguments& arguments);
absl::Status Cancel(const Arguments& arguments);
absl::Status Pause(const Arguments& arguments);

// report.cc
absl::Status Report(const Arguments& arguments);
absl::Status Compare(const Arguments& arguments);

// cluster_verbs.cc
absl::Status List(const Arguments& arguments);
absl::Status Delete(const Arguments& arguments);
absl::Status Workers(const Arguments& arguments);

// backup.cc
absl::Status Backup(const Arguments& arguments);

// token.cc
absl::Status Token(const Arguments& arguments);

// model_verbs.cc
absl::Status Generate(const Arguments& arguments);
absl::Status Chat(const Arguments& arguments);
absl::Status Merge(const Arguments& arguments);

// init.cc
absl::Status Init(const Arguments& arguments);

// doctor.cc
absl::Status Doctor(const Arguments& arguments);

// completion.cc
absl::Status Completion(const Arguments& arguments);

}  // namespace traind::trainctl

#endif  // TRAIND_CLIENT_TRAINCTL_VERBS_H_
