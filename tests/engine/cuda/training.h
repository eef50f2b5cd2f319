#ifndef TRAIND_TESTS_ENGINE_CUDA_TRAINING_H_
#define TRAIND_TESTS_ENGINE_CUDA_TRAINING_H_

#include <string>
#include <vector>

#include "bench/gpu/random_job.h"
#include "bench/run_rank.h"
#include "engine/device/cpu_device.h"
#include "engine/parallel/single_rank.h"
#include "tests/support/testing.h"

// Whole jobs on tiny models, planned for a GPU and compared with the CPU engine in fp32.
namespace traind::engine {

struct TinyTraining {
  // Of config.json, beside the sizes.
  std::string keys;
  std::vector<std::string> modules = {"all-linear"};
  double dropout = 0;
  // AdamW turns rounding in a tiny gradient into a whole step. At 1e-3, that alone takes Gemma 2 in
  // bf16 5% from its fp32 gradient within three steps.
  double learning_rate = 1e-4;
  bool use_dora = false;
};

inline std::vector<TinyTraining> OtherFamilies() {
  return {
      {R"("model_type": "gemma2", "head_dim": 16, "sliding_window": 5, "query_pre_attn_scalar": 1,
              "attn_logit_softcapping": 0.05, "final_logit_softcapping": 0.2)"},
      {R"("model_type": "falcon", "ffn_hidden_size": 24)"},
      {R"("model_type": "qwen3_moe", "head_dim": 16, "num_experts": 5, "num_experts_per_tok": 2,
              "moe_intermediate_size": 24)",
       {"gate_up_proj", "down_proj"}},
      // These choose all their experts, so that rounding changes no choice.
      {R"("model_type": "qwen3_5_moe_text", "head_dim": 16, "full_attention_interval": 2,
              "linear_num_key_heads": 1, "linear_num_value_heads": 2, "linear_key_head_dim": 8,
              "linear_value_head_dim": 8, "num_experts": 2, "num_experts_per_tok": 2,
              "moe_intermediate_size": 8, "shared_expert_intermediate_size": 8)"},
      {R"("model_type": "gpt_oss", "head_dim": 16, "sliding_window": 5, "num_local_experts": 2,
              "num_experts_per_tok": 2)"},
      // With the usual epsilon, norms so magnify the rounding of so narrow a Gemma 4 that PEFT's
      // own gradient norm in bf16 is up to 5% from that in fp32.
      {R"("model_type": "gemma4_text", "head_dim": 8, "global_head_dim": 16, "sliding_window": 5,
              "attention_k_eq_v": true, "hidden_size_per_layer_input": 8,
              "vocab_size_per_layer_input": 50, "enable_moe_block": true, "num_experts": 2,
              "top_k_experts": 2, "moe_intermediate_size": 8, "rms_norm_eps": 0.01)"}};
}

// With a bias, dropout and the head; with a shared expert's gate; and with a router.
inline std::vector<TinyTraining> WithDora() {
  const std::vector<TinyTraining> others = OtherFamilies();
  const std::string biased = R"("model_type": "qwen3", "head_dim": 16, "attention_bias": true)";
  return {{biased, {"all-linear"}, 0, 1e-3, true},
          {biased, {"q_proj", "v_proj", "up_proj", "lm_head"}, 0.1, 1e-3, true},
          {others[3].keys, {"in_proj_qkv", "in_proj_b", "shared_expert_gate"}, 0.1, 1e-4, true},
          {others[5].keys, {"router.proj", "per_layer_projection"}, 0, 1e-4, true}};
}

inline RankTask TinyTask(const TempFolder& folder, DeviceKind planned_for, DType dtype,
                         const TinyTraining& training) {
  const bench::RandomJob job{
      .config_json = R"({"vocab_size": 50, "hidden_size": 16, "intermediate_size": 24,
          "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1, )" +
                     training.keys + "}",
      .lengths = {9, 2, 14},
      .steps = 3,
      .device = planned_for,
      .dtype = dtype,
      .budgets = {int64_t{4} << 30},
      .dropout = training.dropout,
      .learning_rate = training.learning_rate};
  RankTask task = Must(bench::PrepareTask(job, folder / "tokens"));
  task.request.lora.targets = Must(ResolveTargets(task.request.model, training.modules));
  task.request.lora.use_dora = training.use_dora;
  return task;
}

inline std::vector<StepReport> Train(Device& device, DeviceKind planned_for, DType dtype,
                                     const TinyTraining& training) {
  const TempFolder folder;
  const RankTask task = TinyTask(folder, planned_for, dtype, training);
  SingleRank rank;
  bench::RandomWeights weights;
  bench::StepLog log;
  EXPECT_THAT(Must(RunRankOn(task, device, rank, &weights, log)).fallbacks, testing::IsEmpty());
  return log.steps;
}

inline void ExpectTheCpusCurve(Device& device, DeviceKind planned_for, DType dtype,
                               const TinyTraining& training) {
  SCOPED_TRACE(training.keys);
  const bool narrow = dtype == DType::kBf16;
  const auto got = Train(device, planned_for, dtype, training);
  const auto want = Train(*OpenCpuDevice(/*threads=*/1), DeviceKind::kCpu, DType::kF32, training);
  ASSERT_EQ(got.size(), 3);
  for (size_t i = 0; i < got.size(); ++i) {
    EXPECT_NEAR(got[i].loss, want.at(i).loss, narrow ? 0.002 : 1e-4) << "step " << i + 1;
    EXPECT_NEAR(got[i].grad_norm / want.at(i).grad_norm, 1, narrow ? 0.01 : 1e-3)
        << "step " << i + 1;
  }
}

}  // namespace traind::engine

#endif  // TRAIND_TESTS_ENGINE_CUDA_TRAINING_H_
