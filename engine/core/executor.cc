#include "engine/core/executor.h"

#include <algorithm>
#include <cmath>

#include "absl/cleanup/cleanup.h"
#include "common/random.h"
#include "engine/device/catch_errors.h"
#include "engine/stages/stages.h"

namespace traind::engine {
namespace {

// Covers all that differs between the ops of two training passes of one adapter.
uint64_t ShapeKey(const Pass& pass) {
  const Batch& batch = pass.batch.host;
  uint64_t key = Mix(Mix(batch.tokens(), pass.batch.targets.cols), batch.length_bound);
  key = Mix(key, static_cast<int>(pass.adapters.front().stale_gains));
  for (const int32_t offset : batch.offsets) key = Mix(key, batch.length_bound > 0 ? 0 : offset);
  return key;
}

std::vector<AppliedAdapter> Apply(Adapters adapters, const DeviceBatch& batch, bool trains) {
  const std::vector<int32_t>& targets = batch.host_target_tokens;
  const std::vector<Batch::AdapterRange>& ranges = batch.host.adapters;
  const auto targets_before = [&](int64_t token) {
    return std::ranges::lower_bound(targets, token) - targets.begin();
  };
  std::vector<AppliedAdapter> all;
  for (size_t i = 0; i < ranges.size(); ++i) {
    const int64_t first = ranges[i].first_token, first_target = targets_before(first);
    const int64_t end = i + 1 < ranges.size() ? ranges[i + 1].first_token : batch.host.tokens();
    if (first == end) continue;
    const Adapter* const adapter = adapters[ranges[i].adapter];
    all.push_back({adapter,
                   {first, end - first},
                   {first_target, targets_before(end) - first_target},
                   trains ? static_cast<float>(adapter->config().dropout) : 0,
                   adapter == nullptr ? StaleGains::kNone : adapter->stale_gains()});
  }
  return all;
}

// The backward pass goes as low as any of them needs, whichever have rows on this rank.
std::vector<Visit> VisitsFor(const StageList& stages, Adapters trained, int recomputed_layers) {
  std::vector<Visit> most = VisitsOfPass(stages, nullptr, recomputed_layers);
  for (const Adapter* adapter : trained) {
    std::vector<Visit> own = VisitsOfPass(stages, &adapter->config(), recomputed_layers);
    if (own.size() > most.size()) most = std::move(own);
  }
  return most;
}

void RunStage(const StageSpec& stage, Pass& pass, bool backward) {
  std::visit([&](const auto& spec) { backward ? Backward(spec, pass) : Forward(spec, pass); },
             stage.kind);
}

void RequireWeightForEach(const Batch& batch, std::span<const float> weights) {
  Require(weights.size() == batch.scored.size(), "each of a batch's targets needs one weight");
}

}  // namespace

Executor::Executor(const StageList& stages, const PlanRequest& request, const Plan& plan,
                   UnitSource& base, Device& device, const Ops& ops)
    : stages_(stages),
      base_(base),
      device_(device),
      ops_(ops),
      recomputed_layers_(plan.recomputed_blocks),
      most_tokens_(plan.micro_batch_tokens),
      longest_row_(LongestRow(request, plan)),
      vocab_size_(request.model.vocab_size),
      space_(stages, request, plan, device),
      stash_(stages, plan, space_, device) {}

// Ops do not check their indices.
void Executor::RequireFit(const Batch& batch, Adapters adapters) const {
  const auto is_given = [&](const Batch::AdapterRange& range) {
    return range.adapter >= 0 && range.adapter < std::ssize(adapters);
  };
  Require(std::ranges::all_of(batch.adapters, is_given), "a row's adapter is not among the call's");
  Require(batch.tokens() <= most_tokens_, "a batch has more tokens than the plan allows for");
  Require(std::ranges::all_of(batch.row_lengths,
                              [&](int32_t length) { return length <= longest_row_; }),
          "a row is longer than the plan allows for");
  const auto is_known = [&](int32_t id) { return id >= 0 && id < vocab_size_; };
  Require(std::ranges::all_of(batch.ids, is_known) &&
              std::ranges::all_of(batch.labels,
                                  [&](int32_t id) { return id == kUntrained || is_known(id); }),
          "a token is outside the model's vocabulary");
}

void Executor::WithPass(const Batch& batch, Adapters adapters, bool trains,
                        std::span<const float> weights, const Work& work) {
  RequireFit(batch, adapters);
  Require(!busy_, "an objective may not call the engine");
  busy_ = true;
  const absl::Cleanup done = [this] { busy_ = false; };
  const std::vector<Visit> visits =
      VisitsFor(stages_, trains ? adapters : Adapters(), recomputed_layers_);
  base_.Follow(GatherOrder(stages_, visits));
  if (batch.tokens() > 0) {
    const DeviceBatch placed(batch, weights, space_, device_);
    Pass pass{stages_, ops_, device_, base_, space_, placed, Apply(adapters, placed, trains),
              trains};
    work(pass, visits);
    for (const AppliedAdapter& applied : pass.adapters) {
      // Without a target it has not met the last projections.
      if (applied.adapter != nullptr && applied.targets.count > 0)
        applied.adapter->NoteFreshGains();
    }
  }
  if (const absl::Status status = base_.FinishPass(); !status.ok()) throw StatusError(status);
}

void Executor::RunForward(Pass& pass) const {
  for (int layer = -1; const StageSpec& stage : stages_.stages) {
    if (stage.layer != layer) stash_.BeforeForward(pass, layer = stage.layer);
    RunStage(stage, pass, /*backward=*/false);
  }
  for (AppliedAdapter& applied : pass.adapters) applied.stale_gains = StaleGains::kNone;
}

void Executor::RunBackward(Pass& pass, std::span<const Visit> visits) const {
  const int lowest_layer = stages_.stages[visits.back().stage].layer;
  for (int layer = stages_.stages.back().layer;
       const Visit& visit : visits.subspan(stages_.stages.size())) {
    const StageSpec& stage = stages_.stages[visit.stage];
    if (stage.layer != layer) {
      layer = stage.layer;
      stash_.BeforeBackward(pass, layer, layer == lowest_layer);
    }
    pass.recomputing = visit.recomputing;
    pass.is_lowest = &visit == &visits.back();
    RunStage(stage, pass, visit.backward);
  }
}

Scores Executor::DownloadScores(const Pass& pass) const {
  std::vector<float> losses, hits;
  DownloadRow(device_, AsRow(pass(stages_.head().losses)), losses);
  DownloadRow(device_, AsRow(pass(stages_.head().hits)), hits);
  for (float& loss : losses) loss = -loss;
  return {pass.batch.OfScored(losses), pass.batch.OfScored(hits)};
}

Scores Executor::Score(const Batch& batch, Adapters adapters) {
  Scores scores;
  WithPass(batch, adapters, /*trains=*/false, {}, [&](Pass& pass, auto) {
    RunForward(pass);
    scores = DownloadScores(pass);
  });
  return scores;
}

Drawn Executor::Sample(const CachedBatch& batch, Adapters adapters) {
  Drawn drawn{std::vector<int32_t>(batch.draws.size())};
  WithPass(batch.batch, adapters, /*trains=*/false, {}, [&](Pass& pass, auto) {
    const DeviceCachedBatch placed(batch, stages_, space_, device_);
    pass.cached = &placed;
    RunForward(pass);
    device_.Download(pass.batch.targets.data, drawn.tokens.data(), pass.batch.targets.bytes());
    DownloadRow(device_, AsRow(pass(stages_.head().losses)), drawn.log_probs);
  });
  for (float& loss : drawn.log_probs) loss = -loss;
  return drawn;
}

std::optional<int> Executor::FirstNonFiniteLayer(const Batch& batch, const Adapter& adapter) {
  std::optional<int> found;
  WithPass(batch, {&adapter}, /*trains=*/false, {}, [&](Pass& pass, auto) {
    pass.adapters.front().dropout = static_cast<float>(adapter.config().dropout);
    RunForward(pass);
    for (int next = 1; next < std::ssize(stages_.layer_inputs) && !found; ++next) {
      stash_.Recall(pass, next);
      const Matrix output = pass(stages_.layer_inputs[next]);
      for (int64_t row = 0; row < output.rows && !found; ++row) {
        std::vector<float> values;
        DownloadRow(device_, output.Rows(row, 1), values);
        if (!std::ranges::all_of(values, [](float x) { return std::isfinite(x); }))
          found = next - 1;
      }
    }
  });
  return found;
}

void Executor::Train(const Batch& batch, Adapters adapters, std::span<const float> weights,
                     std::optional<uint64_t> graph_key) {
  RequireWeightForEach(batch, weights);
  // A forest's attention and several adapters' products queue work that depends on their shapes.
  if (batch.branches() || adapters.size() > 1) graph_key.reset();
  // Short rows leave a GPU waiting for launches. Long ones gain more by attention's knowing them.
  const bool pads = graph_key && batch.tokens() > 0 && batch.longest_span() < kLongRow;
  const auto train = [&](const Pass& start, std::span<const Visit> visits) {
    // A capture that fails is followed by the same work again.
    const auto work = [&] {
      Pass pass = start;
      base_.Follow(GatherOrder(stages_, visits));
      RunForward(pass);
      RunBackward(pass, visits);
    };
    graph_key ? device_.Replay(Mix(*graph_key, ShapeKey(start)), work) : work();
  };
  if (!pads) return WithPass(batch, adapters, /*trains=*/true, weights, train);
  // Padding would cut a batch that is too large.
  RequireFit(batch, adapters);
  WithPass(batch.Padded(most_tokens_), adapters, /*trains=*/true, weights, train);
}

Scores Executor::Train(const Batch& batch, Adapters adapters, const Objective& objective) {
  Scores scores;
  WithPass(batch, adapters, /*trains=*/true, {}, [&](Pass& pass, std::span<const Visit> visits) {
    RunForward(pass);
    scores = DownloadScores(pass);
    const std::vector<float> weights = objective(scores);
    RequireWeightForEach(batch, weights);
    pass.batch.SetWeights(weights, device_);
    RunBackward(pass, visits);
  });
  return scores;
}

}  // namespace traind::engine
