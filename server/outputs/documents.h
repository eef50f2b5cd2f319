#ifndef TRAIND_SERVER_OUTPUTS_DOCUMENTS_H_
#define TRAIND_SERVER_OUTPUTS_DOCUMENTS_H_

#include <cstdint>
#include <optional>
#include <string>

#include "job/report/scores.h"
#include "traind/v1/job.pb.h"

// The text of the JSON files in `output.dir`.
namespace traind::server {

struct StepTotals {
  int64_t tokens = 0;
  double seconds = 0;
  std::optional<double> first_loss;
  std::optional<Scores> last_scores;
  // Unset where the job exported no adapter.
  std::optional<Scores> exported_scores;

  void Add(const v1::Step& step);
};

std::string MetricsLine(const v1::Step& step);
std::string DeltaLines(const v1::Step& step, const v1::Preparation& preparation);
std::string Summary(const v1::Job& job, const StepTotals& totals);

}  // namespace traind::server

#endif  // TRAIND_SERVER_OUTPUTS_DOCUMENTS_H_
