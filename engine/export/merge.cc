#include <malloc.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "common/bytes.h"
#include "common/status_macros.h"
#include "engine/device/catch_errors.h"
#include "engine/device/cpu_device.h"
#include "engine/entry_points.h"
#include "engine/export/gguf_export.h"
#include "engine/export/quantized_base.h"
#include "engine/export/rounding.h"
#include "model/adapters/expert_adapters.h"
#include "model/adapters/image_adapters.h"
#include "model/weights/checkpoint.h"
#include "model/weights/model_writer.h"

namespace traind::engine {
namespace {

constexpr int64_t kChunkElements = 1 << 18;

// The base's tensors with the adapter added in, computed as they are read. Of the adapter it holds
// only the part for the tensor in hand.
class MergedTensors : public TensorSource {
 public:
  MergedTensors(const ModelConfig& model, const LoraConfig& lora, AdapterReader read_adapter,
                TensorSource& base, int threads)
      : lora_(lora),
        read_adapter_(std::move(read_adapter)),
        base_(base),
        device_(OpenCpuDevice(threads)),
        ops_(device_->FusedOps()),
        embedding_(EmbeddingName(model)) {
    const std::string head = WeightName(model, HeadOf(model));
    const AdapterLayout layout = LayOutAdapters(model, lora);
    for (const AdapterSlot& slot : layout.slots) {
      for (const AdaptedWeight& weight : WeightsOf(model, slot.id))
        slots_[weight.name] = {slot, weight};
    }
    for (const TokenSlot& slot : layout.token_slots) {
      token_slots_[slot.of_head ? head : embedding_] = slot;
    }
    if (model.tied) tied_head_ = head;
  }

  absl::Status ReadBase(const std::string& name, int64_t first, int64_t count, DType dtype,
                        void* out) {
    return base_.Read(name == tied_head_ ? embedding_ : name, first, count, dtype, out);
  }

  absl::Status Read(const std::string& name, int64_t first, int64_t count, DType dtype,
                    void* out) override {
    const bool adapted = slots_.contains(name);
    if (!adapted && !token_slots_.contains(name)) return ReadBase(name, first, count, dtype, out);
    const int64_t width = adapted ? slots_.at(name).slot.in : token_slots_.at(name).cols;
    const int64_t first_row = first / width, rows = CeilDiv(first + count, width) - first_row;
    rows_.resize(rows * width);
    RETURN_IF_ERROR(
        ReadBase(name, first_row * width, std::ssize(rows_), DType::kF32, rows_.data()));
    const Matrix weight = Matrix::Dense(rows_.data(), DType::kF32, rows, width);
    RETURN_IF_ERROR(adapted ? AddProduct(slots_.at(name), first_row, weight)
                            : ReplaceRows(token_slots_.at(name), first_row, weight));
    ConvertElements(&rows_[first % width], DType::kF32, out, dtype, count);
    return absl::OkStatus();
  }

  int64_t bytes_read() const override { return base_.bytes_read(); }
  std::vector<TensorSpec> PassedOverTensors() const override { return base_.PassedOverTensors(); }

 private:
  struct Adapted {
    AdapterSlot slot;
    AdaptedWeight weight;
  };

  // The last of the adapter's tensors that was read.
  struct Held {
    int64_t offset = -1;
    std::vector<float> values;
  };

  absl::StatusOr<Matrix> Hold(int64_t offset, int64_t rows, int64_t cols, Held& held) {
    if (held.offset != offset) {
      held.values.resize(rows * cols);
      RETURN_IF_ERROR(read_adapter_(offset, held.values));
      held.offset = offset;
    }
    return Matrix::Dense(held.values.data(), DType::kF32, rows, cols);
  }

  absl::Status AddProduct(const Adapted& adapted, int64_t first_row, const Matrix& weight) {
    const AdapterSlot& slot = adapted.slot;
    const int64_t r = slot.r / slot.stacked, own = adapted.weight.expert * r;
    const bool second = slot.id.module == Module::kExpertsDown;
    ASSIGN_OR_RETURN(const Matrix a, Hold(slot.a_offset, slot.r, slot.in, a_[second]));
    ASSIGN_OR_RETURN(const Matrix b, Hold(slot.b_offset, slot.out, slot.r, b_[second]));
    ops_.Multiply({.main = {b.Rows(adapted.weight.first_row + first_row, weight.rows).Cols(own, r),
                            a.Rows(own, r)},
                   .scale = slot.scale,
                   .addend = weight,
                   .out = weight});
    if (!lora_.use_dora) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Matrix lengths, Hold(slot.magnitude_offset, 1, slot.out, magnitudes_));
    for (int64_t row = 0; row < weight.rows; ++row) {
      ScaleToMagnitude({weight.row<float>(row), static_cast<size_t>(weight.cols)},
                       lengths.row<float>(0)[first_row + row]);
    }
    return absl::OkStatus();
  }

  absl::Status ReplaceRows(const TokenSlot& slot, int64_t first_row, const Matrix& weight) {
    ASSIGN_OR_RETURN(const Matrix trained, Hold(slot.offset, slot.rows, slot.cols, a_[0]));
    for (int64_t i = 0; i < slot.rows; ++i) {
      const int64_t row = lora_.tokens[i] - first_row;
      if (row < 0 || row >= weight.rows) continue;
      std::copy_n(trained.row<float>(i), slot.cols, weight.row<float>(row));
    }
    return absl::OkStatus();
  }

