#include "plan/sampling_plan.h"

#include <algorithm>
#include <ranges>

#include "plan/workspace_layout.h"

namespace traind {
namespace {

constexpr int64_t kFewestPassTokens = 16;

}  // namespace

CacheShape WantedCache(DeviceKind device, int64_t sequences, int64_t ranks, int64_t usual,
                       int64_t longest) {
  // Past these, products gain little by being taller.
  const bool on_cpu = device == DeviceKind::kCpu;
  const int64_t slots = std::min<int64_t>(CeilDiv(sequences, ranks), on_cpu ? 64 : 256);
  // A sequence is admitted only with a page to spare for each of the others.
  return {.longest = longest,
          .slots = slots,
          .pages = PagesFor(longest) + 1 + (slots - 1) * (PagesFor(usual) + 1),
          .tokens = std::min<int64_t>(slots * longest, on_cpu ? 512 : 2048)};
}

CacheShape SmallestCache(int64_t longest) {
  return {longest, 1, PagesFor(longest), std::min(longest, kFewestPassTokens)};
}

Plan WithCache(const PlanRequest& request, Plan plan, const CacheShape& cache) {
  plan.cache = cache;
  plan.micro_batch_tokens = cache.tokens;
  // With no backward pass, all layers can share one set of buffers.
  plan.recomputed_blocks = request.model.num_layers() - 1;
  plan.offloads_activations = false;
  return plan;
}

int64_t SamplingBytes(const PlanRequest& request, const StageList& stages, const Plan& plan,
                      const CacheShape& cache) {
  return LayOutWorkspace(stages, request, WithCache(request, plan, cache)).bytes;
}

std::optional<CacheShape> FitCache(const PlanRequest& request, const StageList& stages,
                                   const Plan& plan, const CacheShape& wanted, int64_t room) {
  const auto fits = [&](const CacheShape& cache) {
    return SamplingBytes(request, stages, plan, cache) <= room;
  };
  if (fits(wanted)) return wanted;
  CacheShape one = SmallestCache(wanted.longest);
  if (!fits(one)) return std::nullopt;
  // Longer passes may take half of what is left, and more sequences get the rest.
  const int64_t half = (room + SamplingBytes(request, stages, plan, one)) / 2;
  for (CacheShape longer = one; (longer.tokens *= 2) <= wanted.tokens; one = longer) {
    if (SamplingBytes(request, stages, plan, longer) > half) break;
  }
  const auto with = [&](int64_t slots) {
    const int64_t more = (wanted.pages - one.pages) * (slots - 1) / wanted.slots;
    return CacheShape{one.longest, slots, one.pages + more, std::max(one.tokens, slots)};
  };
  const auto counts = std::views::iota(int64_t{1}, wanted.slots + 1);
  return with(std::ranges::partition_point(counts, fits, with) - counts.begin());
}

}  // namespace traind
