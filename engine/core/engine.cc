#include "engine/core/engine.h"

#include <algorithm>
#include <atomic>

#include "absl/cleanup/cleanup.h"
#include "common/random.h"
#include "common/status_macros.h"
#include "engine/device/catch_errors.h"
#include "model/adapters/expert_adapters.h"
#include "plan/sampling_plan.h"

namespace traind::engine {

Engine::Engine(const PlanRequest& request, const Plan& plan, const Backend& backend)
    : request_(request),
      plan_(plan),
      backend_(backend),
      stages_(DeclareStages(request, plan.base_dtype)) {}

absl::StatusOr<AdapterId> Engine::Create(const LoraConfig& lora, std::span<const float> values,
                                         const std::optional<OptimizerSpec>& optimizer) {
  return CatchErrors([&]() -> absl::StatusOr<AdapterId> {
    const LoraConfig& planned = request_.lora;
    const auto fits = [&](ModuleId id) { return lora.RankOf(id).r <= planned.RankOf(id).r; };
    Require(
        std::ranges::all_of(lora.targets, fits) &&
            std::ranges::includes(planned.targets, lora.targets) &&
            std::ranges::includes(planned.tokens, lora.tokens) &&
            (lora.dropout == 0 || planned.dropout > 0) && (!lora.use_dora || planned.use_dora),
        "the adapter has a rank, modules, tokens, dropout or DoRA that memory was not planned for");
    Require(!FindDoraOnParameter(request_.model, lora), "experts and routers cannot have DoRA");
    Entry entry{std::make_unique<Adapter>(request_.model, stages_, lora, plan_.activation_dtype,
                                          backend_.device)};
    RETURN_IF_ERROR(Load(entry, values, entry.adapter->values().cols));
    if (optimizer) {
      entry.optimizer =
          std::make_unique<Optimizer>(*entry.adapter, *optimizer, backend_.device, backend_.ops);
    }
    entries_[next_id_] = std::move(entry);
    return next_id_++;
  });
}

absl::Status Engine::StartMagnitudes(AdapterId id) {
  return CatchErrors([&] {
    Adapter& adapter = *EntryOf(id).adapter;
    Require(adapter.config().use_dora, "the adapter has no magnitudes");
    Batch one_token;
    one_token.Add({{0, 0}, {0, 0}});
    NextPass().Score(one_token, {&adapter});
    const Magnitudes& magnitudes = adapter.magnitudes();
    backend_.ops.Copy({magnitudes.norms, magnitudes.values});
    // Ranks on unlike devices may round differently.
    RETURN_IF_ERROR(backend_.ranks.Broadcast(magnitudes.values.data, magnitudes.values.bytes()));
    adapter.Publish(backend_.ops);
    return absl::OkStatus();
  });
}

const Engine::Entry& Engine::EntryOf(AdapterId id) const {
  Require(entries_.contains(id), "there is no such adapter");
  return entries_.at(id);
}

const Engine::Entry& Engine::Trainable(AdapterId id) const {
  Require(EntryOf(id).optimizer != nullptr, "the adapter has no optimizer");
  return EntryOf(id);
}

std::vector<const Adapter*> Engine::Find(AdapterIds ids, bool to_train) const {
  Require(!ids.empty(), "a call needs an adapter, or kNoAdapter");
  std::vector<const Adapter*> adapters;
  for (const AdapterId id : ids) {
    const bool is_base = id == kNoAdapter && !to_train;
    adapters.push_back(is_base ? nullptr : (to_train ? Trainable(id) : EntryOf(id)).adapter.get());
  }
  return adapters;
}

Executor& Engine::NextPass() {
  static std::atomic<uint64_t> workspaces = 0;
  if (executor_ == nullptr) {
    DropSampler();
    executor_ = std::make_unique<Executor>(stages_, request_, plan_, backend_.base, backend_.device,
                                           backend_.ops);
    workspace_key_ = Mix(0, ++workspaces);
  }
  ++backend_.control.progress;
  return *executor_;
}

absl::StatusOr<Scores> Engine::Forward(AdapterIds ids, const Batch& batch) {
  return CatchErrors(
      [&]() -> absl::StatusOr<Scores> { return NextPass().Score(batch, Find(ids)); });
}

absl::Status Engine::ForwardBackward(AdapterIds ids, const Batch& batch,
                                     std::span<const float> weights) {
  return CatchErrors([&] {
    Executor& executor = NextPass();
    const bool replays = plan_.uses_graphs && !backend_.profiler.enabled();
    const std::vector<const Adapter*> adapters = Find(ids, /*to_train=*/true);
    executor.Train(batch, adapters, weights,
                   replays ? std::optional(Mix(workspace_key_, ids.front())) : std::nullopt);
    return absl::OkStatus();
  });
}

absl::StatusOr<Scores> Engine::ForwardBackward(AdapterIds ids, const Batch& batch,
                                               const Objective& objective) {
  return CatchErrors([&]() -> absl::StatusOr<Scores> {
    return NextPass().Train(batch, Find(ids, /*to_train=*/true), objective);
  });
}

absl::StatusOr<Measures> Engine::Step(AdapterId id, const OptimizerArgs& args, bool vote) {
  return CatchErrors([&]() -> absl::StatusOr<Measures> {
    const auto& [adapter, optimizer] = Trainable(id);
    const auto [beta1, beta2, epsilon] = args.adam;
    Require(beta1 >= 0 && beta1 < 1 && beta2 >= 0 && beta2 < 1 && static_cast<float>(epsilon) > 0,
            "Adam's betas must be from 0 to below 1, and its epsilon above 0");
    DropSampler();
    constexpr float kVote = 1;
    if (vote) backend_.device.Upload(&kVote, adapter->total(Adapter::kVotes).data, sizeof(kVote));
    const Matrix grads = adapter->grads();
    RETURN_IF_ERROR(backend_.profiler.Wait("Waiting: sum of gradients", [&] {
      return backend_.ranks.Sum(grads.row<float>(0), grads.cols + Adapter::kTotals);
    }));
    return optimizer->Update(args);
  });
}

void Engine::DropSampler() {
  Require(!is_sampling_, "a listener to the sampler may not call the engine");
  sampler_.reset();
}

absl::Status Engine::PrepareSampler(Adapters adapters, CacheShape wanted) {
  const bool has_one = sampler_ != nullptr && sampler_->adapters() == adapters;
  if (has_one && wanted.longest <= sampler_wanted_.longest && wanted.slots <= sampler_wanted_.slots)
    return absl::OkStatus();
  DropSampler();
  executor_.reset();
  const int64_t room = plan_.sampling_bytes;
  // A conversation that outgrew its cache will grow again.
  const CacheShape doubled = WantedCache(request_.device, 1, 1, 0, 2 * wanted.longest);
  if (has_one && wanted.slots == 1 && SamplingBytes(request_, stages_, plan_, doubled) <= room)
    wanted = doubled;
  const std::optional<CacheShape> cache = FitCache(request_, stages_, plan_, wanted, room);
  if (!cache) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "a prompt with its answer may have ", wanted.longest, " tokens, which needs ",
        FormatBytes(SamplingBytes(request_, stages_, plan_, SmallestCache(wanted.longest))),
        " beside the model, and there is room for ", FormatBytes(room),
        ". Ask for fewer new tokens, or shorten the prompt"));
  }
  sampler_ = std::make_unique<Sampler>(stages_, request_, WithCache(request_, plan_, *cache),
                                       backend_, adapters);
  sampler_wanted_ = wanted;
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Completion>> Engine::Sample(AdapterIds ids, const Sampling& sampling) {
  if (sampling.requests.empty()) return std::vector<Completion>();
  return CatchErrors([&]() -> absl::StatusOr<std::vector<Completion>> {
    Require(executor_ == nullptr || !executor_->busy(), "an objective may not call the engine");
    ASSIGN_OR_RETURN(const CacheShape wanted,
                     CacheFor(sampling, request_, ids.size(), backend_.ranks.size()));
    RETURN_IF_ERROR(PrepareSampler(Find(ids), wanted));
    // It comes back only if it ends well.
    std::unique_ptr<Sampler> sampler = std::move(sampler_);
    is_sampling_ = true;
    const absl::Cleanup done = [this] { is_sampling_ = false; };
    ASSIGN_OR_RETURN(std::vector<Completion> completions, sampler->Run(sampling));
    sampler_ = std::move(sampler);
    return completions;
  });
}

