#include "server/access/tokens.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/daemon/log.h"
#include "common/sha256.h"
#include "common/status_macros.h"

namespace traind::server {
namespace {

constexpr std::chrono::milliseconds kReadAgainAfter(500);
constexpr size_t kMaxNameBytes = 128;
constexpr std::string_view kRoleNames[] = {"viewer", "submitter", "admin", "worker"};

bool IsNameCharacter(char c) { return absl::ascii_isalnum(c) || absl::StrContains("._-@", c); }

absl::Status AddLine(std::string_view line, std::map<std::string, Caller>& callers) {
  const std::vector<std::string_view> words =
      absl::StrSplit(line.substr(0, line.find('#')), absl::ByAsciiWhitespace(), absl::SkipEmpty());
  if (words.empty()) return absl::OkStatus();
  if (words.size() != 3) return BadInput("a line must be sha256:HEX ROLE NAME");
  const std::string lowered = absl::AsciiStrToLower(words[0]);
  std::string_view hash = lowered;
  if (!absl::ConsumePrefix(&hash, "sha256:") || hash.size() != 64 ||
      !std::ranges::all_of(hash, absl::ascii_isxdigit)) {
    return BadInput("a line must start with sha256: and the token's hash, not the token; ",
                    "trainctl token writes one");
  }
  const auto* role = std::ranges::find(kRoleNames, absl::AsciiStrToLower(words[1]));
  if (role == std::end(kRoleNames)) {
    return BadInput("the role must be viewer, submitter, admin or worker");
  }
  if (words[2].size() > kMaxNameBytes || !std::ranges::all_of(words[2], IsNameCharacter)) {
    return BadInput("a name may have up to ", kMaxNameBytes, " letters, digits and . _ - @");
  }
  const Caller caller{std::string(words[2]), static_cast<Role>(role - kRoleNames)};
  if (callers.emplace(hash, caller).second) return absl::OkStatus();
  return BadInput("an earlier line has the same token; remove one of them");
}

}  // namespace

std::string_view NameOf(Role role) { return kRoleNames[static_cast<int>(role)]; }

TokenList ParseTokens(std::string_view text) {
  TokenList list;
  int number = 0;
  for (const std::string_view line :
       absl::StrSplit(absl::StripPrefix(text, "\xEF\xBB\xBF"), '\n')) {
    ++number;
    const absl::Status added = AddLine(line, list.callers);
    if (!added.ok()) list.problems.push_back(absl::StrCat(number, ": ", added.message()));
  }
  return list;
}

absl::StatusOr<std::unique_ptr<TokenFile>> TokenFile::Open(const Path& path) {
  std::unique_ptr<TokenFile> file(new TokenFile(path));
  absl::MutexLock lock(file->mutex_);
  RETURN_IF_ERROR(file->Read());
  return file;
}

// A file that cannot be read admits nobody, since removing it may be meant to do just that.
absl::Status TokenFile::Read() {
  read_time_ = std::chrono::steady_clock::now();
  const absl::StatusOr<std::string> text = ReadFile(path_);
  TokenList list = ParseTokens(text.value_or(""));
  callers_ = std::move(list.callers);
  if (!text.ok()) return BadInput(text.status().message());
  if (list.problems.empty()) return absl::OkStatus();
  return BadInput(path_.native(), ":", list.problems.front());
}

std::optional<Caller> TokenFile::Find(std::string_view token) {
  const std::string hash = Sha256().Add(token).Finish();
  absl::MutexLock lock(mutex_);
  if (std::chrono::steady_clock::now() - read_time_ > kReadAgainAfter) {
    const absl::Status read = Read();
    if (std::exchange(last_problem_, read) != read && !read.ok()) {
      LogWarning("--tokens-file: ", read.message());
    }
  }
  const auto entry = callers_.find(hash);
  return entry == callers_.end() ? std::nullopt : std::optional(entry->second);
}

}  // namespace traind::server
