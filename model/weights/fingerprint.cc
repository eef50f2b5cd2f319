#include "model/weights/fingerprint.h"

#include <algorithm>
#include <set>
#include <span>

#include "common/sha256.h"
#include "common/status_macros.h"
#include "model/adapters/expert_adapters.h"

namespace traind {
namespace {

constexpr int64_t kSampledValues = 1 << 22;
constexpr int64_t kShortestRun = 256;
constexpr int64_t kMostRuns = 16;
constexpr size_t kDigestLength = 16;
constexpr size_t kNf4Block = 64;
constexpr size_t kNf4Levels = 16;

class Digests {
 public:
  void Add(std::vector<float> values) {
    AddAsBf16(values, direct_);
    std::vector<uint16_t> halves(values.size());
    ConvertElements(values.data(), DType::kF32, halves.data(), DType::kF16, std::ssize(values));
    ConvertElements(halves.data(), DType::kF16, values.data(), DType::kF32, std::ssize(values));
    AddAsBf16(values, through_fp16_);
  }

  std::vector<std::string> Finish() {
    return {direct_.Finish().substr(0, kDigestLength),
            through_fp16_.Finish().substr(0, kDigestLength)};
  }

 private:
  static void AddAsBf16(std::span<const float> values, Sha256& hash) {
    std::vector<uint16_t> bits(values.size());
    std::ranges::transform(values, bits.begin(), ToBf16);
    hash.Add({reinterpret_cast<const char*>(bits.data()), bits.size() * sizeof(uint16_t)});
  }

  Sha256 direct_, through_fp16_;
};

// Up to `share` values, in runs that are spread from the tensor's start to its end.
absl::StatusOr<std::vector<float>> Sample(const TensorSpec& tensor, int64_t share,
                                          TensorSource& weights) {
  const int64_t size = tensor.elements();
  const int64_t runs = size <= share ? 1 : std::min(share / kShortestRun, kMostRuns);
  const int64_t length = std::min(size, share / runs);
  std::vector<float> values(runs * length);
  for (int64_t run = 0; run < runs; ++run) {
    const int64_t first = run == 0 ? 0 : (size - length) * run / (runs - 1);
    RETURN_IF_ERROR(weights.Read(tensor.name, first, length, DType::kF32, &values[run * length]));
  }
  return values;
}

std::set<std::string> LinearWeightsOfBlocks(const ModelConfig& model) {
  std::set<std::string> names;
  for (const ModuleId id : ListModules(model)) {
    if (id.module == Module::kHead || IsRouter(id.module)) continue;
    for (const AdaptedWeight& weight : WeightsOf(model, id)) names.insert(weight.name);
  }
  return names;
}

// A run of a transposed matrix is spread over the file, so one expert stands for each stack.
std::set<std::string> LaterTransposedExperts(const ModelConfig& model) {
  std::set<std::string> names;
  if (model.names.stacks != Stacks::kTransposed) return names;
  for (const ModuleId id : ListModules(model)) {
    for (int expert = 1; IsStack(id.module) && expert < model.layers[id.layer].experts; ++expert) {
      const ExpertTensors tensors = TensorsOfExpert(model, id, expert);
      for (const TensorSpec& weight : tensors.weights) names.insert(weight.name);
    }
  }
  return names;
}

bool OpensWithNf4Block(std::span<const float> values) {
  std::set<uint16_t> levels;
  for (const float value : values.first(std::min(values.size(), kNf4Block))) {
    levels.insert(ToBf16(value));
  }
  return levels.size() <= kNf4Levels;
}

bool Overlap(const std::vector<std::string>& one, const std::vector<std::string>& other) {
  return std::ranges::find_first_of(one, other) != one.end();
}

}  // namespace

absl::StatusOr<WeightsFingerprint> FingerprintOf(const ModelConfig& model, TensorSource& weights) {
  std::vector<TensorSpec> tensors = ListTensors(model);
  const std::set<std::string> skipped = LaterTransposedExperts(model);
  std::erase_if(tensors, [&](const TensorSpec& tensor) { return skipped.contains(tensor.name); });
  std::ranges::sort(tensors, {}, &TensorSpec::name);
  const int64_t share = std::max(kShortestRun, kSampledValues / std::ssize(tensors));
  const std::set<std::string> linear = LinearWeightsOfBlocks(model);
  const std::string embedding = EmbeddingName(model);
  Digests all, unquantized;
  bool expanded = true;
  for (const TensorSpec& tensor : tensors) {
    ASSIGN_OR_RETURN(const std::vector<float> values, Sample(tensor, share, weights));
    all.Add(values);
    if (tensor.shape.size() == 1 || tensor.name == embedding) unquantized.Add(values);
    if (linear.contains(tensor.name)) expanded = expanded && OpensWithNf4Block(values);
  }
  return WeightsFingerprint{
      .all = all.Finish(),
      .unquantized = unquantized.Finish(),
      .quantized = expanded || model.stored_quantization != Quantization::kNone};
}

bool AreSameWeights(const WeightsFingerprint& one, const WeightsFingerprint& other) {
  return one.quantized || other.quantized ? Overlap(one.unquantized, other.unquantized)
                                          : Overlap(one.all, other.all);
}

}  // namespace traind
