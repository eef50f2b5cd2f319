#include "engine/export/streamed_model.h"

#include <algorithm>
#include <memory>

#include "common/status_macros.h"
#include "engine/core/executor.h"
#include "engine/device/catch_errors.h"
#include "engine/device/cpu_device.h"

namespace traind::engine {
namespace {

constexpr int64_t kStreamedElements = 1 << 18;
// A narrower product spends its time in packing the activations.
constexpr int64_t kFewestRows = 64;

// Reads a unit's small tensors when a stage asks for it. The weights of its linear layers get
// only addresses, which are never touched: Multiply reads those weights in chunks.
class StreamedUnits : public UnitSource {
 public:
  StreamedUnits(const ModelConfig& model, const BaseLayout& layout, WeightReader read, Ops ops)
      : layout_(layout),
        held_(model, layout, Quantization::kNone),
        read_(read),
        ops_(std::move(ops)),
        memory_(std::make_unique_for_overwrite<float[]>(
            std::ranges::max(layout_.units, {}, &Unit::bytes).bytes / sizeof(float))) {}

  void Follow(std::vector<int>) override {}
  absl::Status FinishPass() override { return read_error_; }

  absl::StatusOr<UnitView> Next(int unit) override {
    RETURN_IF_ERROR(read_error_);
    unit_ = &layout_.units[unit];
    for (const PlacedTensor& tensor : unit_->tensors) {
      if (tensor.quantizable) continue;
      RETURN_IF_ERROR(read_(tensor.name, tensor.first_element, PlaceOf(tensor)));
    }
    return UnitView{&held_.units()[unit], reinterpret_cast<char*>(memory_.get())};
  }

  // The ops that an executor over these units must use.
  Ops StreamingOps() {
    Ops ops = ops_;
    ops.Multiply = [this](const MultiplyArgs& args) { read_error_.Update(Multiply(args)); };
    return ops;
  }

 private:
  std::span<float> PlaceOf(const PlacedTensor& tensor) const {
    return {&memory_[tensor.offset / sizeof(float)], static_cast<size_t>(tensor.elements)};
  }

  // A product's weight may be several tensors, one above the other.
  absl::Status Multiply(const MultiplyArgs& args) {
    const Matrix weight = args.main.right.Transposed();
    const float* const start = weight.row<float>(0);
    bool streamed = false;
    for (const PlacedTensor& tensor : unit_->tensors) {
      const float* const place = PlaceOf(tensor).data();
      if (!tensor.quantizable || place < start || place >= weight.row<float>(weight.rows)) continue;
      RETURN_IF_ERROR(MultiplyBy(tensor, (place - start) / weight.cols, args));
      streamed = true;
    }
    if (!streamed) ops_.Multiply(args);
    return absl::OkStatus();
  }

  absl::Status MultiplyBy(const PlacedTensor& tensor, int64_t first_col, const MultiplyArgs& args) {
    const int64_t width = args.main.right.rows, rows = tensor.elements / width;
    const int64_t most = std::max(kFewestRows, kStreamedElements / width);
    for (int64_t row = 0; row < rows; row += most) {
      const int64_t count = std::min(most, rows - row);
      chunk_.resize(count * width);
      RETURN_IF_ERROR(read_(tensor.name, tensor.first_element + row * width, chunk_));
      MultiplyArgs part = args;
      part.main.right = Matrix::Dense(chunk_.data(), DType::kF32, count, width).Transposed();
      for (Matrix* matrix : {&part.bias, &part.addend, &part.out}) {
        *matrix = matrix->Cols(first_col + row, count);
      }
      ops_.Multiply(part);
    }
    return absl::OkStatus();
  }

  const BaseLayout& layout_;
  HeldBase held_;
  WeightReader read_;
  Ops ops_;
  std::unique_ptr<float[]> memory_;
  const Unit* unit_ = nullptr;
  std::vector<float> chunk_;
  // Of the first read that failed within an op.
  absl::Status read_error_;
};

}  // namespace

absl::StatusOr<std::vector<float>> StreamedLogProbs(const ModelConfig& model, WeightReader read,
                                                    const TokenRows& rows, int threads) {
  Batch batch;
  for (const std::vector<int32_t>& ids : rows) batch.Add({ids, ids});
  const PlanRequest request{.model = model, .data = {.longest_row = batch.longest_span() + 1}};
  // With no backward pass, all layers can share one set of buffers.
  const Plan plan{.micro_batch_tokens = batch.tokens(),
                  .recomputed_blocks = model.num_layers() - 1};
  const std::unique_ptr<Device> device = OpenCpuDevice(threads);
  const StageList stages = DeclareStages(request, DType::kF32);
  StreamedUnits units(model, stages.base, read, device->FusedOps());
  const Ops ops = units.StreamingOps();
  return CatchErrors([&]() -> absl::StatusOr<std::vector<float>> {
    return Executor(stages, request, plan, units, *device, ops).Score(batch, {nullptr}).log_probs;
  });
}

}  // namespace traind::engine
