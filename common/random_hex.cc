#include "common/random_hex.h"

#include <random>

namespace traind {

std::string RandomHex(int digits) {
  std::random_device random;
  std::string text(digits, '0');
  for (char& digit : text) digit = "0123456789abcdef"[random() % 16];
  return text;
}

}  // namespace traind
