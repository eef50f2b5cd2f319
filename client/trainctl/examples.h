#ifndef TRAIND_CLIENT_TRAINCTL_EXAMPLES_H_
#define TRAIND_CLIENT_TRAINCTL_EXAMPLES_H_

#include <string>
#include <string_view>

namespace traind::trainctl {

// The end of a verb's help, or with "" of trainctl's own.
std::string Examples(std::string_view verb);

}  // namespace traind::trainctl

#endif  // TRAIND_CLIENT_TRAINCTL_EXAMPLES_H_
