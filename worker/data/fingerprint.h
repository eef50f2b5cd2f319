#ifndef TRAIND_WORKER_DATA_FINGERPRINT_H_
#define TRAIND_WORKER_DATA_FINGERPRINT_H_

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <string_view>

#include "common/random.h"

namespace traind {

// A hash of a sequence of texts. It decides which rows are held out, so it must never change.
class Fingerprint {
 public:
  Fingerprint& Add(std::string_view bytes) {
    value_ = Mix(value_, bytes.size());
    for (size_t at = 0; at < bytes.size(); at += sizeof(uint64_t)) {
      uint64_t word = 0;
      std::memcpy(&word, bytes.data() + at, std::min(sizeof(word), bytes.size() - at));
      value_ = Mix(value_, word);
    }
    return *this;
  }

  uint64_t value() const { return value_; }

 private:
  uint64_t value_ = 0;
};

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_FINGERPRINT_H_
