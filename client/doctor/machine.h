#ifndef TRAIND_CLIENT_DOCTOR_MACHINE_H_
#define TRAIND_CLIENT_DOCTOR_MACHINE_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "client/client.h"
#include "traind/v1/rank.pb.h"

namespace traind::doctor {

// A folder that jobs write in, and that need not exist yet.
struct Folder {
  Path path;
  // An error where nothing can be written there.
  absl::StatusOr<int64_t> free_bytes;
};

// What there is to see of this machine. diagnosis.h says what it means.
struct Machine {
  // Whether the other programs are beside this one, and start.
  absl::Status programs;
  // The kernel driver's account of itself; empty where none is loaded.
  std::string driver;
  bool has_nvidia_card = false;
  // As the engine lists them.
  absl::StatusOr<v1::GpuList> gpus;
  Folder shared_memory;
  Folder state;
  Folder model_cache;
  Folder here;
};

// It writes nothing. It fails only if `pulse` does.
absl::StatusOr<Machine> Examine(const client::Pulse& pulse);

}  // namespace traind::doctor

#endif  // TRAIND_CLIENT_DOCTOR_MACHINE_H_
