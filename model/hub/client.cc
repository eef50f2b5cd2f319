#include "model/hub/client.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "common/bytes.h"
#include "common/printable.h"
#include "common/status_macros.h"
#include "model/json.h"

namespace traind::hub {
namespace {

constexpr int64_t kMaxAnswerBytes = 16 * kMiB;
constexpr absl::Duration kFirstPause = absl::Milliseconds(500);
constexpr absl::Duration kLongestPause = absl::Seconds(30);
// A shorter wait is no news.
constexpr absl::Duration kLongWait = absl::Seconds(2);
constexpr size_t kMaxReasonBytes = 400;
constexpr long kTooManyRequests = 429;

// An etag becomes a file's name.
bool IsPlainEtag(const std::string& etag) {
  return !etag.empty() && etag.size() <= 128 &&
         std::ranges::all_of(etag, [](char c) { return absl::ascii_isalnum(c) || c == '-'; });
}

// Those that huggingface_hub tries again.
bool IsBusy(const Response& response) {
  constexpr long kStatuses[] = {408, kTooManyRequests, 500, 502, 503, 504};
  return std::ranges::count(kStatuses, response.status) > 0;
}

// Any answer may have a header such as `RateLimit: "api";r=0;t=55`: the requests that remain, and
// the seconds until the window ends, rounded down.
absl::Duration AskedPause(const Response& response) {
  const std::string limit = absl::StrReplaceAll(response.Header("ratelimit"), {{" ", ""}});
  const std::pair<std::string, std::string> parts = absl::StrSplit(limit, ";r=0;t=");
  int seconds = 0;
  const bool spent =
      response.status == kTooManyRequests &&
      absl::SimpleAtoi(parts.second.substr(0, parts.second.find_first_of(",;")), &seconds);
  return spent ? absl::Seconds(seconds) + absl::Seconds(1) : response.retry_after;
}

absl::Status Unexpected(std::string_view what) {
  return absl::UnavailableError(absl::StrCat("the hub's answer has no usable ", what));
}

}  // namespace

bool IsCommitHash(const std::string& text) {
  return text.size() == 40 && std::ranges::all_of(text, absl::ascii_isxdigit);
}

bool IsAway(const absl::Status& failure) {
  return absl::IsUnavailable(failure) || absl::IsDeadlineExceeded(failure);
}

std::string DescribeAbsence(const absl::Status& failure) {
  return absl::StrCat(
      absl::IsDeadlineExceeded(failure) ? "the hub is busy: " : "the hub cannot be reached: ",
      failure.message());
}

absl::StatusOr<Commit> Client::Resolve(const std::string& revision) const {
  std::string body;
  const auto collect = [&](std::string_view bytes) {
    body += bytes;
    if (std::ssize(body) <= kMaxAnswerBytes) return absl::OkStatus();
    return BadInput("the hub's list of its files is larger than the limit of ",
                    FormatBytes(kMaxAnswerBytes),
                    "; download those that you need, and name them by their paths");
  };
  const std::string path =
      absl::StrCat(type_ == RepoType::kModel ? "/api/models/" : "/api/datasets/", id_, "/revision/",
                   EscapeSegment(revision));
  RETURN_IF_ERROR(Ask({.path = path, .sink = collect}).status());
  const absl::StatusOr<Json> answer = ParseJsonObject(body);
  if (!answer.ok()) return Unexpected("JSON");
  Commit commit{.hash = JsonFields(*answer).Text("sha", "")};
  const Json* files = FindField(*answer, "siblings");
  if (!IsCommitHash(commit.hash) || files == nullptr) return Unexpected("commit and list of files");
  for (const Json& file : *files) commit.files.push_back(JsonFields(file).Text("rfilename", ""));
  return commit;
}

absl::StatusOr<RemoteFile> Client::Describe(const std::string& commit,
                                            const std::string& name) const {
  RemoteFile file{.name = name,
                  .path = absl::StrCat(type_ == RepoType::kModel ? "/" : "/datasets/", id_,
                                       "/resolve/", commit)};
  for (const Path& part : Path(name))
    absl::StrAppend(&file.path, "/", EscapeSegment(part.native()));
  // A large file lives on another host, whose ETag is no hash of it. The hub describes the file in
  // its redirect there, which comes after any that leads to a renamed repository.
  std::string etag;
  std::string size;
  const auto follow = [&](const Response& redirect) {
    if (etag.empty()) etag = redirect.Header("x-linked-etag");
    size = redirect.Header("x-linked-size");
    return etag.empty() || size.empty();
  };
  ASSIGN_OR_RETURN(const Response response, Ask({.path = file.path, .follow = follow}));
  if (follow(response)) {
    if (etag.empty()) etag = response.Header("etag");
    size = response.Header("content-length");
  }
  file.etag = absl::StrReplaceAll(etag, {{"W/", ""}, {"\"", ""}});
  if (!IsPlainEtag(file.etag) || !absl::SimpleAtoi(size, &file.size) || file.size < 0) {
    return Unexpected("etag and size");
  }
  return file;
}

absl::Status Client::Download(const RemoteFile& file, int64_t first_byte,
                              std::function<absl::Status(std::string_view)> sink) const {
  return Ask({.path = file.path, .first_byte = first_byte, .sink = std::move(sink)}).status();
}

absl::StatusOr<Response> Client::Ask(Request request) const {
  request.tick = waiting_.tick;
  const absl::Time start = absl::Now();
  bool warned = false;
  for (absl::Duration usual = kFirstPause;; usual = std::min(2 * usual, kLongestPause)) {
    ASSIGN_OR_RETURN(Response response, Send(settings_, request));
    if (response.status < 400) return response;
    if (!IsBusy(response)) return Explain(response);
    const absl::Duration pause = std::max(usual, AskedPause(response));
    const absl::Duration waited = absl::Now() + pause - start;
    if (waited > waiting_.patience) return absl::DeadlineExceededError(DescribeBusy(response));
    if (waited > kLongWait && !std::exchange(warned, true)) {
      waiting_.warn(absl::StrCat("waiting for the hub: ", DescribeBusy(response)));
    }
    RETURN_IF_ERROR(Sleep(pause));
  }
}

absl::Status Client::Sleep(absl::Duration time) const {
  for (const absl::Time end = absl::Now() + time; absl::Now() < end;) {
    RETURN_IF_ERROR(waiting_.tick());
    absl::SleepFor(absl::Milliseconds(50));
  }
  return absl::OkStatus();
}

std::string Client::DescribeBusy(const Response& response) const {
  const bool limited = response.status == kTooManyRequests;
  std::string text = limited ? "its rate limit is reached" : "it has a fault";
  absl::StrAppend(&text, " (status ", response.status, ")");
  if (const absl::Duration pause = AskedPause(response); pause > absl::ZeroDuration()) {
    absl::StrAppend(&text, ", and it asks for a pause of ", absl::FormatDuration(pause));
  }
  if (limited && settings_.token.empty()) text += "; HF_TOKEN raises the limit";
  return text;
}

absl::Status Client::Explain(const Response& response) const {
  const std::string code = response.Header("x-error-code");
  // The token goes before the text is cut, which could leave a part of it.
  const std::string reason = Printable(
      WithoutToken(response.Header("x-error-message"), settings_).substr(0, kMaxReasonBytes));
  const char* token_cure = settings_.token.empty()
                               ? "set HF_TOKEN where the worker runs"
                               : "check that the worker's HF_TOKEN is valid and may read it";
  if (code == "GatedRepo") {
    return BadInput("it is gated; accept its terms on the hub, and ", token_cure);
  }
  if (code == "RevisionNotFound") return BadInput("the hub has no such revision of it");
  if (code == "EntryNotFound") return BadInput("the hub has no such file");
  if (reason == "Access to this resource is disabled.") {
    return BadInput("the hub has disabled it; use another ",
                    type_ == RepoType::kModel ? "model" : "dataset");
  }
  if (reason == "Invalid credentials in Authorization header") {
    return BadInput("the hub does not accept the worker's HF_TOKEN; give it a new one");
  }
  if (response.status == 403) {
    if (!reason.empty()) return BadInput("the hub refuses it: \"", reason, "\"; ", token_cure);
    const std::string bare = absl::StrCat(
        response.redirected ? "the host that the hub redirects to" : "the hub",
        " answered with status 403 and no reason; check whether a proxy or firewall blocks it");
    // A signed link expires, and each try gets a new one.
    return response.redirected ? absl::UnavailableError(bare) : BadInput(bare);
  }
  if (response.status == 401 || response.status == 404) {
    return BadInput(
        "it was not found on the hub; check its name and revision, or if it is ",
        "private or gated, ", token_cure,
        type_ == RepoType::kModel ? "" : "; if you meant a local file, none has that path");
  }
  return absl::UnavailableError(absl::StrCat("the hub answered with status ", response.status));
}

}  // namespace traind::hub
