#ifndef TRAIND_TESTS_SUPPORT_MUTATE_H_
#define TRAIND_TESTS_SUPPORT_MUTATE_H_

#include <random>
#include <string>
#include <string_view>

namespace traind {

// `text` with a few bytes changed, removed or added among its first `span`, for property tests.
inline std::string Mutate(std::string text, std::mt19937& random, size_t span = std::string::npos) {
  constexpr std::string_view kLikely = "0123456789-.e\"\\,:[]{} \n\xff";
  for (int edits = 1 + random() % 3; edits > 0 && !text.empty(); --edits) {
    const size_t at = random() % std::min(span, text.size());
    const char byte = random() % 4 == 0 ? random() : kLikely[random() % kLikely.size()];
    const int kind = random() % 4;
    text.replace(at, kind == 0 ? 0 : 1, kind == 1 ? 0 : 1, byte);
  }
  return text;
}

}  // namespace traind

#endif  // TRAIND_TESTS_SUPPORT_MUTATE_H_
