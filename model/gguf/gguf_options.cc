#include "model/gguf/gguf_options.h"

namespace traind {

std::string_view NameOf(GgufType type) {
  constexpr std::string_view kNames[] = {"fp32", "fp16", "bf16", "q8_0"};
  return kNames[static_cast<int>(type)];
}

}  // namespace traind
