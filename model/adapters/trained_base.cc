#include "model/adapters/trained_base.h"

#include <nlohmann/json.hpp>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/status_macros.h"
#include "model/adapters/adapter_file.h"
#include "model/adapters/card_sections.h"
#include "model/adapters/image_adapters.h"
#include "model/adapters/peft_adapter.h"
#include "model/config_file.h"
#include "model/hub/cache.h"
#include "model/hub/settings.h"
#include "model/json.h"
#include "model/model_files.h"
#include "model/quantization/packed_layout.h"
#include "model/weights/checkpoint.h"

namespace traind {
namespace {

constexpr int kRecordFormat = 1;

absl::Status ReadRecord(const Path& path, TrainedBase& base) {
  ASSIGN_OR_RETURN(const Json record, ReadJsonObject(path));
  JsonFields fields(record);
  if (fields.Integer("format_version", 1, 1, INT32_MAX) > kRecordFormat) {
    return BadInput(path.native(), " was written by a newer traind; upgrade this one");
  }
  const std::string quantization = fields.Text("quantization", "none");
  if (quantization != "none" && quantization != "nf4") {
    fields.Refuse("quantization", "but must be none or nf4");
  }
  base.nf4 = quantization == "nf4";
  base.bf16 = fields.Text("dtype", "") == NameOf(DType::kBf16);
  if (fields.Find("weights")) {
    base.fingerprint = WeightsFingerprint{.all = fields.Texts("weights"),
                                          .unquantized = fields.Texts("unquantized_weights"),
                                          .quantized = fields.Flag("four_bit_weights", false)};
  }
  return At(path.native(), fields.status());
}

// Our earlier exports have this only in their model cards, and so do those of early PEFT.
void ReadFromCard(const std::string& card, TrainedBase& base) {
  base.nf4 = absl::StrContains(card, "- load_in_4bit: True\n") &&
             absl::StrContains(card, "- bnb_4bit_quant_type: nf4\n");
  const Json section = CardSection(card, "Base");
  if (section.is_null()) return;
  JsonFields fields(section);
  base.nf4 = fields.Text("quantization", "") == "nf4";
  base.bf16 = fields.Text("dtype", "") == NameOf(DType::kBf16);
}

// Nothing is downloaded for this.
std::optional<WeightsFingerprint> FingerprintOfNamed(const TrainedBase& trained) {
  Path folder = trained.source;
  if (IsHubId(trained.source)) {
    const hub::Cache cache(hub::CacheFolder(), trained.source);
    const auto commit =
        cache.Recall(hub::IsCommitHash(trained.revision) ? trained.revision : "main");
    if (!commit) return std::nullopt;
    folder = cache.Snapshot(*commit);
  } else if (!folder.is_absolute()) {
    return std::nullopt;
  }
  const auto model = OpenFolder(folder, FolderKind::kLocal, /*check_weights=*/false);
  if (!model.ok()) return std::nullopt;
  const auto weights = OpenCheckpoint(folder, model->config);
  if (!weights.ok()) return std::nullopt;
  const auto fingerprint = FingerprintOf(model->config, **weights);
  return fingerprint.ok() ? std::optional(*fingerprint) : std::nullopt;
}

absl::Status CheckFits(const Path& adapter, const ModelConfig& model,
                       std::unique_ptr<TensorSource> base) {
  RETURN_IF_ERROR(ReadAdapterConfig(adapter, model).status());
  ASSIGN_OR_RETURN(const AdapterFile file, AdapterFile::Open(adapter, model));
  RETURN_IF_ERROR(file.CheckCopiesOf(*base));
  return WithImageAdapters(std::move(base), adapter, model).status();
}

}  // namespace

// The hub ignores the case of names.
bool TrainedBase::IsHubModel(const std::string& model) const {
  return IsHubId(model) && absl::EqualsIgnoreCase(source, model);
}

absl::StatusOr<TrainedBase> ReadTrainedBase(const Path& adapter) {
  ASSIGN_OR_RETURN(const Json config, ReadJsonObject(adapter / kAdapterConfigFile));
  JsonFields fields(config);
  TrainedBase base{.source = fields.Text("base_model_name_or_path", ""),
                   .revision = fields.Text("revision", "")};
  RETURN_IF_ERROR(At((adapter / kAdapterConfigFile).native(), fields.status()));
  if (IsListed(adapter / kBaseRecordFile)) {
    RETURN_IF_ERROR(ReadRecord(adapter / kBaseRecordFile, base));
  } else {
    ReadFromCard(ReadModelCard(adapter), base);
  }
  return base;
}

absl::Status WriteBaseRecord(const Path& adapter, const WeightsFingerprint& fingerprint,
                             Quantization quantization, DType dtype) {
  RETURN_IF_ERROR(CreateFolders(adapter));
  return WriteJson(adapter / kBaseRecordFile,
                   {{"format_version", kRecordFormat},
                    {"quantization", IsNf4(quantization) ? "nf4" : "none"},
                    {"dtype", NameOf(dtype)},
                    {"weights", fingerprint.all},
                    {"unquantized_weights", fingerprint.unquantized},
                    {"four_bit_weights", fingerprint.quantized}});
}

absl::StatusOr<std::optional<std::string>> CompareWithBase(
    const Path& adapter, const TrainedBase& trained, const std::string& source,
    const ModelFolder& model, absl::FunctionRef<bool(const std::string& source)> may_read) {
  const bool same_name = trained.IsHubModel(source) || trained.source == source;
  std::optional<bool> same_weights;
  if (auto weights = OpenCheckpoint(model.path, model.config); weights.ok()) {
    std::optional<WeightsFingerprint> own = trained.fingerprint;
    if (!own && !same_name && may_read(trained.source)) own = FingerprintOfNamed(trained);
    if (own) {
      ASSIGN_OR_RETURN(const WeightsFingerprint given, FingerprintOf(model.config, **weights));
      same_weights = AreSameWeights(*own, given);
    }
    RETURN_IF_ERROR(CheckFits(adapter, model.config, *std::move(weights)));
  }
  if (same_weights == true) return std::nullopt;
  constexpr char kTrainedOn[] = "the adapter was trained on ";
  if (trained.IsHubModel(source) && hub::IsCommitHash(trained.revision) &&
      trained.revision != model.revision) {
    return absl::StrCat(kTrainedOn, "commit ", trained.revision, " of ", source, ", not on ",
                        model.revision);
  }
  if (same_weights == false) {
    if (same_name) return absl::StrCat(kTrainedOn, "other weights than ", source, " has now");
    return absl::StrCat(kTrainedOn, trained.source.empty() ? "another base" : trained.source,
                        ", and ", source, " has other weights");
  }
  // A folder may be a copy of anything, so only the hub's names tell.
  if (trained.fingerprint || same_name || !IsHubId(trained.source) || !IsHubId(source)) {
    return std::nullopt;
  }
  return absl::StrCat(kTrainedOn, trained.source, ", not on ", source);
}

}  // namespace traind
