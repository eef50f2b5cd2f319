#include "common/report/report.h"

#include "client/output_folder.h"
#include "client/paths.h"
#include "client/trainctl/console.h"
#include "client/trainctl/session.h"
#include "client/trainctl/verbs.h"
#include "client/views/json.h"
#include "client/views/wording.h"
#include "common/status_macros.h"

namespace traind::trainctl {
namespace {

namespace fs = std::filesystem;

// A file with the default name is an earlier report of the same job, so it is replaced unasked.
absl::StatusOr<Path> Destination(const Arguments& arguments) {
  std::error_code ignored;
  Path path = fs::current_path(ignored) / arguments.out;
  const bool in_folder = !path.has_filename() || fs::is_directory(path, ignored);
  if (in_folder) path /= client::DefaultFolderName("report", arguments.job_id) + ".html";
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

absl::StatusOr<std::string> PageOf(const v1::Job& job, const client::Client& client) {
  v1::WatchJobRequest request;
  request.set_job_id(job.id());
  request.set_stop_at_present(true);
  report::History history(job);
  RETURN_IF_ERROR(client.Watch(request, [&](const v1::Event& event) { history.Add(event); }));
  return report::Page(job, history);
}

}  // namespace

absl::Status Report(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const Path path, Destination(arguments));
  ASSIGN_OR_RETURN(const auto session, Session::ForJob(arguments));
  ASSIGN_OR_RETURN(const v1::Job job, session->client().Get(arguments.job_id));
  ASSIGN_OR_RETURN(const std::string page, PageOf(job, session->client()));
  RETURN_IF_ERROR(CreateFolders(path.parent_path()));
  RETURN_IF_ERROR(WriteFile(path, page));
  PrintResult(arguments.json ? views::JsonObject()
                                   .Set("id", job.id())
                                   .Set("state", views::StateName(job.state()))
                                   .Set("steps", job.last_step().step())
                                   .Set("report", path.native())
                                   .Line()
                             : Printable(client::ShownPath(path)) + "\n");
  return absl::OkStatus();
}

}  // namespace traind::trainctl
