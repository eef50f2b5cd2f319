#ifndef TRAIND_WORKER_DATA_TEMPLATES_TEMPLATE_LIMITS_H_
#define TRAIND_WORKER_DATA_TEMPLATES_TEMPLATE_LIMITS_H_

#include <cstddef>

namespace traind {

// For one rendering. The time is the processor's, so that a busy machine refuses nothing.
inline constexpr int kMaxTemplateSeconds = 2;
inline constexpr size_t kMaxTemplateMemory = size_t{256} << 20;
inline constexpr size_t kMaxTemplateOutput = size_t{32} << 20;

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_TEMPLATES_TEMPLATE_LIMITS_H_
