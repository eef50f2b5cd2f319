#include "common/host_resources.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <optional>
#include <vector>

#include "common/bytes.h"
#include "common/file.h"

namespace traind {
namespace {

// The number after `key` in a file of "key number" lines; with no key, the first number.
std::optional<int64_t> ReadNumber(const Path& path, std::string_view key = "") {
  std::ifstream file(path);
  for (std::string word; !key.empty() && file >> word && word != key;) {
  }
  int64_t number = 0;
  if (file >> number) return number;
  return std::nullopt;
}

// This process's control group (version 2) and those above it, any of which may set a limit.
std::vector<Path> ControlGroups() {
  std::vector<Path> groups = {"/sys/fs/cgroup"};
  std::ifstream file("/proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with("0::/")) continue;
    for (const Path& part : Path(line.substr(4))) groups.push_back(groups.back() / part);
  }
  return groups;
}

}  // namespace

int UsableCores() {
  cpu_set_t allowed;
  int64_t cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  for (const Path& group : ControlGroups()) {
    int64_t quota = 0;
    int64_t period = 0;
    if (std::ifstream(group / "cpu.max") >> quota >> period) {
      cores = std::min(cores, CeilDiv(quota, period));
    }
  }
  return static_cast<int>(cores);
}

absl::StatusOr<int64_t> AvailableMemory() {
  const std::optional<int64_t> kib = ReadNumber("/proc/meminfo", "MemAvailable:");
  if (!kib) return absl::InternalError("cannot read MemAvailable from /proc/meminfo");
  int64_t bytes = *kib * kKiB;
  for (const Path& group : ControlGroups()) {
    // The rest of a group's use is mostly cached files, which give way.
    if (const std::optional<int64_t> limit = ReadNumber(group / "memory.max")) {
      bytes = std::min(bytes, *limit - ReadNumber(group / "memory.stat", "anon").value_or(0));
    }
  }
  return std::max<int64_t>(bytes, 0);
}

}  // namespace traind
