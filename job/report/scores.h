#ifndef TRAIND_JOB_REPORT_SCORES_H_
#define TRAIND_JOB_REPORT_SCORES_H_

#include <cstdint>
#include <optional>

#include "traind/v1/job.pb.h"

// A job's evaluations before and after training.
namespace traind {

struct Scores {
  int64_t step = 0;
  double loss = 0;
  // Jobs of earlier releases may lack these.
  std::optional<double> exact_match, token_accuracy;
  // Empty but for preferences.
  v1::Rewards rewards;
};

// Nothing where the step was not evaluated.
std::optional<Scores> ScoresOf(const v1::Step& step);
Scores ScoresOf(const v1::Evaluation& baseline);
// Of step 0.
std::optional<Scores> ScoresBefore(const v1::Job& job);
// Of the exported adapter or, until there is one, of the job's last step.
std::optional<Scores> ScoresAfter(const v1::Job& job);

// For a caller that has the job's steps, in order: brings `after` up to date with one of them. That
// gives a job under way its latest evaluation, and an older job the scores that its outcome lacks.
void FollowScores(const v1::Job& job, const v1::Step& step, std::optional<Scores>& after);

}  // namespace traind

#endif  // TRAIND_JOB_REPORT_SCORES_H_
