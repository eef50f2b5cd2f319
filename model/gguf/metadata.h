#ifndef TRAIND_MODEL_GGUF_METADATA_H_
#define TRAIND_MODEL_GGUF_METADATA_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "common/status_macros.h"

namespace traind {

inline constexpr char kGgufFile[] = "model.gguf";
inline constexpr char kModelfile[] = "Modelfile";

// The keys of a GGUF file. llama.cpp refuses a value of another type than it expects.
class GgufMetadata {
 public:
  using Value = std::variant<bool, uint32_t, float, std::string, std::vector<bool>,
                             std::vector<int32_t>, std::vector<float>, std::vector<std::string>>;

  void Set(std::string key, Value value) {
    entries_.emplace_back(std::move(key), std::move(value));
  }
  const std::vector<std::pair<std::string, Value>>& entries() const { return entries_; }

 private:
  std::vector<std::pair<std::string, Value>> entries_;
};

// For a model that llama.cpp would not run as it was trained.
inline absl::Status RefuseAsGguf(std::string_view cause) {
  return BadInput("this model cannot be written as GGUF: ", cause,
                  ". Merge it without GGUF, and try llama.cpp's converter, convert_hf_to_gguf.py, "
                  "on the result");
}

}  // namespace traind

#endif  // TRAIND_MODEL_GGUF_METADATA_H_
