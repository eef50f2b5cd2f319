// The stages that have a row for each token of the vocabulary.

#include <algorithm>
#include <cmath>

#include "plan/stages/declarations.h"

namespace traind {
namespace {

std::vector<WeightSpec> DeclareVocabulary(StageBuilder& b, const std::string& name,
                                          int64_t all_rows, int64_t width) {
  // A slice's logits should stay in a CPU's cache, and should fill a GPU. A wider table's slices
  // have fewer rows.
  const int64_t longest =
      CeilDiv(b.device == DeviceKind::kCpu ? 2048 : 16384, CeilDiv(width, b.model.hidden_size));
  const int64_t size = b.model.vocab_size;
  const int64_t each = RoundUp(CeilDiv(size, CeilDiv(size, longest)), 64);
  std::vector<WeightSpec> slices;
  for (int64_t first = 0; first < size; first += each) {
    // Rows past the vocabulary go with the last slice.
    const int64_t held = first + each < size ? each : all_rows - first;
    b.BeginUnit();
    slices.push_back(
        b.Weight({{name, first * width, held * width}}, std::min(each, size - first), width));
  }
  return slices;
}

}  // namespace

Port DeclareEmbedding(StageBuilder& b) {
  const ModelConfig& model = b.model;
  StageSpec& stage = b.Begin(-1);
  const Port output = b.Write(model.hidden_size, b.Buffer(Lifetime::kKept, {model.hidden_size}));
  b.End(EmbeddingSpec{
      .slices = DeclareVocabulary(b, EmbeddingName(model), model.vocab_size + model.image_tokens,
                                  model.hidden_size),
      .scale = model.embedding_scale,
      .output = output,
      .one_hot = b.Scratch({kLongestTokenRun})});
  stage.backward_units.clear();
  return output;
}

Port DeclareLayerInputs(StageBuilder& b, Port embedded) {
  const ModelConfig& model = b.model;
  const int64_t width = model.num_layers() * model.layer_input_size;
  StageSpec& stage = b.Begin(-1);
  LayerInputsSpec spec{.slices = DeclareVocabulary(b, LayerEmbeddingName(model),
                                                   model.layer_input_vocab_size, width),
                       .table_scale = std::sqrt(static_cast<float>(model.layer_input_size)),
                       .input = b.Read(embedded),
                       .projected = b.Saved({width}),
                       .grad_input = b.Scratch({model.hidden_size})};
  spec.output.value = spec.output.gradient = b.Buffer(Lifetime::kKept, {width});
  b.BeginUnit();
  spec.projection = b.LinearOf({Module::kLayerInputs});
  spec.norm = b.NormOf(Norm::kLayerInputs);
  // This stands for dividing the norm's input by the root of the hidden size.
  spec.norm.epsilon *= static_cast<float>(model.hidden_size);
  b.End(spec);
  stage.backward_units = {spec.norm.weight.unit};
  return spec.output;
}

Port DeclareLayerInput(StageBuilder& b, int layer, Port input, Port layer_inputs) {
  const int64_t size = b.model.layer_input_size;
  b.Begin(layer);
  LayerInputSpec spec{.branch = b.BeginBranch(input, {}),
                      .gate = b.LinearOf({Module::kLayerInputGate}),
                      .projection = b.LinearOf({Module::kLayerInputProjection}),
                      .activation = b.model.activation,
                      .all = layer_inputs,
                      .first_col = layer * size,
                      .own = b.Saved({size}),
                      .ungated = b.Saved({size}),
                      .gated = b.Scratch({size})};
  b.EndBranch(b.NormOf(Norm::kLayerInputOut), input.gradient, spec.branch);
  b.End(spec);
  return spec.branch.output;
}

void DeclareHead(StageBuilder& b, Port input) {
  const ModelConfig& model = b.model;
  const ModuleId id = HeadOf(model);
  StageSpec& stage = b.Begin(model.num_layers());
  b.BeginUnit();
  HeadSpec spec{.input = b.Read(input),
                .norm = b.NormOf(Norm::kFinal),
                .projection = b.LinearOf({Module::kHead}),
                .slices = model.tied ? b.list.embedding().slices
                                     : DeclareVocabulary(b, WeightName(model, id), model.vocab_size,
                                                         model.hidden_size),
                .cap = model.logit_cap,
                .normed = b.Scratch({model.hidden_size}),
                .grad_normed = b.Scratch({model.hidden_size}),
                .softmax_state = b.Scratch({3, DType::kF32}),
                .weighted_rows = b.Scratch({model.hidden_size, DType::kF32}),
                .losses = b.Buffer(Lifetime::kKept, {1, DType::kF32}),
                .hits = b.Buffer(Lifetime::kKept, {1, DType::kF32})};
  spec.logits = b.Scratch(
      {.cols = spec.slices.front().rows, .most_rows = b.device == DeviceKind::kCpu ? 1024 : 8192});
  spec.projection.dora =
      b.DoraOf(spec.projection.site, Lifetime::kScratch, b.list.buffers[spec.logits]);
  if (model.tied) {
    for (const WeightSpec& slice : spec.slices) b.Use(slice);
  }
  b.End(spec);
  // Only an adapter's gradient needs the slices a second time.
  if (!std::ranges::binary_search(b.lora.targets, id))
    stage.backward_units = {spec.norm.weight.unit};
}

}  // namespace traind
