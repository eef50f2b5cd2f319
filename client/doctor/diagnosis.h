#ifndef TRAIND_CLIENT_DOCTOR_DIAGNOSIS_H_
#define TRAIND_CLIENT_DOCTOR_DIAGNOSIS_H_

#include <string>
#include <vector>

#include "client/doctor/machine.h"

namespace traind::doctor {

struct Finding {
  v1::Check check;
  // Empty only where the check passed.
  std::string cure;
};

// Where jobs go to a server, this machine need not be able to run one, so a fault only warns.
std::vector<Finding> DiagnoseMachine(const Machine& machine, bool has_server);

// `workers` is what asking for them gave. It is not read if `server` is empty.
Finding DiagnoseCoordinator(const std::string& server,
                            const absl::StatusOr<std::vector<v1::Worker>>& workers);

}  // namespace traind::doctor

#endif  // TRAIND_CLIENT_DOCTOR_DIAGNOSIS_H_
