#ifndef TRAIND_PLAN_ENGINE_OPTIONS_H_
#define TRAIND_PLAN_ENGINE_OPTIONS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/file.h"
#include "model/adapters/peft_adapter.h"
#include "model/gguf/gguf_options.h"
#include "plan/batch_order.h"
#include "plan/plan.h"

// A job in the engine's terms, which job/requests.h fills. A member's initial value only leaves its
// feature off: a job's defaults are in job_spec.proto.
namespace traind::engine {

using TokenRows = std::vector<std::vector<int32_t>>;

enum class Schedule { kConstant, kLinear, kCosine };

// kStopIfDiverged is for explosions alone: it warns, and stops only a run that is plainly lost.
enum class GuardAction { kIgnore, kWarn, kStop, kStopIfDiverged };

struct GuardOptions {
  GuardAction explosion = GuardAction::kIgnore;
  GuardAction dead_adapter = GuardAction::kIgnore;
  GuardAction loss_spike = GuardAction::kIgnore;
  GuardAction eval_rising = GuardAction::kIgnore;
  GuardAction likelihood_collapse = GuardAction::kIgnore;
};

// The plan's request says which optimizer runs, and whether the best adapter is kept.
struct TrainOptions {
  BatchOptions batches;
  int64_t total_steps = 0;
  double learning_rate = 0;
  Schedule schedule = Schedule::kConstant;
  int64_t warmup_steps = 0;
  double weight_decay = 0;
  // 0 turns clipping off.
  double max_grad_norm = 0;
  // Unset is each epoch. The last step is always evaluated.
  std::optional<int64_t> eval_every;
  // Whether a model that predicts no text stops the job, rather than warns.
  bool stop_on_untrained_loss = true;
  // Of each B's learning rate to its A's.
  double loraplus_ratio = 1;
  bool eval_on_start = false;
  // The run ends after this many evaluations in a row that are not `min_delta` better; 0 is never.
  int64_t patience = 0;
  double min_delta = 0;
  GuardOptions guards;
  // The rows came as token ids, so the model's tokenizer may not have made them.
  bool rows_are_ids = false;
  // Whether rank 0 has an initial adapter.
  bool continues_adapter = false;
  ObjectiveOptions objective;
};

// Prompts that are answered before and after training.
struct SampleOptions {
  TokenRows prompts;
  std::vector<int32_t> stop_tokens;
  int64_t max_tokens = 0;
};

// For a job that trains nothing, and scores and answers its evaluation rows.
struct EvaluationOptions {
  // The most tokens in an answer. Unset follows from the expected answer.
  std::optional<int64_t> max_tokens;
  // What earlier attempts have done.
  bool has_loss = false;
  int64_t predicted_rows = 0;
};

struct NamedToken {
  int32_t id = 0;
  std::string text;
};

struct CheckpointOptions {
  // Gets a file for each checkpoint, named by its step. Empty for no checkpoints.
  Path folder;
  // In steps. Unset is every five minutes.
  std::optional<int64_t> every;
  // As TrainingStateHeader has them.
  std::string writer;
  std::string data;
  // The checkpoint of the step before RankTask::first_step; empty for none.
  Path resume_from;
};

// All that follows from a prepared job. An attempt adds its devices and files.
struct JobOptions {
  // `reference_ops` is the job's `kernels: reference`.
  PlanRequest request;
  TrainOptions train;
  // Ordinary text in the model's tokens. Empty where it has no tokenizer.
  TokenRows probe_rows;
  SampleOptions samples;
  std::optional<EvaluationOptions> evaluation;
  // How many evaluation rows that are still wrong are reported after training.
  int wrong_rows = 0;
  // Tokens of the rows that the base may never have learned.
  std::vector<NamedToken> special_tokens;
  // Those that it never learned must be trained, and are so at a higher rate. Trained rows are
  // exported as low-rank factors where they can be.
  bool train_unlearned_tokens = false;
  CheckpointOptions checkpoints;

  BaseName base_name;
  bool write_merged = false;
  // Unset is the base's, unless that would lose the adapter's effect.
  std::optional<DType> merged_dtype;
  // Where it is set, gguf/ is written.
  std::optional<GgufOptions> gguf;
  // A merge starts from the checkpoint even where training quantized it.
  bool merge_into_original = false;
};

}  // namespace traind::engine

#endif  // TRAIND_PLAN_ENGINE_OPTIONS_H_
