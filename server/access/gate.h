#ifndef TRAIND_SERVER_ACCESS_GATE_H_
#define TRAIND_SERVER_ACCESS_GATE_H_

#include <memory>
#include <string_view>

#include "absl/status/statusor.h"
#include "server/access/tokens.h"
#include "traind/v1/job.pb.h"

namespace traind::server {

enum class Action { kView, kSubmit, kDownload, kUpload, kWork };

// Decides who may do what. Without tokens, everyone is an admin with no name, and may work too.
// Thread-safe.
class Gate {
 public:
  Gate(std::unique_ptr<TokenFile> tokens, int submitter_priority)
      : tokens_(std::move(tokens)), submitter_priority_(submitter_priority) {}

  // `authorization` is the call's header of that name.
  absl::StatusOr<Caller> Admit(std::string_view authorization, Action action) const;

  // For a caller who was admitted to submit.
  absl::Status CheckPriority(const Caller& caller, const v1::JobSpec& spec) const;
  static absl::Status CheckOwner(const Caller& caller, const v1::Job& job);

 private:
  const std::unique_ptr<TokenFile> tokens_;
  const int submitter_priority_;
};

}  // namespace traind::server

#endif  // TRAIND_SERVER_ACCESS_GATE_H_
