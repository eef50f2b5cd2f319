#ifndef TRAIND_PLAN_PLAN_H_
#define TRAIND_PLAN_PLAN_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/adapters/lora.h"
#include "model/config.h"
#include "plan/cache_shape.h"
#include "plan/data_shape.h"

namespace traind {

// On a GPU, a row of at least this many tokens may have cuDNN's attention to itself.
inline constexpr int64_t kLongRow = 1000;
// A GPU captures graphs until they hold this much, and none whose temporaries are larger.
inline constexpr int64_t kGraphBytes = 256 << 20;

enum class DeviceKind { kCpu, kCuda };
// kHybrid shards within each node, and so replicates across nodes.
enum class Sharding { kFullShard, kReplicate, kHybrid };
// kAuto offloads only what a job cannot fit without.
enum class Offload { kNever, kAuto, kAlways };

// Everything that a plan depends on. The same request always gives the same plan, so the
// coordinator and each rank compute it for themselves.
struct PlanRequest {
  ModelConfig model;
  LoraConfig lora;
  DataShape data;
  DeviceKind device = DeviceKind::kCpu;
  // One for each rank: bytes for its whole process on a CPU, or of its device on a GPU.
  std::vector<int64_t> budgets;
  // Unset lets the planner choose.
  std::optional<DType> dtype;
  std::optional<Sharding> sharding;
  // Some op runs as its plain twin, which needs room for temporaries.
  bool reference_ops = false;
  // A checkpoint that is already packed stays as it is, whatever this says.
  Quantization quantization = Quantization::kNone;
  Offload offload = Offload::kNever;
  // Each rank's node. Empty puts them all on one.
  std::vector<int> nodes;
  bool adafactor = false;
  bool keep_best = false;
  // The longest sample's prompt and new tokens, for which there must be room; and how many samples
  // there are, which are decoded together as far as memory is left for that.
  int64_t sample_positions = 0;
  int64_t samples = 1;
  // Nothing is trained, so there is no backward pass, optimizer or checkpoint.
  bool forward_only = false;
  // Rows of a step that begin alike compute their common tokens once.
  bool share_prefixes = false;
  RowKind row_kind = RowKind::kAnswer;
};

// A rank's peak memory, by use.
struct RankMemory {
  int64_t base = 0;
  // Where units are gathered, fetched and expanded.
  int64_t gather_buffers = 0;
  // With their gradients and optimizer state.
  int64_t adapters = 0;
  int64_t activations = 0;
  // Libraries and threads. On a GPU: the CUDA context, NCCL, graphs, and some to spare.
  int64_t runtime = 0;
  // What a GPU's rank offloads to the host. It is no part of the total.
  int64_t host = 0;

  int64_t total() const { return base + gather_buffers + adapters + activations + runtime; }
};

struct Plan {
  DType base_dtype = DType::kF32;
  DType activation_dtype = DType::kF32;
  Sharding sharding = Sharding::kReplicate;
  // Each rank's relative part of a sharded base.
  std::vector<int64_t> shares;
  // The most tokens that go through the model together.
  int64_t micro_batch_tokens = 0;
  // This many blocks, from the first on, keep only their input and run again for the backward pass.
  int recomputed_blocks = 0;
  std::vector<RankMemory> ranks;
  // Calculated for a step of mean size: what one rank receives, and the arithmetic of all.
  int64_t bytes_moved_per_step = 0;
  double flops_per_step = 0;
  // Rows are not split, so a small batch leaves the others idle.
  int64_t busy_ranks = 1;
  std::vector<std::string> warnings;

  Quantization quantization = Quantization::kNone;
  // Under kHybrid, each rank's node; otherwise empty.
  std::vector<int> nodes;
  // In the host's memory: each rank's part of the base, and the inputs of recomputed blocks.
  bool offloads_base = false;
  bool offloads_activations = false;
  // The part of bytes_moved_per_step that waits for a link between nodes.
  int64_t bytes_between_nodes_per_step = 0;
  // Training passes may be replayed as CUDA graphs, which have room in `runtime`.
  bool uses_graphs = false;
  // What the sampler's workspace may take of each rank's `activations`. It takes the place of
  // training's.
  int64_t sampling_bytes = 0;
  // Set only in the sampler's own copy of the plan.
  CacheShape cache;

  // One rank alone holds everything, whatever it was asked.
  bool sharded() const { return sharding != Sharding::kReplicate && ranks.size() > 1; }
};

// Whether a base that was loaded for one plan serves the other, given one model and one gang.
bool HoldSameBase(const Plan& one, const Plan& other);

// A step of one sequence has nothing to share, so its plan needs no room for that.
inline bool SharesPrefixes(const PlanRequest& request) {
  return request.share_prefixes &&
         (request.data.rows_per_step > 1 || request.data.longest_pair > 0);
}

DType BaseDType(const PlanRequest& request);
Quantization BaseQuantization(const PlanRequest& request);
// On a CPU, activations stay in fp32 between ops: narrowing them there would only add work.
DType ActivationDType(const PlanRequest& request);

// A job that cannot fit is bad input: the message says what it needs and what would make it fit.
absl::StatusOr<Plan> MakePlan(const PlanRequest& request);
// Far quicker than a refusal, which plans every change that might help.
bool CanFit(const PlanRequest& request);

// The calculated share of a step spent computing rather than waiting for other ranks, given a
// device's rate of arithmetic and the rate of the link between ranks.
double ExpectedEfficiency(const Plan& plan, double flops_per_second, double bytes_per_second);

}  // namespace traind

#endif  // TRAIND_PLAN_PLAN_H_
