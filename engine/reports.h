#ifndef TRAIND_ENGINE_REPORTS_H_
#define TRAIND_ENGINE_REPORTS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "model/gguf/gguf_options.h"
#include "model/tensors.h"

namespace traind::engine {

enum class Phase { kAllocate, kLoad, kCheck, kReference, kTrain, kEvaluate, kPredict, kExport };

struct ModuleDelta {
  ModuleId id;
  float a_delta = 0;
  float b_delta = 0;
  float adapter_norm = 0;
  float adapter_ratio = 0;
  // Before clipping.
  float grad_norm = 0;
};

// As in reports.proto.
struct Rewards {
  std::optional<double> chosen, rejected, margin, accuracy, chosen_loss, kl;
};

// For preferences the loss is the objective's, and the next two are of the better answers.
struct Evaluation {
  // Means over trained tokens.
  double loss = 0;
  double token_accuracy = 0;
  // The share of rows in which every trained token was the first choice.
  double exact_match = 0;
  std::optional<Rewards> rewards;
};

// The fields of metrics.jsonl and deltas.jsonl, the same on every rank but for the times.
struct StepReport {
  int64_t step = 0;
  // Epochs completed after this step, such as 0.25.
  double epoch = 0;
  double loss = 0;
  double grad_norm = 0;
  double learning_rate = 0;
  int64_t tokens = 0;
  // Those that went through the model, with a shared prefix counted once.
  int64_t computed_tokens = 0;
  // Without evaluation.
  double step_seconds = 0;
  std::optional<double> eval_loss;
  double token_accuracy = 0;
  std::optional<double> eval_token_accuracy;
  std::optional<double> eval_exact_match;
  std::optional<Rewards> rewards, eval_rewards;
  // What any reference has in place of `rewards->chosen_loss`. Where the step has no better
  // answer, it is of the others.
  std::optional<double> reference_loss;
  // In the order of LoraConfig::targets.
  std::vector<ModuleDelta> deltas;

  // Some rank was asked to suspend the run, and all have learned that in this step.
  bool suspend = false;

  // This rank's own.
  double wait_seconds = 0;
  int64_t peak_host_bytes = 0;
  int64_t peak_device_bytes = 0;

  // The loss for each token of the answers that are to be learned, whatever the objective.
  double token_loss() const {
    return rewards ? rewards->chosen_loss.value_or(reference_loss.value_or(0)) : loss;
  }
};

struct GuardAlarm {
  // A key of the job's `guards`.
  std::string name;
  // The adapter that shows it most, as the user knows it.
  int layer = 0;
  std::string module;
  std::string message;
  bool stops_job = false;
};

struct SampleAnswer {
  int prompt = 0;
  // Without the token that ended it.
  std::vector<int32_t> tokens;
  bool finished = false;
};

// What a model answers to an evaluation row, greedily.
struct Prediction {
  struct Answer {
    // How many of the row's tokens are its prompt.
    int64_t prompt_tokens = 0;
    // Without the token that ends them.
    std::vector<int32_t> expected, predicted;
    // It used all of its room, and had not ended.
    bool cut_off = false;
    // For preferences, where nothing is predicted. A pair has its chosen answer first.
    std::optional<double> reward;
    bool desirable = true;
  };

  // Its place in the token file, and its tokens.
  int64_t row = 0;
  std::vector<int32_t> ids;
  std::vector<Answer> answers;
};

struct RunOutcome {
  bool stopped_early = false;
  int64_t exported_step = 0;
  std::optional<double> eval_loss, eval_token_accuracy, eval_exact_match;
  std::optional<Rewards> eval_rewards;
};

struct MergeOutcome {
  DType dtype = DType::kF32;
  // The norm of the rounding error in the reopened weights, over the norm of the update; at most 1.
  double update_lost = 0;
  bool into_quantized = false;
  // The share of the adapter's effect on the model's outputs that those weights lack.
  double effect_lost = 0;
  // Says why, where fp32 was written in place of a narrower dtype.
  std::string widened;
  // For a GGUF file, in place of `dtype`.
  std::optional<GgufType> gguf_type;
};

// What a run learned about itself after a step, or before the first at step 0.
struct Finding {
  int64_t step = 0;
  std::variant<GuardAlarm, Evaluation, SampleAnswer, Prediction, RunOutcome, MergeOutcome> kind;
};

// One of the checks that run in every job. A check that fails is reported, and then stops the job.
struct Check {
  enum class Outcome { kPassed, kWarned, kFailed };

  std::string name;
  Outcome outcome = Outcome::kPassed;
  std::string detail;
};

struct OpTime {
  std::string name;
  int64_t calls = 0;
  double seconds = 0;
};

struct RankSummary {
  // The run ended at a checkpoint before its last step, and exported nothing.
  bool suspended = false;
  int64_t base_bytes = 0;
  int64_t planned_bytes = 0;
  // Peak resident memory: before allocating, after loading, and at the end.
  int64_t start_host_bytes = 0;
  int64_t load_peak_host_bytes = 0;
  int64_t peak_host_bytes = 0;
  int64_t peak_device_bytes = 0;
  int64_t checkpoint_bytes_read = 0;
  // Such as "CPU (AVX2, 2 threads)".
  std::string device;
  // "ucc", "nccl" or "none", and the measured rate at which this rank receives a gather.
  std::string transport;
  double transport_bytes_per_second = 0;
  // Fused ops that were replaced by their twins; the same on every rank.
  std::vector<std::string> fallbacks;
  // Where the job is profiled: the steps' time by op, longest first; and Chrome trace events for
  // the first steps, as comma-separated JSON objects whose pid is the rank.
  std::vector<OpTime> profile;
  std::string trace_events;
};

// Hears, on the training thread of every rank, what happens. Calls must be quick.
class Observer {
 public:
  virtual ~Observer() = default;

  // `total` is bytes while loading, steps while training, rows while evaluating or predicting, and
  // 0 where there is no measure.
  virtual void OnProgress(Phase phase, int64_t done, int64_t total) = 0;
  virtual void OnCheck(const Check& check) = 0;
  virtual void OnWarning(const std::string& message) = 0;
  virtual void OnStep(const StepReport& report) = 0;
  // On rank 0.
  virtual void OnFinding(const Finding& /*finding*/) {}
  // On rank 0 of an evaluation, which has each row's prediction in order. An error ends the run.
  virtual void OnEvaluation(const Evaluation& /*evaluation*/) {}
  virtual absl::Status OnPrediction(const Prediction& /*prediction*/) { return absl::OkStatus(); }

  // On rank 0, after OnStep but from another thread: the step's file is whole, or `written` says
  // why there is none.
  virtual void OnCheckpoint(const StepReport& /*report*/, const absl::Status& /*written*/) {}
};

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_REPORTS_H_
