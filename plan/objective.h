#ifndef TRAIND_PLAN_OBJECTIVE_H_
#define TRAIND_PLAN_OBJECTIVE_H_

namespace traind {

// What a job's rows hold: an answer to learn, a better and a worse one, or one that is labelled
// good or bad.
enum class RowKind { kAnswer, kPair, kLabelled };

enum class ObjectiveKind { kSft, kDpo, kIpo, kSimpo, kOrpo, kKto };

// As the job's keys of the same names.
struct ObjectiveOptions {
  ObjectiveKind kind = ObjectiveKind::kSft;
  double beta = 0;
  double label_smoothing = 0;
  double sft_weight = 0;
  double simpo_gamma = 0;
  double desirable_weight = 0;
  double undesirable_weight = 0;

  RowKind row_kind() const {
    if (kind == ObjectiveKind::kSft) return RowKind::kAnswer;
    return kind == ObjectiveKind::kKto ? RowKind::kLabelled : RowKind::kPair;
  }
  // Whether rewards are measured against the model that the job starts from.
  bool has_reference() const {
    return kind == ObjectiveKind::kDpo || kind == ObjectiveKind::kIpo ||
           kind == ObjectiveKind::kKto;
  }
};

}  // namespace traind

#endif  // TRAIND_PLAN_OBJECTIVE_H_
