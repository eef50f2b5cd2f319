#include "tests/engine/tiny_job.h"

#include <cmath>
#include <thread>

#include "bench/run_rank.h"
#include "common/random.h"
#include "engine/device/cpu_device.h"

namespace traind::engine {
namespace {

// Two slices of the vocabulary, the second one shorter.
constexpr int kVocabulary = 2101;

// A CPU with the job's planted faults, which also keeps each step's gradients.
class WatchedDevice : public Device {
 public:
  WatchedDevice(const TinyJob& job, int rank, Outcome& outcome)
      : job_(job), rank_(rank), outcome_(outcome), cpu_(OpenCpuDevice(job.threads)) {}

  DeviceKind kind() const override { return cpu_->kind(); }
  std::string Describe() const override { return cpu_->Describe(); }
  Ops FusedOps() override {
    Ops ops = cpu_->FusedOps();
    if (job_.spoil_ops) job_.spoil_ops(rank_, ops);
    ops.SquaredNorms = [this, op = ops.SquaredNorms](const SquaredNormsArgs& args) {
      const float* grads = args.flat.row<float>(0);
      if (outcome_.checks.contains("kernels"))
        outcome_.grads.emplace_back(grads, grads + args.flat.cols);
      op(args);
    };
    return ops;
  }
  Buffer Allocate(int64_t bytes) override { return cpu_->Allocate(bytes); }
  void Upload(const void* from, void* to, int64_t bytes) override {
    cpu_->Upload(from, to, bytes);
    if (job_.after_upload) job_.after_upload(to, bytes);
  }
  void Download(const void* from, void* to, int64_t bytes) override {
    cpu_->Download(from, to, bytes);
  }
  void Synchronize() override {}
  int64_t PeakBytes() override { return 0; }

 private:
  const TinyJob& job_;
  int rank_;
  Outcome& outcome_;
  std::unique_ptr<Device> cpu_;
};

TokenFile WriteRows(const Path& path, const std::vector<Example>& rows) {
  TokenFileWriter writer = Must(TokenFileWriter::Create(path));
  for (const Example& row : rows) EXPECT_OK(writer.Add(row));
  EXPECT_OK(writer.Finish());
  return Must(TokenFile::Open(path));
}

Outcome Combine(std::vector<Outcome> outcomes) {
  Outcome all = outcomes.front();
  all.ranks.clear();
  for (const Outcome& of_rank : outcomes) {
    if (all.status.ok() || (absl::IsAborted(all.status) && !of_rank.status.ok()))
      all.status = of_rank.status;
    all.ranks.insert(all.ranks.end(), of_rank.ranks.begin(), of_rank.ranks.end());
    for (const auto& [name, check] : of_rank.checks) {
      if (check.outcome == Check::Outcome::kFailed) all.checks[name] = check;
    }
  }
  return all;
}

}  // namespace

absl::Status SeededWeights::Read(const std::string& name, int64_t first, int64_t count, DType dtype,
                                 void* out) {
  if (name == skipped) return absl::OkStatus();
  const uint64_t key = std::hash<std::string>()(name);
  const float centre = name.ends_with("norm.weight") ? 1 : 0;
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i)
    values[i] = centre + 0.25f * SignedUniform(Mix(key, first + i));
  ConvertElements(values.data(), DType::kF32, out, dtype, count);
  bytes_read_ += count * SizeOf(dtype);
  return absl::OkStatus();
}

Example RandomRow(uint64_t seed, int length, int trained) {
  Example row;
  for (int i = 0; i < length; ++i) {
    row.ids.push_back(static_cast<int32_t>(Mix(seed, i) % kVocabulary));
    row.labels.push_back(i >= length - trained ? row.ids.back() : kUntrained);
  }
  return row;
}

TinyJob::TinyJob() {
  request.model = {.model_type = "qwen3",
                   .vocab_size = kVocabulary,
                   .hidden_size = 36,
                   .ropes = {{.frequencies = {1, 0.1, 0.01}}},
                   .max_positions = 512,
                   .norm_epsilon = 1e-5,
                   .qkv_bias = true,
                   .output_bias = true,
                   .mlp_bias = true,
                   .qk_norm = true};
  request.lora = {.r = 3, .alpha = 5};
  request.sharding = Sharding::kFullShard;
  SetLayers(3);
  train = {
      .batches = {.global_batch_size = 4, .shuffle = true, .seed = 1},
      .total_steps = 3,
      .learning_rate = 1e-3,
      .schedule = Schedule::kConstant,
      .max_grad_norm = 1,
      .stop_on_untrained_loss = false,
      .guards = {GuardAction::kWarn, GuardAction::kWarn, GuardAction::kWarn, GuardAction::kWarn}};
  for (int i = 0; i < 8; ++i) rows.push_back(RandomRow(i, 11 + 3 * i, 1 + i));
}

