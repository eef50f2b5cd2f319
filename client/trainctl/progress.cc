#include "client/trainctl/progress.h"

#include "absl/time/clock.h"
#include "client/job_files.h"
#include "client/views/job_progress.h"
#include "client/views/sweep.h"
#include "client/views/wording.h"
#include "common/bytes.h"
#include "common/printable.h"

namespace traind::trainctl {
namespace {

using terminal::Screen;

constexpr absl::Duration kFrameInterval = absl::Milliseconds(200);
constexpr absl::Duration kLineInterval = absl::Seconds(5);

// A coordinator that cannot write has no event to say so with. Empty while there is room.
std::string FullDiskWarning(const Session& session) {
  if (!session.is_private()) return "";
  const Path& folder = session.cluster()->folder();
  std::error_code error;
  const auto free = static_cast<int64_t>(std::filesystem::space(folder, error).available);
  if (error || free >= kMiB) return "";
  return absl::StrCat("warning: the disk of ", Printable(folder.native()),
                      " is full; make room there, and the job goes on\n");
}

template <typename Progress>
absl::StatusOr<v1::Job> Show(Session& session, const v1::Job& job, std::FILE* stream,
                             int64_t after_sequence, const EventListener& listener) {
  Progress progress(job);
  terminal::LiveRegion region(stream);
  Screen screen = Screen::Of(stream);
  absl::Time drawn = absl::InfinitePast();
  std::string warned;
  absl::Status heard;
  session.OnPulse([&] {
    if (absl::Now() - drawn < kFrameInterval) return heard;
    drawn = absl::Now();
    if (std::string warning = FullDiskWarning(session); warning != warned) {
      warned = std::move(warning);
      region.Draw({}, warned);
    }
    if (!screen.interactive) return heard;
    screen = Screen::Of(stream);
    region.Draw(progress.LiveView(drawn, screen));
    return heard;
  });
  absl::StatusOr<v1::Job> ended = session.Wait(job.id(), [&](const v1::Event& event) {
    if (listener && heard.ok()) heard = listener(event);
    const std::string lines = progress.Apply(event, screen);
    if (!lines.empty() && event.sequence() > after_sequence) region.Draw({}, lines);
  });
  session.OnPulse({});
  region.Draw({}, screen.interactive ? progress.LossCurve(screen) : "");
  return heard.ok() ? ended : heard;
}

}  // namespace

absl::StatusOr<v1::Job> Follow(Session& session, const v1::Job& job, std::FILE* stream,
                               int64_t after_sequence, const EventListener& listener) {
  const auto show = job.has_sweep() ? Show<views::SweepProgress> : Show<views::JobProgress>;
  return show(session, job, stream, after_sequence, listener);
}

TransferMeter::TransferMeter(std::string what) : what_(std::move(what)), shown_(absl::Now()) {}

TransferProgress TransferMeter::progress() {
  return [this](int64_t done, int64_t total) {
    Show(done, total);
    return absl::OkStatus();
  };
}

void TransferMeter::Show(int64_t done, int64_t total) {
  if (pace_.done_at_start == 0) pace_ = {.start = absl::Now(), .done_at_start = done};
  const Screen screen = Screen::Of(stderr);
  if (absl::Now() - shown_ < (screen.interactive ? kFrameInterval : kLineInterval)) return;
  shown_ = absl::Now();
  const std::optional<double> seconds_left = pace_.SecondsLeft(shown_, done, total);
  const std::string line = views::TransferLine(what_, done, total, seconds_left, screen);
  if (screen.interactive) return region_.Draw({line});
  terminal::Write(stderr, line + "\n");
}

void TransferMeter::Hurry() {
  if (Screen::Of(stderr).interactive) shown_ = absl::InfinitePast();
}

void PhaseMeter::Show(const v1::Progress& progress) {
  if (!meter_ || progress.phase() != last_.phase() || progress.done() < last_.done()) {
    meter_.emplace(views::PhaseName(progress.phase()));
    // The next news may be minutes away, while the worker fetches the files.
    meter_->Hurry();
  }
  last_ = progress;
  meter_->Show(progress.done(), progress.total());
}

absl::StatusOr<v1::JobInputs> UploadWithMeter(const Session& session, const v1::JobSpec& spec) {
  TransferMeter meter("uploading the inputs");
  return client::UploadInputs(session.client(), spec, meter.progress());
}

}  // namespace traind::trainctl
