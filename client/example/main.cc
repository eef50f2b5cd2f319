// Runs a job on a coordinator, prints each step's loss, and fetches the results.

#include <iostream>

#include "client/client.h"
#include "client/job_file/job_file.h"
#include "client/job_files.h"
#include "client/job_state.h"
#include "common/status_macros.h"

namespace {

namespace client = traind::client;
namespace v1 = traind::v1;

void PrintStep(const v1::Event& event) {
  if (!event.has_step()) return;
  std::cout << "step " << event.step().step() << " loss " << event.step().loss() << std::endl;
}

absl::Status RunJob(const char* address, const char* job_file, const char* results) {
  ASSIGN_OR_RETURN(const client::JobFile file, client::ReadJobFile(job_file, {}));
  const client::OutputFolder folder(std::filesystem::absolute(results), /*overwrite=*/false);
  RETURN_IF_ERROR(folder.Check());
  ASSIGN_OR_RETURN(const client::Client coordinator,
                   client::Client::Connect(address, traind::DialOptions::FromEnvironment()));

  v1::SubmitJobRequest request;
  *request.mutable_spec() = file.spec;
  ASSIGN_OR_RETURN(*request.mutable_inputs(), client::UploadInputs(coordinator, file.spec));
  ASSIGN_OR_RETURN(const v1::Job submitted, coordinator.Submit(request));
  ASSIGN_OR_RETURN(const v1::Job ended, coordinator.Wait(submitted.id(), PrintStep));
  RETURN_IF_ERROR(client::OutcomeOf(ended));
  return client::FetchResults(coordinator, ended.id(), folder).status();
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 4) {
    std::cerr << "usage: run_job HOST:PORT JOB_FILE RESULTS_FOLDER\n";
    return 2;
  }
  const absl::Status status = RunJob(argv[1], argv[2], argv[3]);
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
