#include "tests/support/testing.h"

#include <cstdlib>

namespace traind {

TempFolder::TempFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "traind-test-XXXXXX";
  if (::mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot create " + pattern);
  path_ = pattern;
}

TempFolder::~TempFolder() { std::filesystem::remove_all(path_); }

}  // namespace traind
