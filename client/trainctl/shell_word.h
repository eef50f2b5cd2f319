#ifndef TRAIND_CLIENT_TRAINCTL_SHELL_WORD_H_
#define TRAIND_CLIENT_TRAINCTL_SHELL_WORD_H_

#include <algorithm>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace traind::trainctl {

// Quotes `text` for a shell, where it needs that.
inline std::string ShellWord(const std::string& text) {
  const auto plain = [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("/._-:", c); };
  if (!text.empty() && std::ranges::all_of(text, plain)) return text;
  return absl::StrCat("'", absl::StrReplaceAll(text, {{"'", R"('\'')"}}), "'");
}

}  // namespace traind::trainctl

#endif  // TRAIND_CLIENT_TRAINCTL_SHELL_WORD_H_
