#include "worker/plan/base_layout.h"

#include <algorithm>
#include <numeric>

namespace traind {
namespace {

constexpr int64_t kTensorAlignment = 64;

// A slice's logits should stay in a CPU's cache, and should fill a GPU.
int64_t LongestSlice(DeviceKind device) { return device == DeviceKind::kCpu ? 2048 : 16384; }

}  // namespace

std::span<const Module> ModulesOf(Projection projection) {
  constexpr int kFirst[] = {0, 3, 4, 6, 7};
  return {kBlockModules + kFirst[projection], kBlockModules + kFirst[projection + 1]};
}

LinearShape JoinedShape(const ModelConfig& model, Projection projection) {
  LinearShape joined;
  for (const Module module : ModulesOf(projection)) {
    const LinearShape shape = ShapeOf(model, module);
    joined = {joined.out + shape.out, shape.in, shape.bias};
  }
  return joined;
}

BaseLayout::BaseLayout(const ModelConfig& model, DType dtype, DeviceKind device)
    : dtype_(dtype), layers_(model.layers), tied_(model.tied) {
  const int64_t fewest = CeilDiv(model.vocab_size, LongestSlice(device));
  slice_rows_ = std::min(model.vocab_size, RoundUp(CeilDiv(model.vocab_size, fewest), 64));
  slices_ = static_cast<int>(CeilDiv(model.vocab_size, slice_rows_));

  AddVocabulary(model, kEmbeddingName);
  for (int layer = 0; layer < model.layers; ++layer) AddBlock(model, layer);
  units_.emplace_back();
  Place({{NormName(0, Norm::kFinal), 0, model.hidden_size}});
  if (!model.tied) AddVocabulary(model, PathOf({model.layers, Module::kHead}) + ".weight");
}

// Appends tensors, with no gap between them, to the last unit, and gives where they start.
int64_t BaseLayout::Place(std::vector<PlacedTensor> joined) {
  if (joined.empty()) return BlockOffsets::kAbsent;
  Unit& unit = units_.back();
  const int64_t start = unit.bytes = RoundUp(unit.bytes, kTensorAlignment);
  for (PlacedTensor& tensor : joined) {
    tensor.offset = unit.bytes;
    unit.bytes += tensor.elements * SizeOf(dtype_);
    unit.tensors.push_back(std::move(tensor));
  }
  return start;
}

void BaseLayout::AddVocabulary(const ModelConfig& model, const std::string& name) {
  for (int64_t row = 0; row < model.vocab_size; row += slice_rows_) {
    const int64_t rows = std::min(slice_rows_, model.vocab_size - row);
    units_.emplace_back();
    Place({{name, row * model.hidden_size, rows * model.hidden_size}});
  }
}

void BaseLayout::AddBlock(const ModelConfig& model, int layer) {
  units_.emplace_back();
  for (const Projection projection : {kQkv, kAttentionOut, kGateUp, kMlpOut}) {
    std::vector<PlacedTensor> weights, biases;
    for (const Module module : ModulesOf(projection)) {
      const LinearShape shape = ShapeOf(model, module);
      weights.push_back({PathOf({layer, module}) + ".weight", 0, shape.out * shape.in});
      if (shape.bias) biases.push_back({PathOf({layer, module}) + ".bias", 0, shape.out});
    }
    block_offsets_.weights[projection] = Place(std::move(weights));
    block_offsets_.biases[projection] = Place(std::move(biases));
  }
  const auto place = [&](Norm norm, int64_t size) {
    return Place({{NormName(layer, norm), 0, size}});
  };
  block_offsets_.attention_norm = place(Norm::kAttention, model.hidden_size);
  block_offsets_.mlp_norm = place(Norm::kMlp, model.hidden_size);
  if (model.qk_norm) {
    block_offsets_.query_norm = place(Norm::kQuery, model.head_dim);
    block_offsets_.key_norm = place(Norm::kKey, model.head_dim);
  }
}

std::vector<Extent> SplitUnit(int64_t bytes, std::span<const int64_t> shares) {
  const int64_t all_shares = std::accumulate(shares.begin(), shares.end(), int64_t{0});
  std::vector<Extent> parts;
  for (const int64_t share : shares) {
    parts.push_back(
        {parts.empty() ? 0 : parts.back().end(), RoundUp(CeilDiv(bytes * share, all_shares), 16)});
  }
  return parts;
}

}  // namespace traind