  const LoraConfig& lora_;
  AdapterReader read_adapter_;
  TensorSource& base_;
  std::unique_ptr<Device> device_;
  Ops ops_;
  std::map<std::string, Adapted> slots_;
  std::map<std::string, TokenSlot> token_slots_;
  std::string embedding_, tied_head_;
  // Two of each, since a layer's experts take its two stacks by turns.
  Held a_[2], b_[2];
  Held magnitudes_;
  std::vector<float> rows_;
};

void Round(std::span<float> values, DType dtype) {
  constexpr int64_t kPiece = 4096;
  float narrow[kPiece];
  for (int64_t first = 0; first < std::ssize(values); first += kPiece) {
    const int64_t count = std::min(kPiece, std::ssize(values) - first);
    ConvertElements(&values[first], DType::kF32, narrow, dtype, count);
    ConvertElements(narrow, dtype, &values[first], DType::kF32, count);
  }
}

absl::Status CompareChunk(const std::string& name, int64_t first, int64_t count, DType dtype,
                          MergedTensors& merged, TensorSource& written, RoundingError& rounding) {
  std::vector<float> exact(count), base(count), found(count);
  RETURN_IF_ERROR(merged.Read(name, first, count, DType::kF32, exact.data()));
  RETURN_IF_ERROR(merged.ReadBase(name, first, count, DType::kF32, base.data()));
  RETURN_IF_ERROR(written.Read(name, first, count, DType::kF32, found.data()));
  // A unit in the last place; fp16 also has a smallest step.
  const float precision = dtype == DType::kF32 ? 0x1p-23f : 0x1p-7f;
  for (int64_t i = 0; i < count; ++i) {
    const double error = found[i] - exact[i];
    if (!(std::abs(error) <= precision * std::abs(exact[i]) + 0x1p-24)) {
      return absl::DataLossError(
          absl::StrCat(name, " of the merged model is not the base plus the adapter"));
    }
    rounding.Add(base[i], exact[i], found[i]);
  }
  return absl::OkStatus();
}

absl::StatusOr<double> ShareLost(const Path& folder, const ModelConfig& model, DType dtype,
                                 MergedTensors& merged) {
  ASSIGN_OR_RETURN(const auto written, OpenCheckpoint(folder, model));
  RoundingError rounding;
  for (const TensorSpec& tensor : ListTensors(model)) {
    for (int64_t first = 0; first < tensor.elements(); first += kChunkElements) {
      const int64_t count = std::min(kChunkElements, tensor.elements() - first);
      RETURN_IF_ERROR(CompareChunk(tensor.name, first, count, dtype, merged, *written, rounding));
    }
  }
  return rounding.ShareOfUpdate();
}

absl::StatusOr<MergeOutcome> ExportAsFolder(const MergeTask& task, const ModelConfig& model,
                                            WeightReader before, WeightReader after,
                                            MergedTensors& merged) {
  const DType dtype = task.dtype.value_or(task.auto_dtype.value_or(model.stored_dtype));
  const auto round = [&](const std::string&, std::span<float> values) { Round(values, dtype); };
  ASSIGN_OR_RETURN(MergeOutcome report, JudgeRounding(task, model, before, after,
                                                      {NameOf(dtype), task.dtype.has_value(),
                                                       "output.merged_dtype", round}));
  report.dtype = report.widened.empty() ? dtype : DType::kF32;
  // What the forward passes freed would otherwise add to the peak of writing.
  ::malloc_trim(0);
  RETURN_IF_ERROR(WriteModel(task.output_folder, task.model_folder, model, report.dtype, merged));
  ASSIGN_OR_RETURN(report.update_lost, ShareLost(task.output_folder, model, report.dtype, merged));
  return report;
}

absl::StatusOr<MergeOutcome> WriteMerged(const MergeTask& task) {
  ASSIGN_OR_RETURN(const LoraConfig lora, ReadAdapterConfig(task.adapter_folder, task.model));
  ASSIGN_OR_RETURN(auto base, OpenCheckpoint(task.model_folder, task.model));
  ASSIGN_OR_RETURN(base, WithImageAdapters(std::move(base), task.adapter_folder, task.model));
  ASSIGN_OR_RETURN(AdapterReader adapter,
                   OpenAdapter(task.adapter_folder, task.model, lora, RowsOf(*base, task.model)));
  // A packed checkpoint expands itself.
  const bool into_quantized = task.quantization != Quantization::kNone;
  const auto expanded = into_quantized && task.quantization != task.model.stored_quantization
                            ? ThroughNf4(task.model, *base)
                            : nullptr;
  MergedTensors merged(task.model, lora, std::move(adapter), expanded ? *expanded : *base,
                       task.threads);

  ModelConfig model = task.model;
  model.stored_quantization = Quantization::kNone;
  if (lora.targets.back().module == Module::kHead) model.tied = false;
  const auto before = [&](const std::string& name, int64_t first, std::span<float> values) {
    return merged.ReadBase(name, first, std::ssize(values), DType::kF32, values.data());
  };
  const auto after = [&](const std::string& name, int64_t first, std::span<float> values) {
    return merged.Read(name, first, std::ssize(values), DType::kF32, values.data());
  };
  ASSIGN_OR_RETURN(MergeOutcome report, task.gguf
                                            ? ExportAsGguf(task, model, before, after)
                                            : ExportAsFolder(task, model, before, after, merged));
  report.into_quantized = into_quantized;
  return report;
}

}  // namespace

absl::StatusOr<MergeOutcome> Merge(const MergeTask& task) {
  return CatchErrors([&] { return WriteMerged(task); });
}

}  // namespace traind::engine
