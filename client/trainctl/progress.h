#ifndef TRAIND_CLIENT_TRAINCTL_PROGRESS_H_
#define TRAIND_CLIENT_TRAINCTL_PROGRESS_H_

#include <cstdio>
#include <functional>
#include <optional>
#include <string>

#include "absl/time/time.h"
#include "client/terminal/live_region.h"
#include "client/trainctl/session.h"
#include "client/views/pace.h"

namespace traind::trainctl {

// An error ends the wait.
using EventListener = std::function<absl::Status(const v1::Event&)>;

// Shows a job's progress on `stream`, live on a terminal and as lines elsewhere, until it ends.
// Events up to `after_sequence` make no lines, but the live view needs them.
absl::StatusOr<v1::Job> Follow(Session& session, const v1::Job& job, std::FILE* stream,
                               int64_t after_sequence = 0, const EventListener& listener = {});

// Shows a transfer on standard error, once it has lasted long enough to be worth it.
class TransferMeter {
 public:
  explicit TransferMeter(std::string what);
  ~TransferMeter() { region_.Draw({}); }

  TransferProgress progress();
  void Show(int64_t done, int64_t total);
  // Has the next Show draw at once, if there is a terminal to erase it from.
  void Hurry();

 private:
  const std::string what_;
  // The pace counts from the first byte done, since a wait before it says nothing of the rest.
  views::Pace pace_;
  absl::Time shown_;
  terminal::LiveRegion region_{stderr};
};

// A TransferMeter for each phase of a validation or preview in turn.
class PhaseMeter {
 public:
  void Show(const v1::Progress& progress);
  void Erase() { meter_.reset(); }

 private:
  v1::Progress last_;
  std::optional<TransferMeter> meter_;
};

absl::StatusOr<v1::JobInputs> UploadWithMeter(const Session& session, const v1::JobSpec& spec);

}  // namespace traind::trainctl

#endif  // TRAIND_CLIENT_TRAINCTL_PROGRESS_H_
