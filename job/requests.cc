#include "job/requests.h"

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "common/printable.h"
#include "common/status_macros.h"
#include "job/spec/job_spec.h"
#include "model/adapters/expert_adapters.h"
#include "model/adapters/peft_tokens.h"
#include "model/adapters/target_names.h"
#include "model/gguf/architecture.h"
#include "model/quantization/packed_layout.h"

namespace traind {
namespace {

constexpr int kWrongRowsShown = 5;

// Sets `to` to what the key's choice means. So that none is forgotten, this fails for every job
// while any choice that the proto declares lacks a meaning.
template <typename T>
absl::Status Choose(const v1::JobSpec& spec, std::string_view name, T& to,
                    const std::map<std::string, std::type_identity_t<T>>& meanings) {
  const JobKey& key = KeyNamed(name);
  std::vector<std::string> words = key.choices;
  const std::vector<std::string> given = key.TextsIn(spec);
  words.push_back(given.empty() ? key.setting.default_() : given.front());
  for (const std::string& word : words) {
    if (meanings.contains(word)) continue;
    return absl::UnimplementedError(
        absl::StrCat("this program cannot carry out `", name, ": ", Printable(word),
                     "`; run the same release on the coordinator and its workers"));
  }
  to = meanings.at(words.back());
  return absl::OkStatus();
}

absl::Status ChooseMergeInto(const v1::JobSpec& spec, bool& original) {
  return Choose(spec, "output.merge_into", original, {{"quantized", false}, {"original", true}});
}

absl::Status CheckGguf(ModelConfig model, const LoraConfig& lora) {
  if (lora.targets.back().module == Module::kHead) model.tied = false;
  return At("output.gguf", ChooseGgufArchitecture(model).status());
}

engine::TokenRows TokenRowsOf(const google::protobuf::RepeatedPtrField<v1::TokenIds>& rows) {
  engine::TokenRows ids;
  for (const v1::TokenIds& row : rows) ids.emplace_back(row.ids().begin(), row.ids().end());
  return ids;
}

absl::StatusOr<engine::TrainOptions> TrainOptionsOf(const v1::PreparedJob& job) {
  using enum engine::GuardAction;
  using enum engine::Schedule;
  const v1::TrainSpec& train = job.spec().train();
  const bool rows_are_ids = !job.preparation().train().has_text();
  engine::TrainOptions options{
      .batches = BatchOptionsOf(job.spec()),
      .total_steps = job.preparation().total_steps(),
      .learning_rate = train.learning_rate(),
      .warmup_steps = train.warmup_steps(),
      .weight_decay = train.weight_decay(),
      .max_grad_norm = train.max_grad_norm(),
      .stop_on_untrained_loss = !rows_are_ids && !train.allow_untrained_loss(),
      .eval_on_start = train.eval_on_start(),
      .patience = train.early_stopping_patience(),
      .min_delta = train.early_stopping_min_delta(),
      .rows_are_ids = rows_are_ids,
      .continues_adapter = job.spec().lora().has_init_from()};
  if (train.has_eval_every()) options.eval_every = train.eval_every();
  if (train.has_loraplus_ratio()) options.loraplus_ratio = train.loraplus_ratio();
  RETURN_IF_ERROR(Choose(job.spec(), "train.schedule", options.schedule,
                         {{"constant", kConstant}, {"linear", kLinear}, {"cosine", kCosine}}));
  const std::map<std::string, engine::GuardAction> actions = {
      {"ignore", kIgnore}, {"warn", kWarn}, {"stop", kStop}, {"stop_if_diverged", kStopIfDiverged}};
  RETURN_IF_ERROR(Choose(job.spec(), "guards.explosion", options.guards.explosion, actions));
  RETURN_IF_ERROR(Choose(job.spec(), "guards.dead_adapter", options.guards.dead_adapter, actions));
  RETURN_IF_ERROR(Choose(job.spec(), "guards.loss_spike", options.guards.loss_spike, actions));
  RETURN_IF_ERROR(Choose(job.spec(), "guards.eval_rising", options.guards.eval_rising, actions));
  RETURN_IF_ERROR(Choose(job.spec(), "guards.likelihood_collapse",
                         options.guards.likelihood_collapse, actions));
  ASSIGN_OR_RETURN(options.objective, ObjectiveOf(job.spec()));
  return options;
}

engine::EvaluationOptions EvaluationOptionsOf(const v1::RunTask& run) {
  return {.max_tokens = MaxAnswerTokens(run.prepared().spec()),
          .has_loss = run.evaluated().has_teacher_forced(),
          .predicted_rows = run.evaluated().rows()};
}

}  // namespace

std::map<std::string, std::optional<DType>> DTypeChoices() {
  return {{"auto", std::nullopt}, {"bf16", DType::kBf16}, {"fp32", DType::kF32}};
}

absl::StatusOr<ObjectiveOptions> ObjectiveOf(const v1::JobSpec& spec) {
  using enum ObjectiveKind;
  const v1::TrainSpec& train = spec.train();
  ObjectiveOptions options{.beta = train.beta(),
                           .label_smoothing = train.label_smoothing(),
                           .sft_weight = train.sft_weight(),
                           .simpo_gamma = train.simpo_gamma(),
                           .desirable_weight = train.desirable_weight(),
                           .undesirable_weight = train.undesirable_weight()};
  RETURN_IF_ERROR(Choose(spec, "train.objective", options.kind,
                         {{"sft", kSft},
                          {"dpo", kDpo},
                          {"ipo", kIpo},
                          {"simpo", kSimpo},
                          {"orpo", kOrpo},
                          {"kto", kKto}}));
  return options;
}

BatchOptions BatchOptionsOf(const v1::JobSpec& spec) {
  return {.global_batch_size = spec.train().global_batch_size(),
          .shuffle = spec.data().shuffle(),
          .seed = static_cast<uint64_t>(spec.train().seed())};
}

absl::StatusOr<LoraConfig> LoraConfigOf(const v1::LoraSpec& spec, const ModelConfig& model) {
  const std::vector<std::string> names(spec.target_modules().begin(), spec.target_modules().end());
  auto targets = ResolveTargets(model, names);
  if (!targets.ok()) return At("lora.target_modules", targets.status());
  if (!spec.include_experts()) DropUnnamedStacks(model, names, *targets);
  if (!spec.layers().empty()) {
    targets = KeepLayers(model, *targets, {spec.layers().begin(), spec.layers().end()});
    if (!targets.ok()) return At("lora.layers", targets.status());
  }
  const auto rank_times = [&](int64_t times) {
    const double factor = spec.use_rslora() ? std::sqrt(static_cast<double>(times * spec.r())) : 1;
    return ModuleRank{times * spec.r(), static_cast<double>(times) * spec.alpha() * factor};
  };
  LoraConfig lora{.r = spec.r(),
                  .alpha = rank_times(1).alpha,
                  .dropout = spec.dropout(),
                  .targets = *targets,
                  .use_dora = spec.use_dora()};
  for (const ModuleId id : DoubledStacks(model, names)) {
    if (std::ranges::binary_search(lora.targets, id)) lora.own_ranks[id] = rank_times(2);
  }
  if (lora.dropout > 0 && !TakesDropout(model, lora)) {
    return BadInput(
        "lora.dropout: as in PEFT, adapters on experts and routers take none, and the job has no "
        "others; set it to 0");
  }
  return lora;
}

absl::StatusOr<LoraConfig> LoraConfigOf(const v1::PreparedJob& job, const ModelConfig& model) {
  ASSIGN_OR_RETURN(LoraConfig lora, LoraConfigOf(job.spec().lora(), model));
  std::map<std::string, ModuleRank> own_ranks;
  for (const v1::OwnRank& own : job.own_ranks()) own_ranks[own.module()] = {own.r(), own.alpha()};
  for (const ModuleId id : lora.targets) {
    if (const auto own = own_ranks.extract(PathOf(model, id))) lora.own_ranks[id] = own.mapped();
  }
  if (const std::optional<ModuleId> bare = FindDoraOnParameter(model, lora)) {
    return BadInput("lora.use_dora: PEFT has no DoRA for experts and routers, such as ",
                    PathOf(model, *bare),
                    ", and could not load the adapter. Set lora.include_experts: false and name "
                    "neither in lora.target_modules, or train plain LoRA");
  }
  for (const v1::NamedToken& token : job.preparation().trainable_tokens()) {
    lora.tokens.push_back(token.id());
  }
  // An adapter on the head reaches all of its rows already.
  lora.head_rows =
      !lora.tokens.empty() && !model.tied && lora.targets.back().module != Module::kHead;
  RETURN_IF_ERROR(At("lora.trainable_tokens", CheckHeadIsFree(model, lora)));
  return lora;
}

std::map<std::string, std::optional<GgufType>> GgufTypeChoices() {
  using enum GgufType;
  return {{"auto", std::nullopt}, {"bf16", kBf16}, {"fp16", kF16}, {"fp32", kF32}, {"q8_0", kQ8}};
}

DeviceKind DeviceKindOf(v1::DeviceKind kind) {
  return kind == v1::DEVICE_KIND_CUDA ? DeviceKind::kCuda : DeviceKind::kCpu;
}

absl::StatusOr<DataOptions> DataOptionsOf(const v1::JobSpec& spec, const ModelConfig& model) {
  using enum Overlong;
  using enum TextRows;
  using enum TrainOn;
  const v1::DataSpec& data = spec.data();
  DataOptions options{.fields = {data.fields().begin(), data.fields().end()},
                      .use_template = data.template_() != "none",
                      .max_length = data.has_max_length() ? data.max_length() : model.max_positions,
                      .max_length_is_context = !data.has_max_length()};
  ASSIGN_OR_RETURN(const ObjectiveOptions objective, ObjectiveOf(spec));
  options.row_kind = objective.row_kind();
  if (data.has_system()) options.system = data.system();
  if (data.has_prompt_format()) options.prompt_format = data.prompt_format();
  RETURN_IF_ERROR(Choose(spec, "data.overlong", options.overlong,
                         {{"drop", kDrop}, {"truncate", kTruncate}, {"fail", kFail}}));
  RETURN_IF_ERROR(Choose(spec, "data.train_on", options.train_on,
                         {{"answers", kAnswers}, {"last", kLastAnswer}, {"all", kEverything}}));
  RETURN_IF_ERROR(Choose(spec, "data.text_rows", options.text_rows,
                         {{"lines", kLines}, {"paragraphs", kParagraphs}, {"file", kFile}}));
  RETURN_IF_ERROR(Choose(spec, "data.eval_overlap", options.drop_eval_overlap,
                         {{"drop", true}, {"keep", false}}));
  RETURN_IF_ERROR(
      Choose(spec, "data.on_error", options.skip_bad_rows, {{"fail", false}, {"skip", true}}));
  return options;
}

absl::StatusOr<PlanRequest> PlanRequestOf(const v1::PreparedJob& job) {
  using enum Offload;
  using enum Sharding;
  const v1::JobSpec& spec = job.spec();
  PlanRequest request;
  ASSIGN_OR_RETURN(request.model, ParseModelConfig(job.model_config_json()));
  if (HasAdapter(spec)) {
    ASSIGN_OR_RETURN(request.lora, LoraConfigOf(job, request.model));
  }
  request.share_prefixes = spec.train().share_prefixes();
  ASSIGN_OR_RETURN(const ObjectiveOptions objective, ObjectiveOf(spec));
  request.row_kind = objective.row_kind();
  request.keep_best = spec.train().keep_best();
  for (const v1::TokenIds& prompt : job.sample_prompts()) {
    request.sample_positions =
        std::max(request.sample_positions, prompt.ids_size() + spec.train().sample_max_tokens());
  }
  request.sample_positions = std::max(request.sample_positions, job.answer_positions());
  request.samples = std::max<int64_t>({1, job.sample_prompts_size(), job.answers()});
  request.forward_only = spec.has_evaluation();
  bool into_original = false;
  RETURN_IF_ERROR(ChooseMergeInto(spec, into_original));
  if (spec.output().gguf()) RETURN_IF_ERROR(CheckGguf(request.model, request.lora));
  const bool merges = spec.output().merged() || spec.output().gguf();
  if (merges && into_original && IsNf4(request.model.stored_quantization)) {
    return BadInput(
        "output.merge_into is original, but the model holds only 4-bit weights; remove the key, or "
        "train from the model that it was made from");
  }
  request.data = {.longest_row = job.longest_row(),
                  .largest_step_tokens = job.largest_step_tokens(),
                  .mean_step_tokens = job.mean_step_tokens(),
                  .rows_per_step = job.rows_per_step(),
                  .rows = job.rows(),
                  .shared_prefix = job.shared_prefix(),
                  .largest_step_distinct_tokens = job.largest_step_distinct_tokens(),
                  .longest_pair = job.longest_pair()};
  RETURN_IF_ERROR(Choose(spec, "model.dtype", request.dtype, DTypeChoices()));
  RETURN_IF_ERROR(Choose(spec, "model.quantization", request.quantization,
                         {{"none", Quantization::kNone}, {"nf4", Quantization::kNf4}}));
  RETURN_IF_ERROR(
      Choose(spec, "train.optimizer", request.adafactor, {{"adamw", false}, {"adafactor", true}}));
  RETURN_IF_ERROR(
      Choose(spec, "train.kernels", request.reference_ops, {{"auto", false}, {"reference", true}}));
  RETURN_IF_ERROR(Choose(spec, "resources.sharding", request.sharding,
                         {{"auto", std::nullopt},
                          {"full_shard", kFullShard},
                          {"hybrid", kHybrid},
                          {"replicate", kReplicate}}));
  RETURN_IF_ERROR(Choose(spec, "resources.offload", request.offload,
                         {{"auto", kAuto}, {"never", kNever}, {"always", kAlways}}));
  return request;
}

absl::StatusOr<engine::JobOptions> JobOptionsOf(const v1::RunTask& run) {
  const v1::PreparedJob& job = run.prepared();
  const v1::JobSpec& spec = job.spec();
  const v1::TrainSpec& train = spec.train();
  engine::JobOptions options{
      .probe_rows = TokenRowsOf(job.probe_rows()),
      .samples = {.prompts = TokenRowsOf(job.sample_prompts()),
                  .stop_tokens = {job.stop_tokens().begin(), job.stop_tokens().end()},
                  .max_tokens = train.sample_max_tokens()},
      .train_unlearned_tokens = spec.lora().train_unlearned_tokens(),
      .checkpoints = {.data = job.train_tokens().sha256()},
      .base_name = {spec.model().source(), HubRevision(spec)},
      .write_merged = spec.output().merged()};
  ASSIGN_OR_RETURN(options.request, PlanRequestOf(job));
  options.request.device = DeviceKindOf(run.device());
  options.request.budgets = {run.budgets().begin(), run.budgets().end()};
  options.request.nodes = {run.nodes().begin(), run.nodes().end()};
  ASSIGN_OR_RETURN(options.train, TrainOptionsOf(job));
  for (const v1::NamedToken& token : job.trained_special_tokens()) {
    options.special_tokens.push_back({token.id(), token.text()});
  }
  if (spec.has_evaluation()) options.evaluation = EvaluationOptionsOf(run);
  if (spec.output().include_rows() && !LearnsPreferences(spec))
    options.wrong_rows = kWrongRowsShown;
  if (train.has_checkpoint_every()) options.checkpoints.every = train.checkpoint_every();
  RETURN_IF_ERROR(Choose(spec, "output.merged_dtype", options.merged_dtype, DTypeChoices()));
  GgufOptions gguf;
  RETURN_IF_ERROR(Choose(spec, "output.gguf_dtype", gguf.type, GgufTypeChoices()));
  if (spec.output().gguf()) options.gguf = gguf;
  RETURN_IF_ERROR(ChooseMergeInto(spec, options.merge_into_original));
  return options;
}

}  // namespace traind
