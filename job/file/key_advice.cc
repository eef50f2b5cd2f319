#include "job/file/key_advice.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "job/spec/job_keys.h"

namespace traind::job_file {
namespace {

struct PeerKeys {
  // As transformers, PEFT, TRL, Axolotl, LLaMA-Factory and torchtune have them.
  std::string_view names;
  std::string_view advice;
};

constexpr PeerKeys kPeerKeys[] = {
    {"gradient_accumulation_steps gradient_accumulation per_device_train_batch_size "
     "micro_batch_size batch_size train_batch_size batch_size_training",
     "write train.global_batch_size: the examples in one optimizer step, which is the batch per "
     "device × accumulation steps × devices; micro-batches are planned for you"},
    {"lora_alpha", "write lora.alpha"},
    {"lora_r lora_rank", "write lora.r"},
    {"rank", "write lora.r (the number of devices is resources.ranks)"},
    {"lora_dropout", "write lora.dropout"},
    {"lora_target_modules lora_target lora_attn_modules", "write lora.target_modules"},
    {"lora_target_linear", "write lora.target_modules: all-linear, which is the default"},
    {"lora_model_dir adapter_name_or_path", "write lora.init_from"},
    {"peft_config lora_config", "write lora"},
    {"num_train_epochs num_epochs n_epochs", "write train.epochs"},
    {"steps num_steps total_steps", "write train.max_steps"},
    {"lr", "write train.learning_rate"},
    {"lr_scheduler_type lr_scheduler scheduler", "write train.schedule"},
    {"warmup_ratio num_warmup_steps warmup", "write train.warmup_steps, as a number of steps"},
    {"clip_grad_norm gradient_clipping max_norm", "write train.max_grad_norm"},
    {"eval_steps eval_strategy evaluation_strategy", "write train.eval_every, in steps"},
    {"base_model model_name model_name_or_path model_id", "write model.source"},
    {"bf16 fp16 torch_dtype mixed_precision", "write model.dtype: auto, bf16 or fp32"},
    {"load_in_4bit quantization_bit quantization_config bnb_4bit_quant_type quantize_base",
     "write model.quantization: nf4"},
    {"load_in_8bit", "8-bit bases are not supported; write model.quantization: nf4 for 4 bits"},
    {"dataset datasets dataset_name train_file train_dataset data_files",
     "write data.train: a file, a pattern, a hub dataset's OWNER/NAME:SPLIT, or a list"},
    {"dataset_config dataset_config_name dataset_train_split dataset_split split subset "
     "train_on_split",
     "write it in data.train, as OWNER/NAME:SPLIT or OWNER/NAME:CONFIG:SPLIT"},
    {"dataset_test_split dataset_eval_split", "write data.eval: OWNER/NAME:SPLIT"},
    {"eval_dataset validation_file test_datasets",
     "write data.eval: a file, a pattern, a hub dataset's OWNER/NAME:SPLIT, or a list"},
    {"val_set_size val_size test_size validation_split", "write data.eval_fraction"},
    {"layers_to_transform peft_layers_to_transform", "write lora.layers"},
    {"peft_use_rslora rslora", "write lora.use_rslora"},
    {"trainable_token_indices modules_to_save lora_modules_to_save",
     "write lora.trainable_tokens, with the tokens whose embeddings should be trained"},
    {"loraplus_lr_ratio", "write train.loraplus_ratio"},
    {"load_best_model_at_end", "write train.keep_best"},
    {"early_stopping_threshold", "write train.early_stopping_min_delta"},
    {"fsdp_cpu_offload cpu_offload enable_cpu_offload enable_activation_offloading",
     "write resources.offload, or remove it: a job that would not fit otherwise is offloaded"},
    {"max_seq_length max_seq_len sequence_len seq_len cutoff_len", "write data.max_length"},
    {"chat_template", "write data.template"},
    {"dataset_text_field", "write data.fields: {text: NAME}"},
    {"output_dir", "write output.dir"},
    {"run_name", "write name"},
    {"tags", "write labels: {NAME: VALUE}"},
    {"nproc_per_node num_processes world_size num_gpus", "write resources.ranks"},
    {"fsdp fsdp_config deepspeed sharding_strategy", "write resources.sharding"},
    {"gradient_checkpointing enable_activation_checkpointing per_device_eval_batch_size",
     "remove it: memory is planned for you, within resources.memory_limit"},
    {"packing sample_packing", "remove it: rows are always packed, and never see each other"},
    {"optim", "write train.optimizer: adamw or adafactor"},
    {"flash_attention attn_implementation", "remove it: fused kernels are the default"},
    {"logging_steps", "remove it: every step is recorded"},
    {"task_type", "remove it: every job trains a causal language model"},
    {"train_on_inputs train_on_input train_on_prompt mask_history assistant_only_loss "
     "completion_only_loss",
     "write data.train_on: answers, last or all"},
    {"save_steps save_strategy", "write train.checkpoint_every, in steps"},
    {"save_total_limit", "write train.keep_checkpoints"},
    {"resume_from_checkpoint", "remove it: `trainctl resume JOB` continues a paused job"},
    {"system_prompt default_system default_system_message system_message", "write data.system"},
    {"chat_template_kwargs enable_thinking reasoning_effort",
     "write data.template_args, as in {enable_thinking: false}"},
    {"formatting_func prompt_template", "write data.prompt_format, as in \"Route this: {column}\""},
    {"peft_use_dora dora", "write lora.use_dora"},
    {"rl stage",
     "write train.objective: sft, dpo, ipo, simpo, orpo or kto; reinforcement learning, such as "
     "ppo or grpo, is not supported"},
    {"loss_type pref_loss dpo_loss_type",
     "write train.objective: dpo (for sigmoid), ipo, simpo, orpo or kto; other losses are not "
     "supported"},
    {"pref_beta dpo_beta rl_beta orpo_alpha orpo_beta", "write train.beta"},
    {"rpo_alpha cpo_alpha pref_ftx dpo_ftx loss_weights",
     "write train.sft_weight, which adds that much of the supervised loss"},
    {"dpo_label_smoothing", "write train.label_smoothing"},
    {"kto_desirable_weight kto_chosen_weight", "write train.desirable_weight"},
    {"kto_undesirable_weight kto_rejected_weight", "write train.undesirable_weight"},
    {"ref_model ref_model_adapters ref_adapter_name rl_adapter_ref_model precompute_ref_log_probs",
     "remove it: the reference is the model that the job starts from, with any lora.init_from, and "
     "it scores each row once"},
    {"max_prompt_length max_prompt_len max_completion_length",
     "write data.max_length, which bounds a prompt with its answer"},
    {"disable_dropout", "remove it: dropout is always off for preferences"},
    {"reward_model reward_funcs",
     "reinforcement learning is not supported; train.objective: dpo learns from pairs of answers"},
    {"finetuning_type adapter peft_type train_type tuner_type full_finetuning use_peft use_lora",
     "every job trains LoRA, and full fine-tuning is not supported; for QLoRA write "
     "model.quantization: nf4"},
    {"neftune_noise_alpha label_smoothing_factor adam_beta1 adam_beta2 adam_epsilon rank_pattern "
     "alpha_pattern bias lora_bias init_lora_weights loftq_config pissa_init use_galore "
     "rope_scaling trust_remote_code special_tokens tokens resize_vocab f_divergence_type "
     "use_weighting dpo_use_weighting ld_alpha sync_ref_model",
     "it is not supported"},
    {"report_to wandb_project wandb_name use_wandb logging_dir",
     "remove it: every job writes metrics.jsonl and TensorBoard's events"},
    {"push_to_hub hub_model_id", "uploading is not supported; `hf upload` takes adapter/ as it is"},
};

size_t EditDistance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t cost = std::min({row[i] + 1, row[i - 1] + 1, diagonal + (letter != to[i - 1])});
      diagonal = std::exchange(row[i], cost);
    }
  }
  return row.back();
}

