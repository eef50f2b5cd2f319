#ifndef TRAIND_WORKER_AGENT_TASK_CONTEXT_H_
#define TRAIND_WORKER_AGENT_TASK_CONTEXT_H_

#include <atomic>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "model/model_folder.h"
#include "worker/agent/coordinator_link.h"
#include "worker/agent/files/model_access.h"
#include "worker/agent/outbox.h"
#include "worker/agent/ranks/idle_gangs.h"
#include "worker/agent/task_watchdog.h"
#include "worker/task/progress_throttle.h"

namespace traind::agent {

class GpuSlots;
class ObjectStorage;

// What the tasks of one worker share.
struct Node {
  const std::string name;
  const CoordinatorLink& link;
  const ModelAccess& models;
  const ObjectStorage& storage;
  const GpuSlots& gpus;
  const Path rank_program;
  const Path scratch;

  std::atomic<int> running_ranks = 0;
  std::atomic<int64_t> started_ranks = 0;
  std::atomic<int64_t> failed_tasks = 0;
  std::atomic<int64_t> warm_starts = 0;
  IdleGangs idle_gangs;
};

// For the hub and object storage. Someone is waiting for the answer to a validation or a preview.
inline constexpr absl::Duration kDryRunPatience = absl::Seconds(5);

// One task's surroundings. Its slow calls end with kCancelled once `stop` is requested.
struct TaskContext {
  Node& node;
  const v1::Task& task;
  // The task's own, and removed when it ends.
  const Path folder;
  Outbox& outbox;
  const std::stop_token stop;
  // Asks the ranks to checkpoint and end.
  const std::stop_token suspend;
  TaskWatchdog& watchdog;
  // How many rounds of Exchange have been answered.
  std::atomic<int64_t>& rounds;
  // The ranks are done, and only their files are left to send.
  std::atomic<bool>& trained;
  ProgressThrottle throttle;
  // Keeps the weights that FetchModel last gave in the cache, until the task ends.
  std::shared_ptr<const void> model_lease;

  absl::Status CheckStop() const;
  // Tells the job's user. The message may quote anything.
  void Warn(std::string_view message) const;
  absl::Status ReportProgress(v1::Phase phase, int64_t done, int64_t total);
  // One rank's part in a round of the rendezvous. It ends early at `cancel`, rather than `stop`.
  absl::StatusOr<v1::ExchangeResponse> Exchange(int rank, int64_t round, const std::string& bytes,
                                                const std::stop_token& cancel) const;

  // Transfers outlast a coordinator that is away, or whose disk is full or failing: they warn once,
  // and keep trying until `stop` or an error from `progress`.

  // Gives the path of the file, which is `name` within the folder. A file that the coordinator has
  // lost, or holds damaged, is kDataLoss.
  absl::StatusOr<Path> Download(const v1::FileRef& file, const Path& name) const;
  // For a file that the job cannot do without. No retry could mend its loss, so that is bad input.
  absl::StatusOr<Path> DownloadInput(const v1::FileRef& file, const Path& name,
                                     std::string_view what = "inputs") const;
  absl::StatusOr<v1::FileRef> Upload(const Path& path, const std::string& name,
                                     const TransferProgress& progress = {}) const;

  // A wait for the hub stops the watchdog, so call `watchdog.Excuse` with zero after the fetch.
  FetchOptions DefaultFetchOptions() const;
  absl::StatusOr<ModelFolder> FetchModel(const v1::ModelSpec& model, bool weights);
  // Nothing where the job names no template file.
  absl::StatusOr<std::optional<std::string>> FetchTemplate() const;
  // Gives InitialAdapterFolder, with the adapter in it.
  absl::StatusOr<Path> FetchInitialAdapter() const;
  // Empty where the job starts afresh.
  Path InitialAdapterFolder() const;
  // Gives a folder with the config and the weights of `evaluation.reference`, which must be set.
  absl::StatusOr<Path> FetchReferenceAdapter() const;
};

}  // namespace traind::agent

#endif  // TRAIND_WORKER_AGENT_TASK_CONTEXT_H_
