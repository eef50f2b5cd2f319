#ifndef TRAIND_ENGINE_TASK_H_
#define TRAIND_ENGINE_TASK_H_

#include <cstdint>
#include <memory>

#include "common/file.h"
#include "engine/run_control.h"
#include "plan/engine_options.h"

namespace traind::engine {

// One rank's part in one attempt at a job. Its `request` has a budget for each rank.
struct RankTask : JobOptions {
  int rank = 0;
  int cuda_device = 0;
  int threads = 1;
  Path train_tokens;
  // Empty where there is no evaluation.
  Path eval_tokens;
  // The evaluation rows with only their answers labelled; empty where `eval_tokens` is so.
  Path answer_tokens;
  bool profile = false;

  int64_t first_step = 1;
  // After this step the run is evaluated, and suspends itself; 0 for none.
  int64_t pause_step = 0;
  std::shared_ptr<RunControl> control = std::make_shared<RunControl>();

  // The rest is read by rank 0 alone.
  Path model_folder;
  // A PEFT folder to start from; empty for fresh adapters.
  Path initial_adapter;
  // Of an evaluation: the adapter that rewards are measured against; empty for the base.
  Path reference_adapter;
  // Gets adapter/ and, where asked for, merged/ and gguf/, all without their files of text.
  Path output_folder;
};

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_TASK_H_
