#include <unistd.h>

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "common/host_resources.h"
#include "common/printable.h"
#include "common/route.h"
#include "common/status_macros.h"
#include "engine/entry_points.h"
#include "job/requests.h"
#include "model/adapters/card_sections.h"
#include "model/adapters/peft_adapter.h"
#include "model/model_files.h"
#include "model/quantization/packed_layout.h"
#include "model/tokenizer_files.h"
#include "worker/data/gguf/gguf_text.h"
#include "worker/data/text/probe_rows.h"
#include "worker/data/text/tokenizer_export.h"
#include "worker/rank/generate/prompt_settings.h"
#include "worker/rank/local_model.h"

namespace traind::rank {
namespace {

namespace fs = std::filesystem;

absl::Status CheckDestination(const MergeOptions& options) {
  if (options.out.empty()) return BadInput("--out is empty; give a folder");
  if (!fs::exists(options.out)) return absl::OkStatus();
  const std::string& out = options.out.native();
  if (!fs::is_directory(options.out)) return BadInput("--out ", out, " is not a folder");
  if (options.overwrite || fs::is_empty(options.out)) return absl::OkStatus();
  return BadInput("--out ", out, " is not empty; choose another folder, or add --overwrite");
}

absl::Status CheckFormat(const MergeOptions& options) {
  if (options.format == "gguf") return absl::OkStatus();
  if (options.system) return BadInput("--system needs --format gguf");
  if (DTypeChoices().contains(options.dtype)) return absl::OkStatus();
  return BadInput("--dtype ", options.dtype, " needs --format gguf");
}

// A merge replaces only files at the top of `out`, to which an input may have links.
absl::Status CheckSpares(const Path& out, const Path& input) {
  std::error_code ignored;
  if (fs::equivalent(out, input, ignored)) {
    return BadInput("--out must be neither the model's folder nor the adapter's");
  }
  for (const Path& step : RoutesInto(input)) {
    if (fs::is_regular_file(step, ignored) && fs::equivalent(step.parent_path(), out, ignored)) {
      return BadInput("--out holds ", step.filename().native(), ", to which ", input.native(),
                      " has a link; choose another folder");
    }
  }
  return absl::OkStatus();
}

// Files of an earlier model that transformers would read along with, or in place of, the new ones.
bool IsStale(const std::string& name) {
  return (name.starts_with("model") && name.ends_with(".safetensors")) ||
         name == kWeightsIndexFile || IsTokenizerFile(name) || name == kNamedTemplatesFolder ||
         name == kGenerationConfigFile || name == kAdapterConfigFile;
}

std::vector<Path> ListFolder(const Path& folder) {
  return {fs::directory_iterator(folder), fs::directory_iterator()};
}

void RemoveStaleFiles(const Path& out) {
  for (const Path& old : ListFolder(out)) {
    if (IsStale(old.filename())) fs::remove_all(old);
  }
}

absl::StatusOr<engine::MergeOutcome> MergeAsFolder(const MergeOptions& options,
                                                   engine::MergeTask task) {
  task.dtype = DTypeChoices().at(options.dtype);
  ASSIGN_OR_RETURN(const engine::MergeOutcome report, engine::Merge(task));
  RETURN_IF_ERROR(
      ExportTokenizer({.folders = {task.model_folder, options.adapter}}, task.output_folder));
  RemoveStaleFiles(options.out);
  return report;
}

absl::StatusOr<engine::MergeOutcome> MergeAsGguf(const MergeOptions& options,
                                                 engine::MergeTask task) {
  // As for `generate`, the system prompt is the job's unless the flag gives another or none.
  ASSIGN_OR_RETURN(
      const PromptSettings settings,
      ReadPromptSettings({.system = options.system, .prompt_format = ""}, options.adapter));
  const Json data = CardSection(ReadModelCard(options.adapter), "Data");
  if (const Json* keys = FindField(data, "unpublished");
      keys != nullptr && std::count(keys->begin(), keys->end(), "prompt_format") > 0) {
    PrintWarning(kGgufLacksPromptFormat);
  }
  const auto describe_text = [&](GgufMetadata& metadata) {
    const Path exported = task.output_folder / "tokenizer";
    RETURN_IF_ERROR(ExportTokenizer({.folders = {task.model_folder, options.adapter}}, exported));
    RETURN_IF_ERROR(ExportGgufText({{task.model_folder, exported}, settings.defaults.system},
                                   task.model, task.output_folder, metadata));
    fs::remove_all(exported);
    return absl::OkStatus();
  };
  task.gguf = {GgufTypeChoices().at(options.dtype), describe_text};
  return engine::Merge(task);
}

void PrintReport(const MergeOptions& options, const engine::MergeOutcome& report) {
  if (!report.widened.empty())
    std::cerr << "The model is in fp32, since " << report.widened << ".\n";
  const std::string out = Printable(options.out.native());
  const char* base = report.into_quantized ? "quantized" : "original";
  const std::string_view dtype =
      report.gguf_type ? NameOf(*report.gguf_type) : NameOf(report.dtype);
  if (options.json) {
    std::cout << nlohmann::ordered_json{{"out", out},
                                        {"dtype", dtype},
                                        {"update_lost", report.update_lost},
                                        {"effect_lost", report.effect_lost},
                                        {"base", base}}
              << "\n";
  } else {
    std::cout << absl::StrFormat(
        "Wrote %s in %s; it keeps %.1f%% of the adapter's effect. It was merged into the %s "
        "base.\n",
        report.gguf_type ? absl::StrCat(Printable((options.out / kGgufFile).native()), " and its ",
                                        kModelfile, ",")
                         : out,
        dtype, 100 * (1 - report.effect_lost), base);
  }
}

}  // namespace

absl::Status Merge(const MergeOptions& options) {
  RETURN_IF_ERROR(CheckFormat(options));
  RETURN_IF_ERROR(CheckDestination(options));
  ASSIGN_OR_RETURN(const LocalModel model, OpenArgument(options));
  const Quantization stored = model.config.stored_quantization;
  if (options.into == "original" && IsNf4(stored)) {
    return BadInput(
        "--into is original, but the model holds only 4-bit weights; give the model that it was "
        "made from");
  }
  RETURN_IF_ERROR(CheckSpares(options.out, model.path));
  RETURN_IF_ERROR(CheckSpares(options.out, options.adapter));
  RETURN_IF_ERROR(CheckBase(options, model));
  std::error_code ignored;
  // What is already in the folder stays until the new model is whole and has been checked.
  const bool created = !fs::exists(options.out);
  const Path staging = options.out / absl::StrCat(".merging-", getpid());
  RETURN_IF_ERROR(CreateFolders(staging));
  const absl::Cleanup clean = [&] {
    fs::remove_all(staging, ignored);
    if (created) rmdir(options.out.c_str());
  };
  engine::MergeTask task{.model = model.config,
                         .model_folder = model.path,
                         .adapter_folder = options.adapter,
                         .output_folder = staging,
                         .threads = UsableCores()};
  task.probe_rows = EncodeProbeRows({model.path, options.adapter}, model.config.vocab_size);
  if (options.into != "original") {
    const bool nf4 =
        model.trained.nf4 || (options.into == "quantized" && stored == Quantization::kNone);
    task.quantization = HeldQuantization(stored, nf4 ? Quantization::kNf4 : Quantization::kNone);
  }
  ASSIGN_OR_RETURN(const engine::MergeOutcome report, options.format == "gguf"
                                                          ? MergeAsGguf(options, task)
                                                          : MergeAsFolder(options, task));
  for (const Path& file : ListFolder(staging)) fs::rename(file, options.out / file.filename());
  PrintReport(options, report);
  return absl::OkStatus();
}

}  // namespace traind::rank
