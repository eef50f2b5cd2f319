#include "worker/plan/footprint.h"

#include <algorithm>

#include "worker/plan/workspace_layout.h"

namespace traind {
namespace {

// A rank's process before it allocates anything of the job's, with the pages of LibTorch that the
// comparison with the twins touches. Measured, with a margin of about 8%.
constexpr int64_t kCpuProcessBytes = 400 * kMiB;
constexpr int64_t kUccBytes = 20 * kMiB;
// Estimates for a context with its libraries' kernels and workspaces, and for NCCL's buffers.
constexpr int64_t kCudaContextBytes = 1 * kGiB;
constexpr int64_t kNcclBytes = 512 * kMiB;
// A row's place in the token file, and in the shuffled order.
constexpr int64_t kBytesPerRow = 24;

// The twins hold a dozen or so fp32 temporaries at once, and cut large ones into chunks of 8 MiB.
int64_t TwinBytes(const PlanRequest& request, const BaseLayout& base, int64_t tokens) {
  const int64_t widest = std::max({JoinedShape(request.model, kGateUp).out,
                                   JoinedShape(request.model, kQkv).out, base.slice_rows()});
  const int64_t largest = std::max(widest * std::max(tokens, request.model.hidden_size),
                                   request.data.longest_row * request.data.longest_row);
  return 15 * std::min(4 * largest, 8 * kMiB);
}

int64_t RuntimeBytes(const PlanRequest& request, const BaseLayout& base, int64_t tokens) {
  const bool several = request.budgets.size() > 1;
  const bool on_cpu = request.device == DeviceKind::kCpu;
  const int64_t bytes =
      on_cpu ? kCpuProcessBytes + (several ? kUccBytes : 0) + request.data.rows * kBytesPerRow
             : kCudaContextBytes + (several ? kNcclBytes : 0);
  // Flash attention has no fp32 form, so there a GPU runs the twin.
  const bool twins = request.reference_ops || (!on_cpu && request.dtype == DType::kF32);
  return bytes + (twins ? TwinBytes(request, base, tokens) : 0);
}

// Attention's backward pass keeps each query head's share of the keys' and values' gradients. A CPU
// adds three copies of keys or values. Flash attention also has its own copies of the others, and
// sums the queries' in fp32, with 128 spare rows for each sequence.
int64_t AttentionBytes(const PlanRequest& request, int64_t tokens) {
  const int64_t width = request.model.query_size();
  if (request.device == DeviceKind::kCpu)
    return tokens * (8 * width + 12 * request.model.kv_size());
  const int64_t sequences = std::min(tokens, request.data.rows_per_step);
  return (16 * tokens + 4 * 128 * sequences) * width;
}

}  // namespace

RankMemory MemoryBesideBase(const PlanRequest& request, const BaseLayout& base, const Plan& plan) {
  // Values, gradients and two moments; and a copy for the products, where those are not fp32.
  const int64_t bytes_each = 16 + (plan.activation_dtype == DType::kF32 ? 0 : 2);
  return {.adapters = LayOutAdapters(request.model, request.lora).elements * bytes_each,
          .activations = LayOutWorkspace(request, base, plan).bytes +
                         AttentionBytes(request, plan.micro_batch_tokens),
          .runtime = RuntimeBytes(request, base, plan.micro_batch_tokens)};
}

int64_t CheckpointCopyBytes(const PlanRequest& request) {
  if (request.device != DeviceKind::kCpu) return 0;
  return 12 * LayOutAdapters(request.model, request.lora).elements;
}

std::vector<int64_t> ShardBytes(const BaseLayout& base, std::span<const int64_t> shares) {
  std::vector<int64_t> bytes(shares.size());
  for (const Unit& unit : base.units()) {
    for (size_t rank = 0; const Extent& part : SplitUnit(unit.bytes, shares)) {
      bytes[rank++] += RoundUp(part.size, kUnitAlignment);
    }
  }
  return bytes;
}

int64_t GatherBufferBytes(const BaseLayout& base, std::span<const int64_t> shares) {
  const int64_t largest = std::ranges::max_element(base.units(), {}, &Unit::bytes)->bytes;
  return RoundUp(SplitUnit(largest, shares).back().end(), kUnitAlignment);
}

// A frozen weight takes two operations forward and two backward. Attention has two products
// forward and five backward, over half of the row on average.
double BlockFlopsPerToken(const ModelConfig& model, int64_t length) {
  double weights = 0;
  for (const Module module : kBlockModules) {
    const LinearShape shape = ShapeOf(model, module);
    weights += static_cast<double>(shape.out * shape.in);
  }
  double flops = 0;
  for (const int64_t window : model.windows) {
    const int64_t seen = window > 0 ? std::min(window, length / 2) : length / 2;
    flops += 4 * weights + 14 * static_cast<double>(seen * model.query_size());
  }
  return flops;
}

double HeadFlopsPerToken(const ModelConfig& model) {
  return 4 * static_cast<double>(model.vocab_size * model.hidden_size);
}

}  // namespace traind
