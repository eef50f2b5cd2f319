#ifndef TRAIND_WORKER_DATA_SOURCE_ROW_H_
#define TRAIND_WORKER_DATA_SOURCE_ROW_H_

#include <cstdint>
#include <functional>
#include <string_view>

#include "absl/status/status.h"

namespace traind {

// A row as the user's file has it.
struct SourceRow {
  // What the user calls the file.
  std::string_view file;
  // Its first line, from 1. 0 in a file that has no lines.
  int64_t line = 0;
  // Among the file's rows, from 1.
  int64_t row = 0;
  // One object, which may span lines.
  std::string_view json;
  // How many rows of the token file it became.
  int64_t pieces = 0;
};

using SourceRowFn = std::function<absl::Status(const SourceRow&)>;

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_SOURCE_ROW_H_
