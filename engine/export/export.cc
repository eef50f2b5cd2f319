#include "engine/export/export.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "engine/checks/check_reporter.h"
#include "engine/entry_points.h"
#include "model/adapters/image_adapters.h"
#include "model/adapters/token_factors.h"

namespace traind::engine {
namespace {

// Why the adapter in `folder` is not `values`; OK if it is.
absl::Status Compare(const Path& folder, const PlanRequest& request,
                     const TrainedAdapter& trained) {
  const std::span<const float> values = trained.values;
  ASSIGN_OR_RETURN(const LoraConfig lora, ReadAdapterConfig(folder, request.model));
  if (lora.r != request.lora.r || lora.scale() != request.lora.scale() ||
      lora.own_ranks != request.lora.own_ranks || lora.targets != request.lora.targets ||
      lora.tokens != request.lora.tokens || lora.head_rows != request.lora.head_rows ||
      lora.use_dora != request.lora.use_dora) {
    return absl::DataLossError("its config has another kind, rank, scale, targets or tokens");
  }
  std::vector<float> reopened(values.size());
  RETURN_IF_ERROR(
      ReadAdapterValues(folder, request.model, lora, reopened, HeldRows(lora, trained.base_rows)));
  const auto differs = [&](int64_t offset, int64_t count) {
    return !std::ranges::equal(values.subspan(offset, count),
                               std::span(reopened).subspan(offset, count));
  };
  for (const AdapterSlot& slot : LayOutAdapters(request.model, lora).slots) {
    if (differs(slot.a_offset, slot.r * slot.in) || differs(slot.b_offset, slot.out * slot.r) ||
        (lora.use_dora && differs(slot.magnitude_offset, slot.out))) {
      return absl::DataLossError(absl::StrCat(PathOf(request.model, slot.id), " has other values"));
    }
  }
  if (!AreSameRows(values, reopened, trained.base_rows)) {
    return absl::DataLossError("its trained tokens differ");
  }
  return absl::OkStatus();
}

// With its tokenizer, template and record of the base, so that the copy is read as it is.
absl::Status CopyAdapter(const Path& from, const Path& to) {
  namespace fs = std::filesystem;
  const std::vector<Path> entries(fs::directory_iterator(from), {});
  RETURN_IF_ERROR(CreateFolders(to));
  for (const Path& entry : entries) {
    if (entry.filename() == kAdapterWeightsFile || entry.filename() == kAdapterConfigFile) continue;
    fs::copy(entry, to / entry.filename());
  }
  return absl::OkStatus();
}

// PEFT's merge_and_unload would add the factors of both the embedding and a tied head to the one
// weight that they share. So for such a model only a copy has them.
absl::Status FactorForVllm(const RankTask& task, const Path& folder,
                           const TrainedAdapter& trained) {
  const ModelConfig& model = task.request.model;
  const LoraConfig& lora = task.request.lora;
  if (!task.train_unlearned_tokens || !CanFactorRows(model, lora)) return absl::OkStatus();
  const Path to = model.tied ? folder / "vllm" : folder;
  if (to != folder) RETURN_IF_ERROR(CopyAdapter(folder, to));
  RETURN_IF_ERROR(FactorRows(folder, to, model, lora, HeldRows(lora, trained.base_rows)));
  return to == folder ? absl::OkStatus() : At("adapter/vllm", Compare(to, task.request, trained));
}

absl::Status ExportMerged(const RankTask& task, DType base_dtype,
                          const std::optional<GgufOptions>& gguf, int64_t step,
                          Observer& observer) {
  const CheckReporter reporter{observer, gguf ? kGgufExportCheck : kMergedExportCheck};
  const char* const folder = gguf ? "gguf" : "merged";
  MergeTask merge{.model = task.request.model,
                  .model_folder = task.model_folder,
                  .adapter_folder = task.output_folder / "adapter",
                  .output_folder = task.output_folder / folder,
                  .dtype = task.merged_dtype,
                  .threads = task.threads,
                  .auto_dtype = base_dtype,
                  .probe_rows = task.probe_rows,
                  .gguf = gguf};
  if (!task.merge_into_original) merge.quantization = BaseQuantization(task.request);
  const absl::StatusOr<MergeOutcome> report = Merge(merge);
  if (!report.ok()) return reporter.Fail(std::string(report.status().message()));
  observer.OnFinding({step, *report});
  return reporter.Pass(absl::StrFormat(
      "%s/ reopens as the %sbase plus the adapter, and keeps %.1f%% of its effect in %s%s%s",
      folder, report->into_quantized ? "quantized " : "", 100 * (1 - report->effect_lost),
      gguf ? NameOf(*report->gguf_type) : NameOf(report->dtype),
      report->widened.empty() ? "" : "; ", report->widened));
}

}  // namespace

absl::Status CheckExport(const Path& folder, const PlanRequest& request,
                         const TrainedAdapter& trained, Observer& observer) {
  const CheckReporter reporter{observer, kExportCheck};
  if (const absl::Status status = Compare(folder, request, trained); !status.ok()) {
    return reporter.Fail(
        absl::StrCat("the exported adapter is not the live one: ", status.message()));
  }
  if (!std::isfinite(trained.change)) {
    return reporter.Fail(
        "the trained model's output is not finite. Try a lower train.learning_rate");
  }
  if (trained.change > 0) {
    return reporter.Pass(absl::StrFormat(
        "adapter/ reopens as the live adapter, and moves the base's loss on a token by up to %.3g",
        trained.change));
  }
  const std::string same = "the exported adapter gives exactly the base model's output";
  return trained.was_updated
             ? reporter.Fail(same + ", although it was trained. Try a higher train.learning_rate")
             : reporter.Warn(same +
                             ", since the learning rate was 0 in every step that it holds (a "
                             "warm-up starts at 0)");
}

absl::Status Export(const RankTask& task, DType base_dtype, const TrainedAdapter& trained,
                    Observer& observer) {
  const Path folder = task.output_folder / "adapter";
  RETURN_IF_ERROR(
      WriteAdapter(folder, task.request.model, task.request.lora, task.base_name, trained.values));
  RETURN_IF_ERROR(FactorForVllm(task, folder, trained));
  RETURN_IF_ERROR(CarryImageAdapters(task.initial_adapter, folder, task.request.model));
  RETURN_IF_ERROR(CheckExport(folder, task.request, trained, observer));
  if (task.write_merged) {
    RETURN_IF_ERROR(ExportMerged(task, base_dtype, std::nullopt, trained.last_step, observer));
  }
  if (!task.gguf) return absl::OkStatus();
  return ExportMerged(task, base_dtype, task.gguf, trained.last_step, observer);
}

}  // namespace traind::engine
