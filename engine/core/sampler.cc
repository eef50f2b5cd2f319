#include "engine/core/sampler.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/random.h"
#include "common/status_macros.h"
#include "engine/parallel/host_messages.h"
#include "plan/sampling_plan.h"

namespace traind::engine {
namespace {

using End = Completion::End;

// Few answers use a larger allowance, so pages are not planned for more.
constexpr int64_t kUsualAnswer = 512;
constexpr int64_t kLongestSequence = 1 << 24;

absl::Status CheckRequest(const SampleRequest& request, const ModelConfig& model) {
  if (request.prompt.empty()) return BadInput("the prompt has no tokens");
  const auto is_known = [&](int32_t id) { return id >= 0 && id < model.vocab_size; };
  if (!std::ranges::all_of(request.prompt, is_known)) {
    return BadInput("a token is outside the model's vocabulary");
  }
  if (request.max_tokens < 1 ||
      request.max_tokens > kLongestSequence - std::ssize(request.prompt)) {
    return BadInput("a completion must have at least 1 token, and with its prompt at most ",
                    kLongestSequence);
  }
  if (!std::isfinite(request.temperature) || request.temperature < 0) {
    return BadInput("the temperature must be 0 or more");
  }
  if (request.top_k < 0) return BadInput("top-k must be 0 or more");
  if (!(request.top_p > 0 && request.top_p <= 1)) {
    return BadInput("top-p must be above 0, and at most 1");
  }
  if (std::ranges::any_of(request.stop_strings, &std::string::empty)) {
    return BadInput("a stop string is empty");
  }
  return absl::OkStatus();
}

// Where a token's text begins depends on those before it, so a few more are decoded than the
// longest string could span. Some tokens have no text at all, and then it takes more.
absl::StatusOr<bool> EndsAtStopString(const Sampling& sampling, const SampleRequest& request,
                                      std::span<const int32_t> tokens) {
  if (!sampling.decode) return BadInput("stop strings need a tokenizer");
  constexpr size_t kMargin = 16;
  const size_t longest = std::ranges::max(request.stop_strings, {}, &std::string::size).size();
  ASSIGN_OR_RETURN(const std::string last, sampling.decode(tokens.last(1)));
  const size_t enough = longest + last.size() + kMargin;
  for (size_t count = longest + kMargin;; count *= 2) {
    const bool is_whole = count >= tokens.size();
    ASSIGN_OR_RETURN(const std::string text,
                     sampling.decode(is_whole ? tokens : tokens.last(count)));
    if (!is_whole && text.size() < enough) continue;
    return std::ranges::any_of(request.stop_strings, [&](const std::string& stop) {
      return text.find(stop, is_whole ? 0 : kMargin / 2) != std::string::npos;
    });
  }
}

}  // namespace

absl::StatusOr<CacheShape> CacheFor(const Sampling& sampling, const PlanRequest& request,
                                    size_t adapters, int ranks) {
  int64_t longest = 0, sum = 0;
  for (const SampleRequest& one : sampling.requests) {
    RETURN_IF_ERROR(CheckRequest(one, request.model));
    if (one.adapter < 0 || std::cmp_greater_equal(one.adapter, adapters)) {
      return BadInput("a request's adapter is not among the call's");
    }
    longest = std::max(longest, std::ssize(one.prompt) + one.max_tokens);
    sum += std::ssize(one.prompt) + std::min(one.max_tokens, kUsualAnswer);
  }
  const int64_t count = std::ssize(sampling.requests);
  return WantedCache(request.device, count, ranks, CeilDiv(sum, count), longest);
}

Sampler::Sampler(const StageList& stages, const PlanRequest& request, const Plan& plan,
                 const Backend& backend, Adapters adapters)
    : backend_(backend),
      adapters_(adapters.begin(), adapters.end()),
      slots_(plan.cache.slots),
      executor_(stages, request, plan, backend.base, backend.device, backend.ops),
      table_(plan.cache, std::ranges::any_of(stages.stages, &StageSpec::recurrence_flops),
             request.model.ropes.front().short_length) {}

// In turn, but a prompt's samples stay together as far as they fit one rank's share.
std::vector<int> Sampler::Deal(const Sampling& sampling) {
  const std::vector<SampleRequest>& requests = sampling.requests;
  std::vector<int64_t> loads(backend_.ranks.size());
  const int64_t most = std::min(slots_, CeilDiv(std::ssize(requests), std::ssize(loads)));
  std::vector<int> owners;
  for (int64_t index = 0, first = 0, owner = 0; index < std::ssize(requests); ++index) {
    if (index - first == most || requests[index].prompt != requests[first].prompt) {
      first = index;
      owner = std::ranges::min_element(loads) - loads.begin();
    }
    ++loads[owner];
    owners.push_back(static_cast<int>(owner));
    if (owner == backend_.ranks.rank()) {
      table_.Add(index, requests[index].prompt, requests[index].adapter);
    }
  }
  return owners;
}

absl::StatusOr<std::vector<Sampler::Choice>> Sampler::Choose(
    const Sampling& sampling, const std::vector<Completion>& completions) {
  auto [cached, requests] = table_.Next();
  for (const int64_t index : requests) {
    const SampleRequest& request = sampling.requests[index];
    const uint64_t key = Mix(Mix(request.seed, kSamplingStream), completions[index].tokens.size());
    cached.draws.push_back({key, request.temperature, request.top_k, request.top_p});
  }
  // A pass needs a target, even in the middle of a long prompt.
  if (requests.empty() && cached.batch.tokens() > 0) {
    cached.batch.labels.back() = 0;
    cached.draws.push_back({.top_p = 1});
  }
  ++backend_.control.progress;
  const Drawn drawn = executor_.Sample(cached, adapters_);
  std::vector<Choice> own(slots_), all(slots_ * backend_.ranks.size());
  for (size_t i = 0; i < requests.size(); ++i) {
    own[i] = {requests[i], drawn.tokens[i], drawn.log_probs[i], table_.Reused(requests[i])};
  }
  RETURN_IF_ERROR(CollectFromAll(backend_.device, backend_.ranks, std::as_bytes(std::span(own)),
                                 std::as_writable_bytes(std::span(all))));
  std::erase_if(all, [](const Choice& choice) { return choice.request < 0; });
  return all;
}

absl::Status Sampler::FindStopStrings(const Sampling& sampling, const std::vector<Choice>& choices,
                                      std::vector<Completion>& completions) const {
  std::vector<int64_t> open;
  for (const Choice& choice : choices) {
    if (completions[choice.request].end != End::kStopToken &&
        !sampling.requests[choice.request].stop_strings.empty()) {
      open.push_back(choice.request);
    }
  }
  std::vector<std::byte> found(open.size());
  for (size_t i = 0; i < open.size() && backend_.ranks.rank() == 0; ++i) {
    ASSIGN_OR_RETURN(const bool ends, EndsAtStopString(sampling, sampling.requests[open[i]],
                                                       completions[open[i]].tokens));
    found[i] = std::byte{ends};
  }
  if (!open.empty() && backend_.ranks.size() > 1) {
    RETURN_IF_ERROR(ShareFromFirst(backend_.device, backend_.ranks, found));
  }
  for (size_t i = 0; i < open.size(); ++i) {
    if (found[i] != std::byte{0}) completions[open[i]].end = End::kStopString;
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Completion>> Sampler::Run(const Sampling& sampling) {
  const std::vector<int> owners = Deal(sampling);
  std::vector<Completion> completions(owners.size());
  for (size_t ended = 0; ended < completions.size();) {
    ASSIGN_OR_RETURN(const std::vector<Choice> choices, Choose(sampling, completions));
    for (const auto& [index, token, log_prob, reused_tokens] : choices) {
      if (!std::isfinite(log_prob)) return absl::DataLossError("the model's logits are not finite");
      const SampleRequest& request = sampling.requests[index];
      Completion& completion = completions[index];
      completion.tokens.push_back(token);
      completion.log_probs.push_back(log_prob);
      completion.reused_tokens = reused_tokens;
      if (std::ssize(completion.tokens) == request.max_tokens) completion.end = End::kLength;
      if (std::ranges::count(request.stop_tokens, token) > 0) completion.end = End::kStopToken;
    }
    RETURN_IF_ERROR(FindStopStrings(sampling, choices, completions));
    for (const Choice& choice : choices) {
      const Completion& completion = completions[choice.request];
      const bool goes_on = completion.end == End::kNotYet;
      if (owners[choice.request] == backend_.ranks.rank()) {
        goes_on ? table_.Append(choice.request, choice.token) : table_.Finish(choice.request);
      }
      ended += !goes_on;
      if (sampling.on_token) RETURN_IF_ERROR(sampling.on_token(choice.request, completion));
    }
  }
  return completions;
}

}  // namespace traind::engine
