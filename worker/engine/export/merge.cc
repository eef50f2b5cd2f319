#include "worker/engine/export/merge.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "common/bytes.h"
#include "common/status_macros.h"
#include "worker/engine/device/cpu_device.h"
#include "worker/model/checkpoint.h"
#include "worker/model/model_writer.h"

namespace traind::engine {
namespace {

constexpr int64_t kChunkElements = 1 << 19;

// The base's tensors with the adapter added in, computed as they are read.
class MergedTensors : public TensorSource {
 public:
  MergedTensors(const ModelConfig& model, const LoraConfig& lora, std::span<float> values,
                TensorSource& base, int threads)
      : lora_(lora),
        values_(values),
        base_(base),
        device_(OpenCpuDevice(threads)),
        ops_(device_->FusedOps()) {
    for (const AdapterSlot& slot : LayOutAdapters(model, lora).slots) {
      slots_[PathOf(slot.id) + ".weight"] = slot;
    }
    if (model.tied) tied_head_ = PathOf({model.layers, Module::kHead}) + ".weight";
  }

  absl::Status ReadBase(const std::string& name, int64_t first, int64_t count, DType dtype,
                        void* out) {
    return base_.Read(name == tied_head_ ? kEmbeddingName : name, first, count, dtype, out);
  }

  absl::Status Read(const std::string& name, int64_t first, int64_t count, DType dtype,
                    void* out) override {
    const auto found = slots_.find(name);
    if (found == slots_.end()) return ReadBase(name, first, count, dtype, out);
    const AdapterSlot& slot = found->second;
    const int64_t first_row = first / slot.in, rows = CeilDiv(first + count, slot.in) - first_row;
    rows_.resize(rows * slot.in);
    RETURN_IF_ERROR(
        ReadBase(name, first_row * slot.in, std::ssize(rows_), DType::kF32, rows_.data()));
    const Matrix a = Matrix::Dense(&values_[slot.a_offset], DType::kF32, lora_.r, slot.in);
    const Matrix b = Matrix::Dense(&values_[slot.b_offset], DType::kF32, slot.out, lora_.r);
    const Matrix weight = Matrix::Dense(rows_.data(), DType::kF32, rows, slot.in);
    ops_.Multiply({.main = {b.Rows(first_row, rows), a},
                   .scale = lora_.scale(),
                   .addend = weight,
                   .out = weight});
    ConvertElements(&rows_[first % slot.in], DType::kF32, out, dtype, count);
    return absl::OkStatus();
  }

  int64_t bytes_read() const override { return base_.bytes_read(); }

 private:
  const LoraConfig& lora_;
  std::span<float> values_;
  TensorSource& base_;
  std::unique_ptr<Device> device_;
  Ops ops_;
  std::map<std::string, AdapterSlot> slots_;
  std::string tied_head_;
  std::vector<float> rows_;
};

// Sums of squares, over the weights that the adapter changes.
struct Rounding {
  double update = 0;
  double error = 0;
};

absl::Status CompareChunk(const std::string& name, int64_t first, int64_t count, DType dtype,
                          MergedTensors& merged, TensorSource& written, Rounding& rounding) {
  std::vector<float> exact(count), base(count), found(count);
  RETURN_IF_ERROR(merged.Read(name, first, count, DType::kF32, exact.data()));
  RETURN_IF_ERROR(merged.ReadBase(name, first, count, DType::kF32, base.data()));
  RETURN_IF_ERROR(written.Read(name, first, count, DType::kF32, found.data()));
  // A unit in the last place; fp16 also has a smallest step.
  const float precision = dtype == DType::kF32 ? 0x1p-23f : 0x1p-7f;
  for (int64_t i = 0; i < count; ++i) {
    const double error = found[i] - exact[i], update = exact[i] - base[i];
    if (!(std::abs(error) <= precision * std::abs(exact[i]) + 0x1p-24)) {
      return absl::DataLossError(
          absl::StrCat(name, " of the merged model is not the base plus the adapter"));
    }
    rounding.update += update * update;
    if (update != 0) rounding.error += error * error;
  }
  return absl::OkStatus();
}

absl::StatusOr<double> ShareLost(const Path& folder, const ModelConfig& model, DType dtype,
                                 MergedTensors& merged) {
  ASSIGN_OR_RETURN(const auto written, OpenCheckpoint(folder, model));
  Rounding rounding;
  for (const TensorSpec& tensor : ListTensors(model)) {
    for (int64_t first = 0; first < tensor.elements(); first += kChunkElements) {
      const int64_t count = std::min(kChunkElements, tensor.elements() - first);
      RETURN_IF_ERROR(CompareChunk(tensor.name, first, count, dtype, merged, *written, rounding));
    }
  }
  return rounding.update > 0 ? std::min(1.0, std::sqrt(rounding.error / rounding.update)) : 0;
}

}  // namespace

absl::StatusOr<MergeReport> WriteMerged(const MergeTask& task) {
  ASSIGN_OR_RETURN(const LoraConfig lora, ReadAdapterConfig(task.adapter_folder, task.model));
  std::vector<float> values(LayOutAdapters(task.model, lora).elements);
  RETURN_IF_ERROR(ReadAdapterValues(task.adapter_folder, task.model, lora, values));
  ASSIGN_OR_RETURN(const auto base, OpenCheckpoint(task.model_folder, task.model));
  MergedTensors merged(task.model, lora, values, *base, task.threads);

  ModelConfig model = task.model;
  if (lora.targets.back().module == Module::kHead) model.tied = false;
  MergeReport report{task.dtype.value_or(model.stored_dtype)};
  RETURN_IF_ERROR(WriteModel(task.output_folder, task.model_folder, model, report.dtype, merged));
  ASSIGN_OR_RETURN(report.update_lost, ShareLost(task.output_folder, model, report.dtype, merged));
  return report;
}

}  // namespace traind::engine
