#ifndef TRAIND_CLIENT_DOCTOR_CAPTURE_H_
#define TRAIND_CLIENT_DOCTOR_CAPTURE_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/client.h"

namespace traind::doctor {

// Runs `program argument`, and gives its standard output. If it fails, the error has what it said.
// It is killed if it outlasts `patience`, or if `pulse` fails.
absl::StatusOr<std::string> Capture(const Path& program, std::string argument,
                                    absl::Duration patience, const client::Pulse& pulse);

}  // namespace traind::doctor

#endif  // TRAIND_CLIENT_DOCTOR_CAPTURE_H_