std::vector<Matrix> Engine::Entry::State(int64_t count) const {
  std::vector<Matrix> parts = {adapter->values()};
  if (count > parts[0].cols && optimizer != nullptr) parts.push_back(optimizer->moments());
  for (const Matrix& part : parts) count -= part.cols;
  Require(count == 0, "the state is not of the adapter's size");
  return parts;
}

absl::Status Engine::Load(AdapterId id, std::span<const float> state, int64_t count) {
  return CatchErrors([&] { return Load(EntryOf(id), state, count); });
}

absl::Status Engine::Load(const Entry& entry, std::span<const float> state, int64_t count) {
  DropSampler();
  const bool uploads = backend_.ranks.rank() == 0;
  Require(!uploads || std::ssize(state) >= count, "the adapter lacks some of its values");
  for (int64_t offset = 0; const Matrix& part : entry.State(count)) {
    if (uploads) backend_.device.Upload(&state[offset], part.data, part.bytes());
    RETURN_IF_ERROR(backend_.ranks.Broadcast(part.data, part.bytes()));
    offset += part.cols;
  }
  entry.adapter->Publish(backend_.ops);
  return absl::OkStatus();
}

void Engine::Save(AdapterId id, std::span<float> state) const {
  for (const Matrix& part : EntryOf(id).State(std::ssize(state))) {
    backend_.device.Download(part.data, state.data(), part.bytes());
    state = state.subspan(part.cols);
  }
}

std::unique_ptr<Adapter> Engine::Release(AdapterId id) {
  DropSampler();
  auto node = entries_.extract(id);
  return node.empty() ? nullptr : std::move(node.mapped().adapter);
}

absl::StatusOr<std::optional<int>> Engine::FirstNonFiniteLayer(AdapterId id, const Batch& batch) {
  return CatchErrors([&]() -> absl::StatusOr<std::optional<int>> {
    return NextPass().FirstNonFiniteLayer(batch, adapter(id));
  });
}

}  // namespace traind::engine
