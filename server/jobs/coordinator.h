#ifndef TRAIND_SERVER_JOBS_COORDINATOR_H_
#define TRAIND_SERVER_JOBS_COORDINATOR_H_

#include <list>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/cluster/cluster.h"
#include "server/jobs/active_job.h"
#include "server/jobs/journal.h"
#include "server/store/blob_store.h"
#include "traind/v1/job_service.pb.h"

namespace traind::server {

// Takes jobs from submission to their end. One thread applies the scheduler's decisions; another
// writes the outputs of jobs that are ending, which can take a while. Thread-safe.
class Coordinator {
 public:
  // Takes up the jobs that `store` has, and starts.
  static absl::StatusOr<std::unique_ptr<Coordinator>> Start(JobStore& store, BlobStore& blobs,
                                                            Journal& journal, Cluster& cluster);
  // Completes the endings that are already known.
  ~Coordinator();

  absl::StatusOr<v1::Job> Submit(const v1::SubmitJobRequest& request);
  absl::StatusOr<v1::Job> Get(const std::string& id);
  absl::StatusOr<JobPage> List(int64_t start, int64_t count);
  std::vector<v1::Job> ListRunning();
  // Returns at once; the job ends when its processes have.
  void Cancel(const std::string& id);

  // Errors are as JobService documents them.
  absl::StatusOr<v1::Job> Pause(const std::string& id);
  absl::StatusOr<v1::Job> Resume(const v1::ResumeJobRequest& request);

 private:
  using Jobs = std::list<ActiveJob>;

  Coordinator(JobStore& store, BlobStore& blobs, Journal& journal, Cluster& cluster)
      : store_(store), blobs_(blobs), journal_(journal), cluster_(cluster) {}

  absl::Status Recover();
  ActiveJob& Add(JobRecord record) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  ActiveJob* Find(const std::string& id) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::StatusOr<v1::Job> Change(const std::string& id,
                                 const std::function<absl::Status(ActiveJob&)>& change);
  absl::Status Hear(const std::string& id, int64_t gang, const Gang::Updates& updates);
  void Advance();
  void ScheduleJobs() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void PublishEndings();
  absl::Status Publish(v1::Job job, Ending ending);

  JobStore& store_;
  BlobStore& blobs_;
  Journal& journal_;
  Cluster& cluster_;
  Signal job_ending_;

  absl::Mutex mutex_;
  // Oldest first.
  Jobs jobs_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, Jobs::iterator> by_id_ ABSL_GUARDED_BY(mutex_);
  // Jobs from before a restart are not scheduled until the workers have had time to return.
  absl::Time schedule_from_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  // When the scheduler last ran, and the changes that it had seen.
  absl::Time schedule_time_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  int64_t scheduled_changes_ ABSL_GUARDED_BY(mutex_) = 0;

  std::jthread driver_;
  std::jthread publisher_;
};

}  // namespace traind::server

#endif  // TRAIND_SERVER_JOBS_COORDINATOR_H_
