#include "engine/export/gguf_export.h"

#include <malloc.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "common/status_macros.h"
#include "engine/export/rounding.h"
#include "model/gguf/gguf_file.h"
#include "model/gguf/model_keys.h"
#include "model/gguf/tensor_list.h"

namespace traind::engine {
namespace {

// llama.cpp rounds a product's activations to its weights' type. Those of a model that was not made
// in fp16 may overflow it, as Gemma's do.
GgufType SixteenBitsFor(const ModelConfig& model) {
  return model.stored_dtype == DType::kF16 ? GgufType::kF16 : GgufType::kBf16;
}

absl::StatusOr<MergeOutcome> ChooseGgufType(const MergeTask& task, const ModelConfig& model,
                                            std::span<const GgufTensor> tensors, WeightReader base,
                                            WeightReader merged) {
  const GgufType type = task.gguf->type.value_or(SixteenBitsFor(model));
  std::map<std::string, GgufType> types;
  for (const GgufTensor& tensor : tensors) {
    for (const std::string& source : tensor.sources) types[source] = tensor.TypeIn(type);
  }
  const auto round = [&](const std::string& name, std::span<float> values) {
    RoundAsGguf(types.at(name), values);
  };
  ASSIGN_OR_RETURN(MergeOutcome outcome, JudgeRounding(task, model, base, merged,
                                                       {NameOf(type), task.gguf->type.has_value(),
                                                        "output.gguf_dtype", round}));
  outcome.gguf_type = outcome.widened.empty() ? type : GgufType::kF32;
  return outcome;
}

absl::Status CompareTensor(const GgufTensor& tensor, GgufType type, const GgufReader& file,
                           WeightReader base, WeightReader merged, RoundingError& error) {
  const auto is_finite = [](float value) { return std::isfinite(value); };
  std::vector<float> exact, before, found;
  for (int64_t row = 0; row < tensor.all_rows(); row += tensor.RowsInChunk()) {
    const int64_t count = std::min(tensor.RowsInChunk(), tensor.all_rows() - row) * tensor.width;
    for (std::vector<float>* values : {&exact, &before, &found}) values->resize(count);
    RETURN_IF_ERROR(tensor.Read(merged, row, exact));
    RETURN_IF_ERROR(tensor.Read(base, row, before));
    RETURN_IF_ERROR(file.Read(tensor, row, found));
    if (!std::ranges::all_of(exact, is_finite) || !std::ranges::all_of(found, is_finite)) {
      return absl::DataLossError(
          absl::StrCat(tensor.name, " of ", kGgufFile, " is not finite in ", NameOf(type)));
    }
    for (int64_t i = 0; i < count; ++i) error.Add(before[i], exact[i], found[i]);
    RoundAsGguf(type, exact);
    if (found == exact) continue;
    return absl::DataLossError(
        absl::StrCat(tensor.name, " of ", kGgufFile, " is not the base plus the adapter"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<MergeOutcome> ExportAsGguf(const MergeTask& task, const ModelConfig& model,
                                          WeightReader base, WeightReader merged) {
  ASSIGN_OR_RETURN(const GgufArchitecture* architecture, ChooseGgufArchitecture(model));
  GgufMetadata metadata;
  SetModelKeys(*architecture, model, metadata);
  RETURN_IF_ERROR(task.gguf->describe_text(metadata));
  const std::vector<GgufTensor> tensors = ListGgufTensors(*architecture, model);
  // What each step freed would otherwise add to the peak of the next.
  ::malloc_trim(0);
  ASSIGN_OR_RETURN(MergeOutcome outcome, ChooseGgufType(task, model, tensors, base, merged));
  ::malloc_trim(0);
  const GgufType type = *outcome.gguf_type;
  const Path path = task.output_folder / kGgufFile;
  RETURN_IF_ERROR(CreateFolders(task.output_folder));
  RETURN_IF_ERROR(WriteGguf(path, std::move(metadata), tensors, type, merged));
  ASSIGN_OR_RETURN(const GgufReader file, GgufReader::Open(path, tensors, type));
  RoundingError error;
  for (const GgufTensor& tensor : tensors) {
    RETURN_IF_ERROR(CompareTensor(tensor, tensor.TypeIn(type), file, base, merged, error));
  }
  outcome.update_lost = error.ShareOfUpdate();
  return outcome;
}

}  // namespace traind::engine
