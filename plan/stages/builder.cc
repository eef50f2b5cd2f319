#include "plan/stages/builder.h"

#include <algorithm>

#include "model/adapters/target_names.h"

namespace traind {

void StageBuilder::End(StageKind kind) {
  std::vector<int>& units = stage().backward_units = stage().forward_units;
  std::ranges::rotate(units, units.begin() + 1);
  stage().kind = std::move(kind);
}

WeightSpec StageBuilder::Weight(std::vector<PlacedTensor> joined, int64_t rows, int64_t cols) {
  if (joined.empty()) return {};
  const WeightSpec weight = list.base.Place(std::move(joined), rows, cols);
  Use(weight);
  return weight;
}

void StageBuilder::Use(const WeightSpec& weight) {
  std::vector<int>& units = stage().forward_units;
  if (units.empty() || units.back() != weight.unit) units.push_back(weight.unit);
}

BufferId StageBuilder::Buffer(Lifetime lifetime, BufferSpec buffer) {
  buffer.lifetime = lifetime;
  buffer.stage = static_cast<int>(list.stages.size()) - 1;
  buffer.of_targets = of_targets_;
  list.buffers.push_back(buffer);
  return static_cast<BufferId>(list.buffers.size()) - 1;
}

Port StageBuilder::Read(Port port) {
  BufferSpec& buffer = list.buffers[port.value];
  if (list.stages[buffer.stage].layer != stage().layer) buffer.lifetime = Lifetime::kKept;
  return port;
}

NormSpec StageBuilder::NormOf(Norm norm) {
  const int64_t width = WidthOf(model, stage().layer, norm);
  if (width == 0) return {};
  const auto place = [&](std::string name) {
    return Weight({{std::move(name), 0, width}}, 1, width);
  };
  return {
      place(WeightName(model, stage().layer, norm)),
      model.norm == NormKind::kLayer ? place(BiasName(model, stage().layer, norm)) : WeightSpec{},
      model.norm, model.norm_epsilon};
}

WeightSpec StageBuilder::ParameterOf(Parameter parameter) {
  const std::optional<TensorSpec> tensor = traind::ParameterOf(model, stage().layer, parameter);
  if (!tensor) return {};
  const int64_t rows = tensor->shape.size() > 1 ? tensor->shape.front() : 1;
  return Weight({{tensor->name, 0, tensor->elements()}}, rows, tensor->elements() / rows);
}

LinearSpec StageBuilder::LinearOf(std::initializer_list<Module> modules, int64_t rows_per_token) {
  std::vector<ModuleId>& site = list.sites.emplace_back();
  std::vector<PlacedTensor> weights, biases;
  int64_t out = 0, in = 0, rank = 0;
  for (const Module module : modules) {
    const ModuleId id{std::max(0, stage().layer), module};
    const LinearShape shape = ShapeOf(model, id);
    if (shape.out == 0) continue;
    site.push_back(id);
    stage().modules.push_back(id);
    out += shape.out;
    in = shape.in;
    if (std::ranges::binary_search(lora.targets, id)) rank += lora.RankOf(id).r;
    if (module == Module::kHead || IsStack(module)) continue;
    weights.push_back({.name = WeightName(model, id),
                       .elements = shape.out * shape.in,
                       .quantizable = !IsRouter(module)});
    if (shape.bias) biases.push_back({BiasName(model, id), 0, shape.out});
  }
  if (!IsRouter(*modules.begin())) stage().weights_per_token += out * in * rows_per_token;
  const bool drops = rank > 0 && lora.dropout > 0 && !IsBareParameter(model, *modules.begin());
  LinearSpec spec{.weight = Weight(std::move(weights), out, in),
                  .bias = Weight(std::move(biases), 1, out),
                  .site = static_cast<int>(list.sites.size()) - 1,
                  .low_rank = Saved({.cols = rank, .rows_per_token = rows_per_token}),
                  .grad_low_rank = Scratch({.cols = rank, .rows_per_token = rows_per_token}),
                  .dropped = Scratch({drops ? in : 0})};
  if (spec.weight.present()) spec.dora = DoraOf(spec.site, Lifetime::kSaved, {out});
  return spec;
}

DoraBuffers StageBuilder::DoraOf(int site, Lifetime lifetime, BufferSpec unscaled) {
  int64_t r = 0, widest = 0, inputs = 0;
  for (const ModuleId id : list.sites[site]) {
    if (!lora.use_dora || !std::ranges::binary_search(lora.targets, id)) continue;
    r = std::max(r, lora.RankOf(id).r);
    widest = std::max(widest, std::min(ShapeOf(model, id).out, unscaled.cols));
    inputs += ShapeOf(model, id).in;
  }
  if (r == 0) return {};
  // Enough sums to keep a CPU's cores, or a GPU's multiprocessors, busy.
  const int64_t sums = device == DeviceKind::kCpu ? 16 : 128;
  return {.unscaled = Buffer(lifetime, unscaled),
          .grad_dropped = Scratch({lora.dropout > 0 ? inputs : 0}),
          .gram = Scratch({.cols = r * r, .most_rows = 1}),
          .products = Scratch({.cols = r * widest, .dtype = DType::kF32, .most_rows = 1}),
          .partial_sums = Scratch({.cols = widest, .dtype = DType::kF32, .most_rows = sums})};
}

BranchSpec StageBuilder::BeginBranch(Port input, const NormSpec& norm) {
  return {.input = Read(input),
          .residual = input,
          .norm = norm,
          .normed = Scratch({model.hidden_size}),
          .grad_normed = Scratch({model.hidden_size})};
}

void StageBuilder::NarrowIfLast(int64_t cols, BranchSpec& branch) {
  if (stage().layer + 1 < model.num_layers()) return;
  of_targets_ = true;
  branch.narrowed = Saved({cols});
  branch.grad_narrowed = Scratch({cols});
  branch.residual = Write(model.hidden_size, branch.input.gradient);
}

void StageBuilder::EndBranch(const NormSpec& output_norm, BufferId output_gradient,
                             BranchSpec& branch) {
  branch.output_norm = output_norm;
  branch.unnormed = Saved({output_norm.weight.cols});
  branch.bypass = branch.output = Write(model.hidden_size, output_gradient);
}

}  // namespace traind
