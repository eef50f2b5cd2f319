#ifndef TRAIND_CLIENT_PATHS_H_
#define TRAIND_CLIENT_PATHS_H_

#include <string>

#include "common/file.h"

namespace traind::client {

// An absolute path as messages give it: from the working folder, if it lies inside.
inline std::string ShownPath(const Path& path) {
  std::error_code error;
  const Path relative = path.lexically_relative(std::filesystem::current_path(error));
  return relative.empty() || *relative.begin() == ".." ? path : relative;
}

}  // namespace traind::client

#endif  // TRAIND_CLIENT_PATHS_H_
