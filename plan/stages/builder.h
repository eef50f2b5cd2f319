#ifndef TRAIND_PLAN_STAGES_BUILDER_H_
#define TRAIND_PLAN_STAGES_BUILDER_H_

#include <initializer_list>
#include <string>
#include <vector>

#include "plan/stages/stage_list.h"

namespace traind {

// Records what each stage declares, between its Begin and its End.
class StageBuilder {
 public:
  // `request` must outlive the builder.
  StageBuilder(const PlanRequest& request, DType base_dtype)
      : model(request.model),
        lora(request.lora),
        device(request.device),
        may_fork(SharesPrefixes(request)) {
    list.base.dtype = base_dtype;
  }

  StageSpec& Begin(int layer) { return list.stages.emplace_back(StageSpec{.layer = layer}); }
  // The backward pass takes the units in the same order, but the first comes last.
  void End(StageKind kind);

  // The weights that follow are gathered together, even across stages.
  void BeginUnit() { list.base.units.emplace_back(); }
  WeightSpec Weight(std::vector<PlacedTensor> joined, int64_t rows, int64_t cols);
  // The stage uses a weight that is in place already.
  void Use(const WeightSpec& weight);

  BufferId Buffer(Lifetime lifetime, BufferSpec buffer);
  BufferId Scratch(BufferSpec buffer) { return Buffer(Lifetime::kScratch, buffer); }
  BufferId Saved(BufferSpec buffer) { return Buffer(Lifetime::kSaved, buffer); }

  // A port is saved with its layer, unless another layer reads it.
  Port Write(int64_t cols, BufferId gradient) { return {Saved({cols}), gradient}; }
  Port Read(Port port);

  // Each of these is absent where the layer lacks it. A parameter's first extent gives the rows,
  // unless it is a vector.
  NormSpec NormOf(Norm norm);
  WeightSpec ParameterOf(Parameter parameter);
  // Of those of the modules that the layer has. The head and a stack of experts get no weight.
  LinearSpec LinearOf(std::initializer_list<Module> modules, int64_t rows_per_token = 1);
  // LinearOf calls this for all but the head, whose `unscaled` has one slice's outputs at a time.
  DoraBuffers DoraOf(int site, Lifetime lifetime, BufferSpec unscaled);

  // A branch is declared in two parts, since it may narrow the stream between them.
  BranchSpec BeginBranch(Port input, const NormSpec& norm);
  // In the last layer, narrows the stream before a projection from `cols`.
  void NarrowIfLast(int64_t cols, BranchSpec& branch);
  void EndBranch(const NormSpec& output_norm, BufferId output_gradient, BranchSpec& branch);

  const ModelConfig& model;
  const LoraConfig& lora;
  const DeviceKind device;
  // A batch's spans may have parents.
  const bool may_fork;
  StageList list;

 private:
  StageSpec& stage() { return list.stages.back(); }

  // The buffers that follow have rows only for the tokens that predict a target.
  bool of_targets_ = false;
};

}  // namespace traind

#endif  // TRAIND_PLAN_STAGES_BUILDER_H_
