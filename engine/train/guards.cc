#include "engine/train/guards.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "engine/train/evaluation.h"

namespace traind::engine {
namespace {

// Of an adapter's base weight, in one step at the peak rate.
constexpr double kFastestGrowth = 0.1;
// Further down a warm-up, a step's growth is lost in the rounding of the norms.
constexpr double kLongestForecast = 1e4;
// An adapter this many times its base weight has diverged, whatever the loss.
constexpr double kHopelessRatio = 100;
// One this small cannot have ruined the model.
constexpr double kHarmlessRatio = 0.01;
constexpr int kStepsBetweenCheckups = 8;
// Growth at this mean pace for each step is unstable, though it is no explosion.
constexpr double kAbruptGrowth = 0.02;
// A model that has lost its language has learned its rows in exchange, if its loss on them is below
// the first of these after an explosion, or the second after lesser trouble.
constexpr double kLearnedLoss = 0.1;
constexpr double kFairLoss = 0.5;

// Places in History::alarms, which follows the order of Check.
constexpr size_t kExplosions = 0;
constexpr size_t kSpikes = 2;

constexpr int kDeadSteps = 10;
// A healthy step moves each value by about the learning rate; this is for all of them together.
constexpr double kLeastMove = 1e-3;
// Below this loss there is nothing left to learn, and gradients may vanish.
constexpr double kSolvedLoss = 0.01;

constexpr size_t kFewestLosses = 8;
constexpr size_t kMostLosses = 32;
constexpr double kSpikeDeviations = 6;
// Four times the usual spread of single tokens' losses, which a step of few tokens still has.
constexpr double kTokenNoise = 10;
constexpr int kMostSpikes = 5;

// Each token is then half as likely as it was. Preferences that are learned well lower it a little.
constexpr double kCollapsedDrop = std::numbers::ln2;
constexpr size_t kStepsOfCollapse = 4;

double Mean(const std::vector<double>& values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

double Deviation(const std::vector<double>& values) {
  const double mean = Mean(values);
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return std::sqrt(squares / static_cast<double>(values.size() - 1));
}

const ModuleDelta& Largest(const StepReport& step, float ModuleDelta::* measure) {
  return *std::ranges::max_element(step.deltas, {}, measure);
}

double NoiseOf(int64_t trained_tokens) {
  return kTokenNoise / std::sqrt(static_cast<double>(std::max<int64_t>(1, trained_tokens)));
}

bool IsClearlyAbove(double loss, double other) { return loss > 1.05 * other + 0.02; }

// A ruined model knows at best how common each token is, which leaves it above this.
double LeastRuinedLoss(const ModelConfig& model) { return std::log(model.vocab_size) / 3; }

// The rise is capped, since a loss that began high has little room above it.
bool IsFarAbove(double loss, double first) {
  return loss > first + std::clamp(first / 2, 0.5, 2.0);
}

bool HasRaised(const History& history, size_t guard) {
  return guard < history.alarms.size() && history.alarms[guard] > 0;
}

}  // namespace

Guards::Guards(const ModelConfig& model, const TrainOptions& options, History& history)
    : model_(model), options_(options), history_(history) {}

bool Guards::NeedsCheckup(const StepReport& step, bool is_final) const {
  const GuardAction action = options_.guards.explosion;
  if (action != GuardAction::kStop && action != GuardAction::kStopIfDiverged) return false;
  if (Largest(step, &ModuleDelta::adapter_ratio).adapter_ratio < kHarmlessRatio) return false;
  if (options_.learning_rate == 0) return false;
  return is_final || (step.step % kStepsBetweenCheckups == 0 && !history_.first_loss.empty() &&
                      (HasExploded(step) || IsFarAbove(step.token_loss(), history_.first_loss[0])));
}

std::vector<GuardAlarm> Guards::Check(const StepReport& step, int64_t trained_tokens,
                                      bool evaluated, const std::optional<Checkup>& checkup) {
  if (history_.first_loss.empty()) history_.first_loss = {step.token_loss()};
  CountIdleSteps(step);
  NoteLikelihood(step, trained_tokens);

  std::vector<GuardAlarm> alarms;
  size_t guard = 0;
  const auto raise = [&](const char* name, GuardAction action, int most,
                         const std::optional<Sign>& sign) {
    history_.alarms.resize(std::max(history_.alarms.size(), ++guard));
    double& raised = history_.alarms[guard - 1];
    if (!sign || action == GuardAction::kIgnore || raised >= most) return;
    ++raised;
    alarms.push_back({name, NumberOfLayer(model_, sign->id.layer),
                      std::string(NameOf(model_, sign->id.module)), sign->message,
                      action == GuardAction::kStop});
  };
  const GuardOptions& actions = options_.guards;
  std::optional<Sign> divergence = actions.explosion == GuardAction::kStopIfDiverged
                                       ? FindDivergence(step, trained_tokens)
                                       : std::nullopt;
  if (!divergence && checkup) divergence = FindDamage(step, *checkup);
  if (divergence) {
    // It may follow a warning.
    raise("explosion", GuardAction::kStop, 2, divergence);
  } else {
    raise("explosion", actions.explosion, 1, FindExplosion(step));
  }
  raise("dead_adapter", actions.dead_adapter, 1, FindDeadAdapter(step));
  raise("loss_spike", actions.loss_spike, kMostSpikes, FindSpike(step, trained_tokens));
  raise("eval_rising", actions.eval_rising, 1,
        evaluated ? FindRisingEvaluation(step) : std::nullopt);
  if (step.rewards)
    raise("likelihood_collapse", actions.likelihood_collapse, 1, FindCollapse(step));
  Remember(step);
  return alarms;
}

std::string Guards::Name(ModuleId id) const {
  return absl::StrFormat("the adapter of layer %d (%s)", NumberOfLayer(model_, id.layer),
                         PathOf(model_, id));
}

const char* Guards::LossName() const {
  return options_.objective.kind == ObjectiveKind::kSft ? "the loss" : "the better answers' loss";
}

void Guards::Remember(const StepReport& step) {
  history_.ratios.clear();
  for (const ModuleDelta& delta : step.deltas) history_.ratios.push_back(delta.adapter_ratio);
  std::vector<double>& losses = history_.recent_losses;
  if (losses.size() == kMostLosses) losses.erase(losses.begin());
  losses.push_back(step.token_loss());
}

// A warm-up hides a ruinous rate for a while, so its growth is scaled up to the peak rate.
std::optional<Guards::Sign> Guards::FindExplosion(const StepReport& step) const {
  const std::string cure = absl::StrFormat(
      "Try a train.learning_rate well below %g, or a lower lora.alpha", options_.learning_rate);
  if (step.learning_rate == 0) return std::nullopt;
  if (const ModuleDelta& largest = Largest(step, &ModuleDelta::adapter_ratio);
      largest.adapter_ratio > 1) {
    return Sign{largest.id,
                absl::StrFormat("at step %d, %s has exploded: it is %.3g times the size of its "
                                "base weight. %s",
                                step.step, Name(largest.id), largest.adapter_ratio, cure)};
  }
  if (history_.ratios.size() != step.deltas.size()) return std::nullopt;
  std::vector<double> growth = history_.ratios;
  for (size_t i = 0; i < growth.size(); ++i) growth[i] = step.deltas[i].adapter_ratio - growth[i];
  const auto fastest = std::ranges::max_element(growth);
  const bool warming = step.step <= options_.warmup_steps;
  const double forecast =
      *fastest *
      (warming ? std::min(kLongestForecast, options_.learning_rate / step.learning_rate) : 1);
  if (forecast <= kFastestGrowth) return std::nullopt;
  const ModuleId id = step.deltas[fastest - growth.begin()].id;
  return Sign{id, absl::StrFormat("at step %d, %s is exploding: %s by %.0f%% of its base weight's "
                                  "size in one step. %s",
                                  step.step, Name(id),
                                  warming ? "after the warm-up it would grow" : "it grew",
                                  100 * forecast, cure)};
}

std::optional<Guards::Sign> Guards::FindDivergence(const StepReport& step,
                                                   int64_t trained_tokens) const {
  const ModuleDelta& largest = Largest(step, &ModuleDelta::adapter_ratio);
  const double first = history_.first_loss[0];
  const bool worse =
      step.token_loss() > std::max(1.5 * first + NoiseOf(trained_tokens), LeastRuinedLoss(model_));
  if (largest.adapter_ratio <= (worse ? 1 : kHopelessRatio)) return std::nullopt;
  return Sign{largest.id,
              absl::StrFormat("at step %d, the run has diverged: %s has exploded to %.3g times the "
                              "size of its base weight, and %s is %.2f, from %.2f at first. "
                              "Try a train.learning_rate well below %g",
                              step.step, Name(largest.id), largest.adapter_ratio, LossName(),
                              step.token_loss(), first, options_.learning_rate)};
}

bool Guards::HasExploded(const StepReport& step) const {
  return HasRaised(history_, kExplosions) || FindExplosion(step);
}

std::optional<Guards::Sign> Guards::FindDamage(const StepReport& step,
                                               const Checkup& checkup) const {
  const double first = history_.first_loss[0], now = checkup.on_first_rows;
  const ModuleDelta& largest = Largest(step, &ModuleDelta::adapter_ratio);
  const bool exploded = HasExploded(step);
  const bool unstable = HasRaised(history_, kSpikes) ||
                        largest.adapter_ratio > kAbruptGrowth * static_cast<double>(step.step);
  const bool worse =
      now > LeastRuinedLoss(model_) && IsFarAbove(now - NoiseOf(checkup.trained_tokens), first);
  // It has lost half of the base's lead over guessing. So may a calm run on rows unlike any text.
  const bool lost_language =
      PredictsText(model_, checkup.of_base_on_text) &&
      checkup.on_text > std::midpoint(checkup.of_base_on_text, std::log(model_.vocab_size));
  const bool unlearned = exploded ? now > kLearnedLoss : unstable && now > kFairLoss;
  if (!(worse && (exploded || checkup.is_final)) && !(lost_language && unlearned)) {
    return std::nullopt;
  }
  const ModuleId id = largest.id;
  const std::string on_text = lost_language
                                  ? absl::StrFormat(", and on ordinary text from %.2f to %.2f",
                                                    checkup.of_base_on_text, checkup.on_text)
                                  : "";
  const char* other_cure =
      options_.objective.kind == ObjectiveKind::kSft ? "" : ", or a higher train.sft_weight";
  return Sign{id, absl::StrFormat("at step %d, the run has diverged: %s on the rows of step 1 "
                                  "has gone from %.2f to %.2f%s; %s has grown most. Try a "
                                  "train.learning_rate well below %g%s",
                                  step.step, LossName(), first, now, on_text, Name(id),
                                  options_.learning_rate, other_cure)};
}

// Momentum and weight decay move an adapter that gets no gradient, so that counts as idle too.
void Guards::CountIdleSteps(const StepReport& step) {
  history_.idle_steps.resize(step.deltas.size());
  if (step.learning_rate == 0 || step.loss < kSolvedLoss) return;
  for (size_t i = 0; const ModuleDelta& delta : step.deltas) {
    const bool idle =
        delta.grad_norm == 0 || delta.a_delta + delta.b_delta < kLeastMove * step.learning_rate;
    history_.idle_steps[i] = idle ? history_.idle_steps[i] + 1 : 0;
    ++i;
  }
}

std::optional<Guards::Sign> Guards::FindDeadAdapter(const StepReport& step) const {
  const auto is_dead = [](double steps) { return steps >= kDeadSteps; };
  const std::vector<double>& idle = history_.idle_steps;
  const auto first = std::ranges::find_if(idle, is_dead);
  if (first == idle.end()) return std::nullopt;
  const ModuleDelta& delta = step.deltas[first - idle.begin()];
  const int64_t others = std::ranges::count_if(idle, is_dead) - 1;
  const bool starved = delta.grad_norm == 0;
  return Sign{
      delta.id,
      absl::StrFormat(
          "at step %d, %s is dead: it has %s for %d steps%s. %s", step.step, Name(delta.id),
          starved ? "had no gradient" : "not moved", kDeadSteps,
          others > 0 ? absl::StrCat(", like ", others, " more") : "",
          starved ? "Check that its A and B in lora.init_from are not both zero, or leave it out "
                    "of lora.target_modules"
                  : "Try a higher train.learning_rate, train.max_grad_norm or lora.alpha")};
}

std::optional<Guards::Sign> Guards::FindSpike(const StepReport& step,
                                              int64_t trained_tokens) const {
  const std::vector<double>& losses = history_.recent_losses;
  // Adapters that never change cannot have caused it.
  if (losses.empty() || options_.learning_rate == 0) return std::nullopt;
  const double mean = Mean(losses);
  const double noise = NoiseOf(trained_tokens);
  // Worse than guessing needs no history, and is a spike when it begins.
  const double ruin = std::max(std::log(model_.vocab_size), 1.5 * history_.first_loss[0]) + noise;
  const bool ruined = step.token_loss() > ruin && std::ranges::max(losses) <= ruin;
  const bool jumped =
      losses.size() >= kFewestLosses &&
      step.token_loss() >
          mean + std::max({kSpikeDeviations * Deviation(losses), mean / 2, 0.5}) + noise;
  if (!ruined && !jumped) return std::nullopt;
  const ModuleId id = Largest(step, &ModuleDelta::grad_norm).id;
  return Sign{
      id, absl::StrFormat("at step %d, %s jumped to %.2f from about %.2f, and %s has the largest "
                          "gradient. If it stays high, try a lower train.learning_rate or more "
                          "train.warmup_steps; if not, look for bad rows",
                          step.step, LossName(), step.token_loss(), mean, Name(id))};
}

// A reference has scored the same tokens. Step 1, which stands in for one, had others.
void Guards::NoteLikelihood(const StepReport& step, int64_t trained_tokens) {
  if (!step.rewards || !step.rewards->chosen_loss) return;
  std::vector<double>& drops = history_.likelihood_drops;
  if (drops.size() == kStepsOfCollapse) drops.erase(drops.begin());
  drops.push_back(step.token_loss() -
                  step.reference_loss.value_or(history_.first_loss[0] + NoiseOf(trained_tokens)));
}

std::optional<Guards::Sign> Guards::FindCollapse(const StepReport& step) const {
  const std::vector<double>& drops = history_.likelihood_drops;
  if (drops.empty() || options_.learning_rate == 0) return std::nullopt;
  // One step may only have had odd rows, unless no other will follow.
  const bool lasts = std::ranges::min(drops) > kCollapsedDrop;
  const bool ends_so = step.step == options_.total_steps && Mean(drops) > kCollapsedDrop;
  if (!lasts && !ends_so) return std::nullopt;
  const ModuleId id = Largest(step, &ModuleDelta::adapter_ratio).id;
  return Sign{id,
              absl::StrFormat("at step %d, the likelihood of the better answers has collapsed: "
                              "each of their tokens is %.2g times less likely than at the start, "
                              "and %s has grown most. The model may be learning to give neither "
                              "answer. Try train.sft_weight: %g, or a train.learning_rate below %g",
                              step.step, std::exp(Mean(drops)), Name(id),
                              options_.objective.sft_weight + 1, options_.learning_rate)};
}

std::optional<Guards::Sign> Guards::FindRisingEvaluation(const StepReport& step) const {
  std::vector<double> losses = history_.baseline, steps(losses.size());
  losses.insert(losses.end(), history_.eval_losses.begin(), history_.eval_losses.end());
  steps.insert(steps.end(), history_.eval_steps.begin(), history_.eval_steps.end());
  const auto best = std::ranges::min_element(losses);
  const size_t last = losses.size() - 1;
  const bool rose_twice =
      last >= 2 && losses[last] > losses[last - 1] && losses[last - 1] > losses[last - 2];
  const bool stops_early =
      options_.patience > 0 && history_.StaleEvaluations(options_.min_delta) >= options_.patience;
  // An early stop expects its last losses to be bad, but not its best.
  const double result = stops_early ? std::ranges::min(history_.eval_losses) : losses[last];
  const bool ends_worse = (stops_early || step.step == options_.total_steps) &&
                          !history_.baseline.empty() && IsClearlyAbove(result, losses[0]);
  if (!ends_worse && !(rose_twice && IsClearlyAbove(losses[last], *best))) return std::nullopt;
  const ModuleId id = Largest(step, &ModuleDelta::adapter_ratio).id;
  return Sign{id, absl::StrFormat(
                      "at step %d, the evaluation loss has risen to %.3f from %.3f at step %.0f, "
                      "and %s has grown most. Try train.early_stopping_patience, fewer "
                      "train.epochs, a lower train.learning_rate, or more rows",
                      step.step, losses[last], *best, steps[best - losses.begin()], Name(id))};
}

}  // namespace traind::engine
