#ifndef TRAIND_ENGINE_STAGES_ADAPTER_H_
#define TRAIND_ENGINE_STAGES_ADAPTER_H_

#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "engine/device/device.h"
#include "plan/stages/stage_list.h"

namespace traind::engine {

// DoRA's vectors for one module, in fp32, with an element for each output. Absent without DoRA.
struct Magnitudes {
  Magnitudes Cols(int64_t first, int64_t count) const;

  Matrix values, grads;
  // As in RowGainsArgs.
  Matrix base_squares, norms, gains;
};

// Which of those a pass must compute before it uses them.
enum class StaleGains { kNone, kOfAdapter, kOfBaseToo };

// One module's B, within a joined projection.
struct AdapterPart {
  // Its first column of the projection's output.
  int64_t first_col = 0;
  Matrix b, grad_b;
  // Its first row of the site's A, and how many it has there: for a stack, how many each expert
  // has.
  int64_t first_rank = 0, r = 0;
  float scale = 0;
  uint32_t dropout_key = 0;
  Magnitudes magnitudes;
};

// What an adapter has on one projection; perhaps nothing. The modules' As lie one above the other.
struct AdapterSite {
  Matrix a, grad_a;
  absl::InlinedVector<AdapterPart, 4> parts;
  bool takes_dropout = true;
};

// The trained rows of consecutive tokens, which stand in for the base's.
struct TokenRun {
  int64_t first_id = 0;
  Matrix rows, grads;
};

// One LoRA adapter's values and gradients, as flat fp32 buffers that every rank holds whole.
class Adapter {
 public:
  // These lie just after the gradients, so that one all-reduce covers them too.
  enum Total { kLosses, kHits, kVotes, kTotals };

  Adapter(const ModelConfig& model, const StageList& stages, const LoraConfig& lora,
          DType working_dtype, Device& device);

  const LoraConfig& config() const { return config_; }
  const AdapterLayout& layout() const { return layout_; }
  const AdapterSite& site(int index) const { return sites_[index]; }
  // By rising id.
  std::span<const TokenRun> embedding_runs() const { return embedding_runs_; }
  std::span<const TokenRun> head_runs() const { return head_runs_; }
  // Where there are runs: a row of zeros, above an identity matrix as wide as the longest run.
  Matrix one_hots() const { return one_hots_; }

  Matrix values() const { return values_; }
  Matrix grads() const { return grads_; }
  Matrix totals() const { return grads_.Cols(grads_.cols, kTotals); }
  Matrix total(Total which) const { return totals().Cols(which, 1); }

  // Makes the products see changed values.
  void Publish(const Ops& ops);

  // All modules' together.
  const Magnitudes& magnitudes() const { return magnitudes_; }
  // The gains need the base's weights, which only a pass has at hand. So the first pass after a
  // change computes them on its way, and no weight is gathered or expanded for them alone.
  StaleGains stale_gains() const { return stale_gains_; }
  void NoteFreshGains() const { stale_gains_ = StaleGains::kNone; }

 private:
  AdapterSite Join(const ModelConfig& model, std::span<const ModuleId> modules) const;
  void AddMagnitudes(Device& device);
  void AddTokenRuns(const ModelConfig& model, Device& device);

  LoraConfig config_;
  AdapterLayout layout_;
  std::vector<Buffer> buffers_;
  Matrix values_, grads_;
  // The values in the activations' dtype.
  Matrix working_;
  Magnitudes magnitudes_;
  mutable StaleGains stale_gains_ = StaleGains::kNone;
  std::vector<AdapterSite> sites_;
  std::vector<TokenRun> embedding_runs_, head_runs_;
  Matrix one_hots_;
};

// As PEFT starts them: A is uniform within 1 / sqrt(in), and B is zero. Magnitudes and trained
// rows are left at zero.
std::vector<float> FreshAdapterValues(const AdapterLayout& layout, uint64_t seed);

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_STAGES_ADAPTER_H_