void TinyJob::SetLayers(int layers) {
  request.model.layers.assign(layers,
                              {.heads = 4, .kv_heads = 2, .head_dim = 6, .intermediate_size = 50});
  request.model.layers[1].window = 7;
  request.lora.targets = Must(ResolveTargets(request.model, {"all-linear"}));
}

void TinyJob::SetModel(const char* keys) {
  ModelConfig& model = request.model;
  model = Must(ParseModelConfig(absl::StrCat(
      R"({"vocab_size": 2101, "hidden_size": 24, "intermediate_size": 30, "ffn_hidden_size": 30,
            "num_hidden_layers": 3, "num_attention_heads": 4, "num_key_value_heads": 2,
            "head_dim": 6, "sliding_window": 7, )",
      keys, "}")));
  request.lora.targets = ListModules(model);
  std::erase_if(request.lora.targets,
                [](ModuleId id) { return id.module == Module::kHead || IsStack(id.module); });
}

RankTask TinyJob::Task(const TempFolder& folder) const {
  RankTask task{{.request = request, .train = train}};
  task.threads = threads;
  task.train_tokens = folder / "train";
  const TokenFile train_file = WriteRows(task.train_tokens, rows);
  std::optional<TokenFile> eval_file;
  if (!eval_rows.empty()) eval_file = WriteRows(task.eval_tokens = folder / "eval", eval_rows);
  const RowRules rules{request.row_kind, request.share_prefixes,
                       request.model.ropes.front().short_length, request.model.max_positions};
  task.request.data = Must(MeasureData(train_file, eval_file ? &*eval_file : nullptr, train.batches,
                                       train.total_steps, rules));
  task.request.budgets.resize(ranks, budget);
  task.base_name = {"tiny"};
  task.output_folder = folder / "out";
  if (fresh_adapters) return task;
  task.train.continues_adapter |= train.objective.has_reference();
  std::vector<float> values(LayOutAdapters(request.model, request.lora).elements);
  for (size_t i = 0; i < values.size(); ++i) values[i] = 0.2f * SignedUniform(Mix(99, i));
  if (spoil_initial_adapter) spoil_initial_adapter(values);
  task.initial_adapter = folder / "start";
  EXPECT_OK(
      WriteAdapter(task.initial_adapter, request.model, request.lora, task.base_name, values));
  return task;
}

int64_t TinyJob::BudgetThatRecomputes(int blocks) const {
  PlanRequest tight = Task(TempFolder()).request;
  for (Plan plan = Must(MakePlan(tight)); plan.recomputed_blocks < blocks;
       plan = Must(MakePlan(tight))) {
    tight.budgets.assign(ranks, plan.ranks[0].total() - 1);
  }
  return tight.budgets[0];
}

Outcome TinyJob::Run() const {
  const TempFolder folder;
  const RankTask shared = Task(folder);
  std::vector<Outcome> outcomes(ranks);
  Meeting meeting(ranks);
  const auto run_rank = [&](int rank) {
    RankTask task = shared;
    task.rank = rank;
    SeededWeights weights;
    weights.skipped = skipped_tensor;
    WatchedDevice device(*this, rank, outcomes[rank]);
    ThreadRanks collectives(meeting, rank, tamper);
    const auto summary =
        RunRankOn(task, device, collectives, rank == 0 ? &weights : nullptr, outcomes[rank]);
    outcomes[rank].status = summary.status();
    summary.ok() ? outcomes[rank].ranks.push_back(*summary) : meeting.GiveUp();
  };
  std::vector<std::jthread> running;
  for (int rank = 0; rank < ranks; ++rank) running.emplace_back(run_rank, rank);
  running.clear();

  Outcome outcome = Combine(std::move(outcomes));
  if (exists(shared.output_folder / "adapter")) {
    outcome.adapter.resize(LayOutAdapters(request.model, request.lora).elements);
    EXPECT_OK(ReadAdapterValues(shared.output_folder / "adapter", request.model, request.lora,
                                outcome.adapter));
  }
  return outcome;
}

void ExpectSameTraining(const Outcome& got, const Outcome& want) {
  ASSERT_OK(got.status);
  ASSERT_OK(want.status);
  ASSERT_EQ(got.steps.size(), want.steps.size());
  for (size_t step = 0; step < want.steps.size(); ++step) {
    const double norm = want.steps[step].grad_norm;
    EXPECT_NEAR(got.steps[step].loss, want.steps[step].loss, 2e-5) << "step " << step + 1;
    EXPECT_NEAR(got.steps[step].grad_norm, norm, 1e-4 * norm) << "step " << step + 1;
    EXPECT_EQ(got.steps[step].tokens, want.steps[step].tokens);
    // The twins are not watched.
    if (got.grads.empty() || want.grads.empty()) continue;
    double squares = 0;
    for (size_t i = 0; i < want.grads[step].size(); ++i) {
      squares += std::pow(got.grads[step][i] - want.grads[step][i], 2);
    }
    EXPECT_LT(std::sqrt(squares), 1e-4 * norm) << "step " << step + 1;
  }
}

}  // namespace traind::engine
