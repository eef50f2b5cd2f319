#ifndef TRAIND_JOB_SCORING_SCORER_H_
#define TRAIND_JOB_SCORING_SCORER_H_

#include <cstdint>
#include <map>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "traind/v1/reports.pb.h"

namespace traind::scoring {

// The scores of predictions. They are taken one at a time, since all may not fit in memory, and
// their order makes no difference.
class Scorer {
 public:
  void Add(const v1::Prediction& row);
  v1::PredictionScores scores() const;

 private:
  struct LabelCounts {
    int64_t expected = 0;
    int64_t correct = 0;
  };
  struct ValueCounts {
    int64_t expected = 0;
    int64_t parsed = 0;
    int64_t equal = 0;
  };

  void AddAnswer(const v1::Prediction& answer);
  void AddLabel(const v1::Prediction& answer);
  void ScoreLabels(v1::PredictionScores& scores) const;

  int64_t rows_ = 0, correct_rows_ = 0, answers_ = 0, cut_off_ = 0;
  // False once the expected answers are too many or too long.
  bool may_be_labels_ = true;
  std::map<std::string, LabelCounts> labels_;
  // Any short answer may turn out to be a label.
  absl::flat_hash_map<std::string, int64_t> predicted_;
  ValueCounts json_, tool_calls_;
};

}  // namespace traind::scoring

#endif  // TRAIND_JOB_SCORING_SCORER_H_
