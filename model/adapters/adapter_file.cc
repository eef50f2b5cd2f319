#include "model/adapters/adapter_file.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/status_macros.h"
#include "model/adapters/peft_adapter.h"
#include "model/adapters/peft_tokens.h"
#include "model/json.h"
#include "model/model_files.h"
#include "model/weights/weight_files.h"

namespace traind {
namespace {

constexpr int64_t kChunkElements = 1 << 19;
constexpr char kMagnitudeSuffix[] = ".lora_magnitude_vector";
constexpr char kMergeInPeft[] =
    "only A, B and trained tokens can be loaded, so merge it with PEFT's merge_and_unload, and use "
    "the result as the model";

// The base's embedding and head, by each name under which PEFT may save them.
std::map<std::string, TensorSpec> ListCopyNames(const ModelConfig& model) {
  const TensorSpec embedding{EmbeddingName(model),
                             {model.vocab_size + model.image_tokens, model.hidden_size}};
  const TensorSpec head{WeightName(model, HeadOf(model)), {model.vocab_size, model.hidden_size}};
  std::map<std::string, TensorSpec> names;
  for (const TensorSpec& tensor : {embedding, head}) {
    const std::string layer = LoadedName(model, absl::StripSuffix(tensor.name, "weight"));
    for (const char* wrapper : {"", "base_layer.", "token_adapter.base_layer."}) {
      names[absl::StrCat(kPeftPrefix, layer, wrapper, "weight")] = model.tied ? embedding : tensor;
    }
  }
  return names;
}

bool IsImageFactor(const ModelConfig& model, std::string_view name) {
  return (name.ends_with(".lora_A.weight") || name.ends_with(".lora_B.weight") ||
          name.ends_with(kMagnitudeSuffix)) &&
         absl::ConsumePrefix(&name, kPeftPrefix) && !TextTensorName(model, name);
}

float Rounded(float value, DType dtype) {
  uint16_t bits = 0;
  ConvertElements(&value, DType::kF32, &bits, dtype, 1);
  ConvertElements(&bits, dtype, &value, DType::kF32, 1);
  return value;
}

// A trainer saves the base in the type that it loaded it in.
bool IsSameValue(float one, float other) {
  if (one == other) return true;
  return std::ranges::any_of(std::array{DType::kBf16, DType::kF16}, [&](DType dtype) {
    return Rounded(one, dtype) == other || Rounded(other, dtype) == one;
  });
}

absl::StatusOr<std::set<int64_t>> ChangedRows(const Weight& copy, const TensorSpec& original,
                                              TensorSource& base) {
  std::set<int64_t> rows;
  std::vector<float> saved(kChunkElements), own(kChunkElements);
  for (int64_t first = 0; first < original.elements(); first += kChunkElements) {
    const int64_t count = std::min(kChunkElements, original.elements() - first);
    RETURN_IF_ERROR(copy.read(first, count, DType::kF32, saved.data()));
    RETURN_IF_ERROR(base.Read(original.name, first, count, DType::kF32, own.data()));
    const int64_t width = original.shape[1];
    for (int64_t i = 0; i < count; ++i) {
      if (IsSameValue(saved[i], own[i])) continue;
      rows.insert((first + i) / width);
      i += width - 1 - (first + i) % width;
    }
  }
  return rows;
}

absl::Status RequireCopyShape(const std::string& name, const Weight& copy,
                              const TensorSpec& original) {
  const bool resized = copy.shape.size() == 2 && copy.shape[0] != original.shape[0] &&
                       copy.shape[1] == original.shape[1];
  if (!resized) return RequireShape(name, copy, original.shape);
  return BadInput(copy.file, ": ", name, " differs from the base's: it has ", copy.shape[0],
                  " tokens, and the base ", original.shape[0], "; ", kMergeInPeft);
}

// What transformers renames as it loads a part that text does not go through.
std::string LoadedOtherName(const ModelConfig& model, std::string_view other,
                            std::string_view rest) {
  if (model.model_type.starts_with("gemma4_unified")) {
    if (other == "vision_embedder") return absl::StrCat("embed_vision.", rest);
    if (other == "embed_vision" && rest.starts_with("embedding_projection")) {
      return absl::StrCat("embed_vision.multimodal_embedder.", rest);
    }
  }
  // transformers 5 took this level out of SigLIP.
  return absl::StrCat(other, ".", absl::StripPrefix(rest, "vision_model."));
}

}  // namespace

std::string FactorName(std::string_view path, std::string_view factor) {
  return absl::StrCat(kPeftPrefix, path, ".lora_", factor, ".weight");
}

std::string MagnitudeName(std::string_view path) {
  return absl::StrCat(kPeftPrefix, path, kMagnitudeSuffix);
}

std::string LoadedName(const ModelConfig& model, std::string_view name) {
  const Names& names = model.names;
  if (!names.stored_mixture.empty()) {
    return absl::StrReplaceAll(name, {{names.stored_mixture, names.mixture}});
  }
  const std::string body = absl::StrCat(names.body, ".");
  if (names.text_model.empty()) {
    // Such a model's checkpoint may have a multimodal one's names too.
    const bool nested = !names.other_models.front().empty() &&
                        absl::ConsumePrefix(&name, absl::StrCat(body, "language_model."));
    return absl::StrCat(nested ? body : "", name);
  }
  const std::string text_model = absl::StrCat(names.text_model, ".");
  if (absl::ConsumePrefix(&name, text_model)) {
    if (name.starts_with(NameOf(model, Module::kHead))) return std::string(name);
    return absl::StrCat(body, text_model, absl::StripPrefix(name, body));
  }
  for (const std::string_view other : names.other_models) {
    std::string_view rest = absl::StripPrefix(name, body);
    if (!absl::ConsumePrefix(&rest, absl::StrCat(other, "."))) continue;
    return body + LoadedOtherName(model, other, rest);
  }
  if (!absl::ConsumePrefix(&name, body)) return std::string(name);
  return absl::StrCat(body, text_model, absl::StripPrefix(name, text_model));
}

absl::StatusOr<AdapterFile> AdapterFile::Open(const Path& folder, const ModelConfig& model) {
  const bool pickled =
      !IsListed(folder / kAdapterWeightsFile) && IsListed(folder / kPickledAdapterWeightsFile);
  AdapterFile file;
  file.path_ = folder / (pickled ? kPickledAdapterWeightsFile : kAdapterWeightsFile);
  ASSIGN_OR_RETURN(const Weights stored,
                   OpenWeightFile(file.path_, std::make_shared<std::atomic<int64_t>>()));
  const std::map<std::string, TensorSpec> originals = ListCopyNames(model);
  std::set<std::string> seen;
  for (const auto& [saved_name, weight] : stored) {
    std::string_view path = saved_name;
    // PEFT loads magnitudes under their parameter's name too.
    if (path.ends_with(absl::StrCat(kMagnitudeSuffix, ".weight")))
      path = path.substr(0, path.rfind('.'));
    const std::string name = absl::ConsumePrefix(&path, kPeftPrefix)
                                 ? absl::StrCat(kPeftPrefix, LoadedName(model, path))
                                 : saved_name;
    if (!seen.insert(name).second) {
      return BadInput(weight.file, " has ", Quote(name), " under two names; save it again");
    }
    // Saved with the embeddings, a tied head repeats their trained rows. PEFT does not load those.
    if (model.tied && name == TrainedRowsName(model, /*of_head=*/true)) continue;
    if (const auto original = originals.find(name); original != originals.end()) {
      RETURN_IF_ERROR(RequireCopyShape(name, weight, original->second));
      file.copies_[name] = {weight, original->second};
    } else {
      (IsImageFactor(model, name) ? file.image_factors_ : file.tensors_)[name] = weight;
    }
  }
  return file;
}

absl::Status AdapterFile::Require(const TensorSpec& spec) const {
  const auto found = tensors_.find(spec.name);
  if (found == tensors_.end()) return BadInput(path_.native(), " lacks the tensor ", spec.name);
  return RequireShape(spec.name, found->second, spec.shape);
}

absl::Status AdapterFile::CheckCopiesOf(TensorSource& base) const {
  for (const auto& [name, copy] : copies_) {
    ASSIGN_OR_RETURN(const std::set<int64_t> rows, ChangedRows(copy.weight, copy.original, base));
    if (rows.empty()) continue;
    return BadInput(path_.native(), ": ", name, " differs from the base's in ", rows.size(),
                    " of its rows, first for token ", *rows.begin(),
                    ". If this is the adapter's base, ", kMergeInPeft);
  }
  return absl::OkStatus();
}

}  // namespace traind