std::string_view NameOf(std::string_view key) { return key.substr(key.rfind('.') + 1); }

std::string_view SectionOf(std::string_view key) {
  return key.find('.') == key.npos ? "" : key.substr(0, key.find('.'));
}

// Near enough to be a slip of the hand, rather than another setting that is spelled alike.
bool IsNear(std::string_view wanted, std::string_view name) {
  return EditDistance(wanted, name) <= std::min<size_t>(3, (wanted.size() + 2) / 3) ||
         (wanted.size() > 3 && absl::StrContains(name, wanted));
}

std::optional<std::string_view> AdviseOnPeerKey(std::string_view wanted) {
  for (const PeerKeys& peer : kPeerKeys) {
    const std::vector<std::string_view> names = absl::StrSplit(peer.names, ' ');
    if (std::ranges::count(names, wanted) > 0) return peer.advice;
  }
  return std::nullopt;
}

constexpr char kNoSuchKey[] = "traind has no such setting; `trainctl init` writes a schema of all";

}  // namespace

const google::protobuf::FieldDescriptor* FindKey(const google::protobuf::Descriptor& section,
                                                 std::string_view name) {
  const auto* field = section.FindFieldByName(name);
  return field == nullptr || SettingOf(*field).internal() ? nullptr : field;
}

std::string AdviseOnSweepKey(std::string_view name) {
  const std::string wanted = absl::AsciiStrToLower(NameOf(name).substr(0, 64));
  const std::string nearest = std::ranges::min(AllKeys(), {}, [&](const std::string& key) {
    return 2 * EditDistance(wanted, NameOf(key)) + (SectionOf(key) == SectionOf(name) ? 0 : 1);
  });
  const std::optional<std::string_view> peer = AdviseOnPeerKey(wanted);
  if (peer && wanted != NameOf(nearest)) return std::string(*peer);
  if (!IsNear(wanted, NameOf(nearest))) return kNoSuchKey;
  return absl::StrCat("the nearest valid key is ",
                      SectionOf(nearest) == "sweep" ? NameOf(nearest) : nearest);
}

std::vector<std::string> AllKeys() {
  std::vector<std::string> keys;
  const JobKey::Field* section = nullptr;
  for (const JobKey& key : JobKeys()) {
    if (std::exchange(section, key.section) != key.section && section != nullptr) {
      keys.emplace_back(section->name());
    }
    keys.push_back(key.name);
  }
  return keys;
}

std::string AdviseOnKey(std::string_view section, std::string_view name) {
  const std::string wanted = absl::AsciiStrToLower(NameOf(name).substr(0, 64));
  // Another section's key must be clearly nearer than any of this one's.
  const std::string nearest = std::ranges::min(AllKeys(), {}, [&](const std::string& key) {
    return 2 * EditDistance(wanted, NameOf(key)) + (SectionOf(key) == section ? 0 : 3);
  });
  const bool ours = SectionOf(nearest) == section;
  const bool slip = ours && wanted.size() > 3 && EditDistance(wanted, NameOf(nearest)) <= 1;
  if (const auto peer = AdviseOnPeerKey(wanted); peer && !slip) return std::string(*peer);
  if (!IsNear(wanted, NameOf(nearest))) return kNoSuchKey;
  if (ours || SectionOf(nearest).empty()) return absl::StrCat("the nearest valid key is ", nearest);
  return absl::StrCat("the nearest valid key is ", nearest, ", written as `", NameOf(nearest),
                      ":` indented under `", SectionOf(nearest), ":`");
}

}  // namespace traind::job_file
