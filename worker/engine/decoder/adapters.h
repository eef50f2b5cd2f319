#ifndef TRAIND_WORKER_ENGINE_DECODER_ADAPTERS_H_
#define TRAIND_WORKER_ENGINE_DECODER_ADAPTERS_H_

#include <span>
#include <vector>

#include "worker/engine/device/device.h"
#include "worker/model/lora.h"
#include "worker/plan/base_layout.h"

namespace traind::engine {

// One module's adapter, within a joined projection.
struct AdapterPart {
  // Its first column of the projection's output.
  int64_t first_col = 0;
  Matrix b, grad_b;
  uint32_t dropout_key = 0;
};

// The adapters on one projection; perhaps none. Their As lie one above the other.
struct JoinedAdapters {
  Matrix a, grad_a;
  std::vector<AdapterPart> parts;
};

// All adapters' values and gradients, as flat fp32 buffers that every rank holds whole.
class Adapters {
 public:
  static constexpr int64_t kRiders = 2;

  Adapters(const ModelConfig& model, const LoraConfig& lora, DType working_dtype, Device& device);

  const LoraConfig& config() const { return config_; }
  const AdapterLayout& layout() const { return layout_; }
  const JoinedAdapters& Of(int layer, Projection projection) const {
    return joined_[layer * kProjections + projection];
  }
  const JoinedAdapters& OfHead() const { return joined_.back(); }

  Matrix values() const { return values_; }
  Matrix grads() const { return grads_; }
  // Two numbers that lie just after the gradients, so that one sum over the ranks covers all.
  Matrix riders() const { return grads_.Cols(grads_.cols, kRiders); }
  Matrix loss_sum() const { return riders().Cols(0, 1); }
  Matrix suspend_votes() const { return riders().Cols(1, 1); }

  void Upload(std::span<const float> values);
  std::vector<float> Download() const;
  // Makes the products see changed values.
  void Publish(const Ops& ops) const;

 private:
  JoinedAdapters Join(const ModelConfig& model, int layer, std::span<const Module> modules) const;

  LoraConfig config_;
  AdapterLayout layout_;
  Device& device_;
  std::vector<Buffer> buffers_;
  Matrix values_, grads_;
  // The values in the activations' dtype.
  Matrix working_;
  std::vector<JoinedAdapters> joined_;
};

// As PEFT starts them: A is uniform within 1 / sqrt(in), and B is zero.
std::vector<float> FreshAdapterValues(const AdapterLayout& layout, int64_t r, uint64_t seed);

}  // namespace traind::engine

#endif  // TRAIND_WORKER_ENGINE_DECODER_ADAPTERS_H_
