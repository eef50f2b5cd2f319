#ifndef TRAIND_JOB_REPORT_TRIALS_H_
#define TRAIND_JOB_REPORT_TRIALS_H_

#include <string>
#include <string_view>
#include <vector>

#include "job/report/merit.h"
#include "job/report/scores.h"
#include "traind/v1/job.pb.h"

// What the coordinator and its clients both need to know of a sweep's trials.
namespace traind {

// Such as "3fa85f6457-2". No other id has a dash.
std::string TrialId(std::string_view sweep_id, int number);
// The sweep's id for a trial's, and any other id as it is.
std::string TopJobId(std::string_view job_id);

// Adds a `sweep` event to those before it.
void ApplySweepChange(const v1::Sweep& change, v1::Sweep& sweep);
// Brings the state, the steps and the scores up to date.
void FollowJob(const v1::Job& job, v1::Trial& trial);
void SetScores(const Scores& scores, v1::Trial& trial);

// Takes a choice of `sweep.metric`. The empty name is the loss.
Metric MetricNamed(std::string_view name);
std::string_view NameOf(Metric metric);
// Such as "exact match".
std::string LabelOf(Metric metric);
// The loss for any job that is no sweep.
Metric MetricOf(const v1::Job& job);

// Without an evaluation, its loss is the last step's training loss.
Merit MeritOf(const v1::Trial& trial, Metric metric);
Merit MeritAtRung(const v1::Trial& trial, int rung, Metric metric);
// Those that succeeded come first and those that failed last, and otherwise the best.
bool RanksBefore(const v1::Trial& a, const v1::Trial& b, Metric metric);
std::vector<v1::Trial> Ranked(const v1::Sweep& sweep, Metric metric);
// Such as "an exact match of 87.5% and an evaluation loss of 0.1234".
std::string EvaluationText(const Merit& merit, Metric metric);

// Such as "lora.r=8 train.learning_rate=0.001". It may hold any character.
std::string SettingsText(const v1::Trial& trial);
// A line of the sweep's log; empty where only steps were taken.
std::string NarrateTrial(const v1::Trial& before, const v1::Trial& after, Metric metric);

}  // namespace traind

#endif  // TRAIND_JOB_REPORT_TRIALS_H_
