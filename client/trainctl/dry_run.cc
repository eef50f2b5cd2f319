#include "client/job_file/job_file.h"
#include "client/job_files.h"
#include "client/trainctl/console.h"
#include "client/trainctl/devices.h"
#include "client/trainctl/progress.h"
#include "client/trainctl/verbs.h"
#include "client/views/json.h"
#include "client/views/plan_report.h"
#include "client/views/preview.h"
#include "client/views/sweep.h"
#include "common/status_macros.h"

namespace traind::trainctl {
namespace {

constexpr int64_t kPreviewRows = 5;

// Fills the request's spec and inputs. Work that needs no device starts no GPU.
template <typename Request>
Session::Result Prepare(const Arguments& arguments, bool needs_devices, Request& request) {
  ASSIGN_OR_RETURN(const client::JobFile file,
                   client::ReadJobFile(arguments.job_file, arguments.overrides));
  v1::JobSpec& spec = *request.mutable_spec() = file.spec;
  v1::ResourceSpec any_cpu;
  any_cpu.set_device("cpu");
  ASSIGN_OR_RETURN(
      std::unique_ptr<Session> session,
      Session::ForNewWork(arguments, needs_devices ? *spec.mutable_resources() : any_cpu, spec));
  ASSIGN_OR_RETURN(*request.mutable_inputs(), UploadWithMeter(*session, spec));
  return session;
}

void NotePreviewEnd(const v1::PreviewJobResponse& last, bool eval, int64_t rows_shown) {
  const v1::DataReport& data = eval ? last.preparation().eval() : last.preparation().train();
  for (const std::string& warning : last.warnings()) Note("warning: " + warning);
  Note(absl::StrCat("Read as ", data.reading(), "."));
  Note(absl::StrCat("Showed ", rows_shown, " of ", views::DataCounts(data),
                    rows_shown < data.rows() ? "; --rows shows more." : "."));
}

}  // namespace

absl::Status Validate(const Arguments& arguments) {
  v1::ValidateJobRequest request;
  if (arguments.devices) {
    ASSIGN_OR_RETURN(const std::vector<int64_t> devices, ParseDevices(*arguments.devices));
    request.mutable_gpu_bytes()->Assign(devices.begin(), devices.end());
  }
  ASSIGN_OR_RETURN(const auto session, Prepare(arguments, !arguments.devices, request));
  PhaseMeter meter;
  const auto show = [&](const v1::Progress& progress) { meter.Show(progress); };
  ASSIGN_OR_RETURN(const v1::ValidateJobResponse validation,
                   session->client().Validate(request, show));
  meter.Erase();
  if (request.spec().output().has_dir()) {
    const client::OutputFolder folder(request.spec().output().dir(), false);
    absl::Status usable = client::CheckInputsSpared(request.spec(), folder);
    usable.Update(folder.Check());
    if (!usable.ok()) Note(absl::StrCat("warning: ", usable.message()));
  }
  PrintResult(arguments.json ? views::JsonLine(MessageJson(validation))
                             : views::PlannedTrials(validation, ResultScreen()) +
                                   views::PlanReport(validation, ResultScreen()));
  return absl::OkStatus();
}

absl::Status Preview(const Arguments& arguments) {
  v1::PreviewJobRequest request;
  request.set_max_rows(arguments.rows.value_or(arguments.json ? 0 : kPreviewRows));
  request.set_decode(!arguments.json);
  request.set_eval(arguments.previews_eval);
  request.set_progress(true);
  ASSIGN_OR_RETURN(const auto session, Prepare(arguments, /*needs_devices=*/false, request));
  const terminal::Screen screen = ResultScreen();
  int64_t rows = 0;
  PhaseMeter meter;
  return session->client().Preview(request, [&](const v1::PreviewJobResponse& response) {
    const bool last = response.has_preparation();
    if (response.rows().empty() && !last) return meter.Show(response.progress());
    meter.Erase();
    std::string text;
    for (const v1::PreviewRow& row : response.rows()) {
      if (++rows == 1 && !arguments.json) text += views::PreviewLegend(screen);
      text += arguments.json ? views::PreviewJsonLine(row) : views::PreviewText(row, rows, screen);
    }
    PrintResult(last && !arguments.json ? text + "\n" : text);
    if (last) NotePreviewEnd(response, request.eval(), rows);
  });
}

}  // namespace traind::trainctl
