#include "worker/model/hub/client.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "common/bytes.h"
#include "common/status_macros.h"
#include "worker/model/json.h"

namespace traind::hub {
namespace {

constexpr int64_t kMaxAnswerBytes = 16 * kMiB;

// An etag becomes a file's name.
bool IsPlainEtag(const std::string& etag) {
  return !etag.empty() && etag.size() <= 128 &&
         std::ranges::all_of(etag, [](char c) { return absl::ascii_isalnum(c) || c == '-'; });
}

// A large file lives on another host, and the hub describes it in the redirect.
bool DescribesLink(const Response& response) {
  return !response.Header("x-linked-etag").empty() && !response.Header("x-linked-size").empty();
}

absl::Status Unexpected(std::string_view what) {
  return absl::UnavailableError(absl::StrCat("the hub's answer has no usable ", what));
}

}  // namespace

bool IsCommitHash(const std::string& text) {
  return text.size() == 40 && std::ranges::all_of(text, absl::ascii_isxdigit);
}

absl::StatusOr<Commit> Client::Resolve(const std::string& revision) const {
  std::string body;
  const auto collect = [&](std::string_view bytes) {
    body += bytes;
    return std::ssize(body) > kMaxAnswerBytes ? Unexpected("size") : absl::OkStatus();
  };
  const std::string path = absl::StrCat("/api/models/", id_, "/revision/", EscapeSegment(revision));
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
                  .path = absl::StrCat("/", id_, "/resolve/", commit, "/", EscapeSegment(name))};
  ASSIGN_OR_RETURN(Response response, Ask({.path = file.path, .follow_redirects = false}));
  if (response.status / 100 == 3 && !DescribesLink(response)) {
    ASSIGN_OR_RETURN(response, Ask({.path = file.path}));
  }
  const bool linked = DescribesLink(response);
  file.etag = absl::StrReplaceAll(response.Header(linked ? "x-linked-etag" : "etag"),
                                  {{"W/", ""}, {"\"", ""}});
  const std::string size = response.Header(linked ? "x-linked-size" : "content-length");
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
  request.tick = tick_;
  ASSIGN_OR_RETURN(Response response, Send(settings_, request));
  if (response.status >= 400) return Explain(response);
  return response;
}

absl::Status Client::Explain(const Response& response) const {
  const std::string code = response.Header("x-error-code");
  const char* token_cure = settings_.token.empty()
                               ? "set HF_TOKEN where the worker runs"
                               : "check that the worker's HF_TOKEN is valid and may read it";
  if (code == "GatedRepo" || response.status == 403) {
    return BadInput("it is gated or closed to you; accept its terms on the hub, and ", token_cure);
  }
  if (code == "RevisionNotFound") return BadInput("the hub has no such revision of it");
  if (code == "EntryNotFound") return BadInput("the hub has no such file");
  if (response.status == 401 || response.status == 404) {
    return BadInput("it was not found on the hub; check its name and revision, or if it is ",
                    "private or gated, ", token_cure);
  }
  return absl::UnavailableError(absl::StrCat("the hub answered with status ", response.status));
}

}  // namespace traind::hub
