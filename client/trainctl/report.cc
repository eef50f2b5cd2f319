#include "job/report/report.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "client/output_folder.h"
#include "client/paths.h"
#include "client/trainctl/console.h"
#include "client/trainctl/session.h"
#include "client/trainctl/verbs.h"
#include "client/views/comparison.h"
#include "client/views/json.h"
#include "client/views/wording.h"
#include "common/status_macros.h"
#include "job/report/trials.h"
#include "job/spec/job_spec.h"

namespace traind::trainctl {
namespace {

namespace fs = std::filesystem;

// A file with the default name is an earlier report of the same job, so it is replaced unasked.
absl::StatusOr<Path> Destination(const Arguments& arguments, const std::string& default_name) {
  std::error_code ignored;
  Path path = fs::current_path(ignored) / arguments.out;
  const bool in_folder = !path.has_filename() || fs::is_directory(path, ignored);
  if (in_folder) path /= default_name + ".html";
  const fs::file_status old = fs::symlink_status(path, ignored);
  if (fs::exists(old) && !fs::is_regular_file(old)) {
    return BadInput(client::ShownPath(path), " is not a plain file; give --out another name");
  }
  if (fs::exists(old) && !in_folder && !arguments.overwrite) {
    return BadInput(client::ShownPath(path), " exists; choose another name, or pass --overwrite");
  }
  RETURN_IF_ERROR(client::OutputFolder(path.parent_path(), /*overwrite=*/true).Check());
  return path;
}

absl::Status ReadEvents(const client::Client& client, const std::string& job_id, bool with_deltas,
                        const client::Sink<v1::Event>& sink) {
  v1::WatchJobRequest request;
  request.set_job_id(job_id);
  request.set_stop_at_present(true);
  request.set_omit_deltas(!with_deltas);
  return client.Watch(request, sink);
}

absl::Status AddRun(const client::Client& client, report::Run run, std::vector<report::Run>& runs) {
  const auto same = [&](const report::Run& other) { return other.job().id() == run.job().id(); };
  if (std::ranges::any_of(runs, same)) return absl::OkStatus();
  RETURN_IF_ERROR(ReadEvents(client, run.job().id(), /*with_deltas=*/false,
                             [&](const v1::Event& event) { run.Add(event); }));
  runs.push_back(std::move(run));
  return absl::OkStatus();
}

// A sweep stands for its trials.
absl::Status AddRuns(const client::Client& client, const v1::Job& job,
                     std::vector<report::Run>& runs) {
  if (!job.has_sweep()) return AddRun(client, report::Run(job), runs);
  for (const v1::Trial& trial : job.sweep().trials()) {
    ASSIGN_OR_RETURN(v1::Job trial_job, client.Get(trial.job_id()));
    RETURN_IF_ERROR(AddRun(client, report::Run(std::move(trial_job), trial), runs));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> PageOf(const v1::Job& job, const client::Client& client) {
  if (job.has_sweep()) {
    std::vector<report::Run> runs;
    RETURN_IF_ERROR(AddRuns(client, job, runs));
    report::Rank(runs, MetricOf(job));
    return report::ComparisonPage(runs, MetricOf(job), &job);
  }
  report::History history(job);
  RETURN_IF_ERROR(ReadEvents(client, job.id(), /*with_deltas=*/true,
                             [&](const v1::Event& event) { history.Add(event); }));
  return report::Page(job, history);
}

absl::Status WritePage(const Path& path, const std::string& page) {
  RETURN_IF_ERROR(CreateFolders(path.parent_path()));
  return WriteFile(path, page);
}

}  // namespace

absl::Status Report(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Path path,
                   Destination(arguments, client::DefaultFolderName("report", arguments.job_id)));
  ASSIGN_OR_RETURN(const auto session, Session::ForJob(arguments));
  ASSIGN_OR_RETURN(const v1::Job job, session->client().Get(arguments.job_id));
  ASSIGN_OR_RETURN(const std::string page, PageOf(job, session->client()));
  RETURN_IF_ERROR(WritePage(path, page));
  PrintResult(arguments.json ? views::JsonLine({{"id", job.id()},
                                                {"state", views::StateName(job.state())},
                                                {"steps", job.last_step().step()},
                                                {"report", path.native()}})
                             : Printable(client::ShownPath(path)) + "\n");
  return absl::OkStatus();
}

absl::Status Compare(const Arguments& arguments) {
  Path path;
  if (!arguments.out.empty()) {
    const std::string name = client::DefaultFolderName("compare", arguments.job_ids.front());
    ASSIGN_OR_RETURN(path, Destination(arguments, name));
  }
  std::vector<report::Run> runs;
  v1::Job job;
  std::optional<Metric> chosen;
  if (arguments.compared_metric) chosen = MetricNamed(*arguments.compared_metric);
  for (const std::string& id : arguments.job_ids) {
    ASSIGN_OR_RETURN(const auto session, Session::ForJob(arguments, id));
    ASSIGN_OR_RETURN(job, session->client().Get(id));
    RETURN_IF_ERROR(AddRuns(session->client(), job, runs));
    if (!chosen && job.has_sweep()) chosen = MetricOf(job);
  }
  const auto rewarded = std::ranges::count_if(
      runs, [](const report::Run& run) { return LearnsPreferences(run.job().spec()); });
  if (chosen == Metric::kRewardAccuracy && rewarded == 0) {
    return BadInput(
        "--metric reward_accuracy needs jobs that learn from preferences, and these are "
        "supervised; choose loss or exact_match");
  }
  // The losses of two objectives, or of two betas, cannot be compared.
  const Metric metric =
      chosen.value_or(rewarded == std::ssize(runs) ? Metric::kRewardAccuracy : Metric::kLoss);
  // A sweep says itself what differs, which leaves out the defaults that follow from that.
  const bool one_sweep = arguments.job_ids.size() == 1 && job.has_sweep();
  if (!one_sweep) report::FindDifferences(runs);
  report::Rank(runs, metric);
  if (!path.empty()) {
    RETURN_IF_ERROR(
        WritePage(path, report::ComparisonPage(runs, metric, one_sweep ? &job : nullptr)));
    Note("Wrote " + client::ShownPath(path));
  }
  PrintResult(arguments.json ? views::JsonLine(report::ComparisonJson(runs, metric))
                             : views::Comparison(runs, metric, ResultScreen()));
  return absl::OkStatus();
}

}  // namespace traind::trainctl
