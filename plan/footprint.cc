#include "plan/footprint.h"

#include <algorithm>

#include "plan/answers.h"
#include "plan/sampling_plan.h"
#include "plan/workspace_layout.h"

namespace traind {
namespace {

// A rank's process before it allocates anything of the job's, with the pages of LibTorch that the
// comparison with the twins touches. Measured, with a margin of about 3%.
constexpr int64_t kCpuProcessBytes = 410 * kMiB;
constexpr int64_t kUccBytes = 20 * kMiB;
// Estimates for a context with its libraries' kernels and workspaces, and for one NCCL
// communicator's buffers. A rank measures what they really took before it loads.
constexpr int64_t kCudaContextBytes = 1 * kGiB;
constexpr int64_t kNcclBytes = 512 * kMiB;
// For kernels that are loaded on first use, and the rounding of each allocation to 2 MiB.
constexpr int64_t kCudaSpareBytes = 256 * kMiB;
// An estimate for what a GPU's rank needs of the host, with the libraries' pages.
constexpr int64_t kCudaProcessBytes = 2 * kGiB;
// A row's place in the token file, and in the shuffled order.
constexpr int64_t kBytesPerRow = 24;
// Its reference, with a checkpoint's copies of that, and its figures in an evaluation.
constexpr int64_t kBytesPerPreference = 160;
// Every rank reads all of a step's ids and labels, to find what they share.
constexpr int64_t kBytesPerStepToken = 8;
// A rank that trains nothing decodes as it samples, so it holds the tokenizer beside its workspace.
constexpr int64_t kTokenizerBytesPerToken = 1 * kKiB;
// Two copies of an answer's ids and log-probabilities, in vectors that grow.
constexpr int64_t kBytesPerAnswerToken = 24;

int64_t AnsweringBytes(const PlanRequest& request) {
  if (!request.forward_only) return 0;
  const int64_t tokens = std::min(kAnswerTokensAtOnce, request.samples * request.sample_positions);
  return request.model.vocab_size * kTokenizerBytesPerToken + tokens * kBytesPerAnswerToken;
}

// The twins hold a dozen or so fp32 temporaries at once, and cut large ones into chunks of 8 MiB.
int64_t TwinBytes(const PlanRequest& request, const StageList& stages, int64_t tokens) {
  int64_t widest = 0;
  for (const BufferSpec& buffer : stages.buffers) {
    if (buffer.lifetime != Lifetime::kPaged) widest = std::max(widest, buffer.cols);
  }
  const int64_t largest = std::max(widest * std::max(tokens, request.model.hidden_size),
                                   request.data.longest_row * request.data.longest_row);
  return 15 * std::min(4 * largest, 8 * kMiB);
}

// On the host.
int64_t RowBytes(const PlanRequest& request) {
  const DataShape& data = request.data;
  if (request.row_kind == RowKind::kAnswer) {
    return data.rows * kBytesPerRow + data.largest_step_tokens * kBytesPerStepToken;
  }
  // Each row becomes two sequences, which are held beside it.
  return data.rows * (kBytesPerRow + kBytesPerPreference) +
         4 * data.largest_step_tokens * kBytesPerStepToken;
}

int64_t RuntimeBytes(const PlanRequest& request, const StageList& stages, const Plan& plan) {
  const int64_t twins =
      request.reference_ops ? TwinBytes(request, stages, plan.micro_batch_tokens) : 0;
  if (request.device == DeviceKind::kCuda) {
    // The last graph may begin just within the graphs' bound.
    return GpuStartBytes(request, plan) + kCudaSpareBytes + twins +
           (plan.uses_graphs ? 2 * kGraphBytes : 0);
  }
  return kCpuProcessBytes + (request.budgets.size() > 1 ? kUccBytes : 0) + RowBytes(request) +
         AnsweringBytes(request) + twins;
}

// Attention's backward pass keeps each query head's share of the keys' and values' gradients. A CPU
// adds three copies of keys or values. FlashAttention has its own copies of the others, and sums
// the queries' in fp32, in heads that are rounded up, with 128 spare rows for each sequence. cuDNN
// has one row at a time, but may need a copy of it that is an eighth longer.
int64_t AttentionBytes(const PlanRequest& request, const LayerConfig& layer, int64_t tokens) {
  if (request.device == DeviceKind::kCpu)
    return tokens * (8 * layer.query_size() + 12 * layer.kv_size());
  const int64_t width = layer.heads * RoundUp(layer.head_dim, layer.head_dim > 128 ? 64 : 32);
  const int64_t per_row = request.row_kind == RowKind::kAnswer ? 1 : 2;
  const int64_t sequences = std::min(tokens, per_row * request.data.rows_per_step + 8);
  const int64_t row = request.data.longest_row < kLongRow ? 0 : request.data.longest_row * 9 / 8;
  const int64_t bytes = std::max((16 * tokens + 4 * 128 * sequences) * width,
                                 row * (16 * width + 8 * layer.kv_size()));
  // Over shared prefixes it gathers keys and values, and sums their gradients in fp32.
  const int64_t paths = tokens * layer.kv_size() * (8 + 4 * SizeOf(ActivationDType(request)));
  // LibTorch's allocator cannot join the blocks that it has cached for calls of other sizes.
  return (bytes + (SharesPrefixes(request) ? paths : 0)) * 5 / 4;
}

// The sampler's workspace takes the place of training's.
int64_t WorkspaceBytes(const PlanRequest& request, const StageList& stages, const Plan& plan,
                       int64_t training_bytes) {
  if (request.sample_positions == 0) return training_bytes;
  return std::max(training_bytes,
                  SamplingBytes(request, stages, plan, SmallestCache(request.sample_positions)));
}

}  // namespace

int64_t AdapterBytes(const PlanRequest& request, const Plan& plan) {
  const AdapterLayout adapters = LayOutAdapters(request.model, request.lora);
  // Values and gradients; and a copy for the products, where those are not fp32.
  const int64_t bytes_each = 8 + (plan.activation_dtype == DType::kF32 ? 0 : 2);
  return adapters.elements * bytes_each + 4 * kFloatsPerMagnitude * adapters.magnitudes +
         (request.forward_only ? 0 : 4 * OptimizerFloats(adapters, request.adafactor));
}

RankMemory MemoryBesideBase(const PlanRequest& request, const StageList& stages, const Plan& plan) {
  const WorkspaceLayout space = LayOutWorkspace(stages, request, plan);
  int64_t attention = 0;
  for (const LayerConfig& layer : request.model.layers) {
    attention = std::max(attention, AttentionBytes(request, layer, plan.micro_batch_tokens));
  }
  RankMemory memory{.adapters = AdapterBytes(request, plan),
                    .activations = WorkspaceBytes(request, stages, plan, space.bytes) + attention,
                    .runtime = RuntimeBytes(request, stages, plan)};
  (request.device == DeviceKind::kCpu ? memory.activations : memory.host) +=
      OffloadedLayers(plan) * space.buffers[stages.layer_inputs.front()].bytes();
  return memory;
}

void GiveRoomToSampling(const PlanRequest& request, const StageList& stages, Plan& plan) {
  const int64_t had =
      WorkspaceBytes(request, stages, plan, LayOutWorkspace(stages, request, plan).bytes);
  plan.sampling_bytes = had;
  const int64_t longest = request.sample_positions, ranks = std::ssize(plan.ranks);
  if (longest == 0) return;
  // As elsewhere, what is merely nicer leaves a twentieth of the budget.
  int64_t spare = INT64_MAX;
  for (int64_t rank = 0; rank < ranks; ++rank) {
    spare = std::min(spare, request.budgets[rank] / 20 * 19 - plan.ranks[rank].total());
  }
  const CacheShape wanted = WantedCache(request.device, std::max<int64_t>(1, request.samples),
                                        ranks, std::min<int64_t>(longest, 1024), longest);
  plan.sampling_bytes = std::clamp(SamplingBytes(request, stages, plan, wanted), had,
                                   had + std::max<int64_t>(0, spare));
  for (RankMemory& rank : plan.ranks) rank.activations += plan.sampling_bytes - had;
}

int64_t GpuStartBytes(const PlanRequest& request, const Plan& plan) {
  const int communicators = (request.budgets.size() > 1) + !plan.nodes.empty();
  return kCudaContextBytes + communicators * kNcclBytes;
}

int64_t CheckpointCopyBytes(const PlanRequest& request) {
  if (request.forward_only) return 0;
  const AdapterLayout adapters = LayOutAdapters(request.model, request.lora);
  return 4 * (adapters.elements + OptimizerFloats(adapters, request.adafactor)) +
         (request.keep_best ? 8 * adapters.elements : 0);
}

int64_t HostBytesOfGpuRank(const PlanRequest& request, const Plan& plan, int rank) {
  return plan.ranks[rank].host + kCudaProcessBytes + RowBytes(request) +
         (rank == 0 ? CheckpointCopyBytes(request) : 0);
}

}  // namespace traind
