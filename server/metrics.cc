#include "server/metrics.h"

#include "server/jobs/job_state.h"

namespace traind::server {
namespace {

void MeasureStates(JobStore& store, Scrape& scrape) {
  absl::StatusOr<std::map<v1::JobState, int64_t>> counts = store.CountByState();
  if (!counts.ok()) return;
  for (int number = v1::JOB_STATE_QUEUED; number <= v1::JobState_MAX; ++number) {
    const auto state = static_cast<v1::JobState>(number);
    scrape.Gauge("traind_jobs", "Jobs in each state.", (*counts)[state],
                 {{"state", StateName(state)}});
  }
}

void MeasureCluster(const Cluster& cluster, Scrape& scrape) {
  const std::vector<v1::Worker> workers = cluster.List();
  scrape.Gauge("traind_workers", "Workers with a lease.", workers.size());
  scrape.Counter("traind_workers_lost_total", "Workers whose lease ran out.",
                 cluster.workers_lost());
  for (const v1::DeviceKind kind : {v1::DEVICE_KIND_CPU, v1::DEVICE_KIND_CUDA}) {
    int slots = 0;
    int free = 0;
    for (const v1::Worker& worker : workers) {
      if (worker.device() != kind) continue;
      slots += worker.slots();
      free += worker.free_slots();
    }
    const Scrape::Labels labels = {{"device", kind == v1::DEVICE_KIND_CPU ? "cpu" : "cuda"}};
    scrape.Gauge("traind_slots", "Slots for ranks.", slots, labels);
    scrape.Gauge("traind_free_slots", "Slots that no rank holds.", free, labels);
  }
}

void MeasureStep(const v1::Step& step, const Scrape::Labels& labels, Scrape& scrape) {
  scrape.Gauge("traind_job_loss", "The last step's loss.", step.loss(), labels);
  scrape.Gauge("traind_job_grad_norm", "The last step's gradient norm.", step.grad_norm(), labels);
  scrape.Gauge("traind_job_learning_rate", "The last step's rate.", step.learning_rate(), labels);
  scrape.Gauge("traind_job_step_seconds", "The last step's time.", step.step_seconds(), labels);
  scrape.Gauge("traind_job_tokens_per_second", "The last step's speed.",
               static_cast<double>(step.tokens()) / step.step_seconds(), labels);
}

void MeasureJob(const v1::Job& job, Scrape& scrape) {
  Scrape::Labels labels = {{"job_id", job.id()}};
  scrape.Gauge("traind_job_step", "Steps done.", job.last_step().step(), labels);
  scrape.Gauge("traind_job_planned_steps", "Steps in all.", job.preparation().total_steps(),
               labels);
  if (job.has_last_step()) MeasureStep(job.last_step(), labels, scrape);
  for (const v1::RankUsage& usage : job.usage()) {
    labels["rank"] = std::to_string(usage.rank());
    scrape.Gauge("traind_rank_peak_host_bytes", "A rank's peak resident memory.",
                 usage.peak_host_bytes(), labels);
    scrape.Gauge("traind_rank_peak_device_bytes", "A rank's peak GPU memory.",
                 usage.peak_device_bytes(), labels);
    scrape.Counter("traind_rank_wait_seconds_total", "Time that a rank has waited for others.",
                   usage.wait_seconds(), labels);
  }
}

}  // namespace

void Measure(const Service& service, Scrape& scrape) {
  MeasureStates(*service.store, scrape);
  MeasureCluster(*service.cluster, scrape);
  const Journal::Totals totals = service.journal->totals();
  scrape.Counter("traind_steps_total", "Optimizer steps of all jobs.", totals.steps);
  scrape.Counter("traind_tokens_total", "Tokens that all jobs have processed.", totals.tokens);
  scrape.Gauge("traind_watchers", "Open streams of events or logs.", totals.followers);
  for (const v1::Job& job : service.coordinator->ListRunning()) MeasureJob(job, scrape);
}

}  // namespace traind::server
