#include "model/adapters/image_adapters.h"

#include <nlohmann/json.hpp>

#include "absl/strings/strip.h"
#include "common/bytes.h"
#include "common/status_macros.h"
#include "model/adapters/adapter_file.h"
#include "model/adapters/peft_adapter.h"
#include "model/adapters/peft_ranks.h"
#include "model/json.h"
#include "model/weights/safetensors.h"

namespace traind {
namespace {

// A is [r, in] and B is [out, r]. A convolution's kernel counts as part of `in`.
struct ImageFactors {
  std::vector<float> a, b;
  // Empty without DoRA.
  std::vector<float> magnitudes;
  ModuleRank rank;
};

class AdaptedImageTensors : public TensorSource {
 public:
  AdaptedImageTensors(std::unique_ptr<TensorSource> base,
                      std::map<std::string, ImageFactors> factors)
      : base_(std::move(base)), factors_(std::move(factors)) {}

  absl::Status Read(const std::string& name, int64_t first, int64_t count, DType dtype,
                    void* out) override {
    const auto found = factors_.find(name);
    if (found == factors_.end()) return base_->Read(name, first, count, dtype, out);
    const auto& [a, b, magnitudes, rank] = found->second;
    const int64_t r = rank.r, in = std::ssize(a) / r, first_row = first / in;
    std::vector<float> rows(RoundUp(first + count, in) - first_row * in);
    RETURN_IF_ERROR(base_->Read(name, first_row * in, std::ssize(rows), DType::kF32, rows.data()));
    for (int64_t row = first_row; row * in < first + count; ++row) {
      const std::span<float> values = std::span(rows).subspan((row - first_row) * in, in);
      for (int64_t column = 0; column < in; ++column) {
        float product = 0;
        for (int64_t k = 0; k < r; ++k) product += b[row * r + k] * a[k * in + column];
        values[column] += rank.scale() * product;
      }
      if (!magnitudes.empty()) ScaleToMagnitude(values, magnitudes[row]);
    }
    ConvertElements(&rows[first % in], DType::kF32, out, dtype, count);
    return absl::OkStatus();
  }
  int64_t bytes_read() const override { return base_->bytes_read(); }
  std::vector<TensorSpec> PassedOverTensors() const override { return base_->PassedOverTensors(); }

 private:
  std::unique_ptr<TensorSource> base_;
  std::map<std::string, ImageFactors> factors_;
};

absl::StatusOr<std::vector<float>> Take(const std::string& name, const std::vector<int64_t>& shape,
                                        const Path& file, Weights& factors) {
  const auto node = factors.extract(name);
  if (node.empty()) return BadInput(file.native(), " lacks the tensor ", name);
  RETURN_IF_ERROR(RequireShape(name, node.mapped(), shape));
  std::vector<float> values(node.mapped().elements());
  RETURN_IF_ERROR(node.mapped().read(0, std::ssize(values), DType::kF32, values.data()));
  return values;
}

absl::StatusOr<PeftRanks> ReadRanksIn(const Path& folder, const ModelConfig& model) {
  ASSIGN_OR_RETURN(const Json config, ReadJsonObject(folder / kAdapterConfigFile));
  absl::StatusOr<PeftRanks> ranks = PeftRanks::Read(config, model);
  RETURN_IF_ERROR(At((folder / kAdapterConfigFile).native(), ranks.status()));
  return ranks;
}

}  // namespace

absl::StatusOr<std::unique_ptr<TensorSource>> WithImageAdapters(std::unique_ptr<TensorSource> base,
                                                                const Path& folder,
                                                                const ModelConfig& model) {
  ASSIGN_OR_RETURN(const AdapterFile file, AdapterFile::Open(folder, model));
  Weights left = file.image_factors();
  if (left.empty()) return base;
  ASSIGN_OR_RETURN(const PeftRanks ranks, ReadRanksIn(folder, model));
  ASSIGN_OR_RETURN(const LoraConfig lora, ReadAdapterConfig(folder, model));
  std::map<std::string, ImageFactors> factors;
  for (const TensorSpec& tensor : base->PassedOverTensors()) {
    std::string layer = LoadedName(model, tensor.name);
    if (tensor.shape.size() < 2 || !layer.ends_with(".weight")) continue;
    layer.erase(layer.rfind('.'));
    if (!left.contains(FactorName(layer, "A"))) continue;
    ImageFactors& pair = factors[tensor.name];
    pair.rank = ranks.Of(layer);
    std::vector<int64_t> of_a = tensor.shape, of_b(tensor.shape.size(), 1);
    of_a[0] = of_b[1] = pair.rank.r;
    of_b[0] = tensor.shape[0];
    ASSIGN_OR_RETURN(pair.a, Take(FactorName(layer, "A"), of_a, file.path(), left));
    ASSIGN_OR_RETURN(pair.b, Take(FactorName(layer, "B"), of_b, file.path(), left));
    if (!lora.use_dora) continue;
    // A convolution's are [1, out, 1, …].
    std::vector<int64_t> lengths(tensor.shape.size() > 2 ? tensor.shape.size() : 1, 1);
    lengths[lengths.size() > 1 ? 1 : 0] = tensor.shape[0];
    ASSIGN_OR_RETURN(pair.magnitudes, Take(MagnitudeName(layer), lengths, file.path(), left));
  }
  if (!left.empty()) {
    return BadInput(file.path().native(), ": ", Quote(left.begin()->first),
                    " fits no layer of this model; give the adapter's own base");
  }
  return std::make_unique<AdaptedImageTensors>(std::move(base), std::move(factors));
}

absl::Status CarryImageAdapters(const Path& from, const Path& to, const ModelConfig& model) {
  if (from.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const AdapterFile initial, AdapterFile::Open(from, model));
  if (initial.image_factors().empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const AdapterFile trained, AdapterFile::Open(to, model));
  ASSIGN_OR_RETURN(Json config, ReadJsonObject(to / kAdapterConfigFile));
  ASSIGN_OR_RETURN(const PeftRanks ranks, ReadRanksIn(from, model));
  Weights weights = trained.tensors();
  for (const auto& [name, weight] : initial.image_factors()) {
    RETURN_IF_ERROR(RequireShape(name, weight, weight.shape));
    weights[name] = weight;
    std::string_view layer = absl::StripPrefix(name, kPeftPrefix);
    if (!absl::ConsumeSuffix(&layer, ".lora_A.weight")) continue;
    config["target_modules"].push_back(layer);
    WriteOwnRank(layer, ranks.Of(std::string(layer)), config);
  }
  RETURN_IF_ERROR(WriteSafetensors(to / kAdapterWeightsFile, weights));
  return WriteJson(to / kAdapterConfigFile, config);
}

}  // namespace traind
