#include "model/adapters/token_factors.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "common/status_macros.h"
#include "model/adapters/peft_adapter.h"
#include "model/adapters/peft_tokens.h"
#include "model/weights/safetensors.h"
#include "model/weights/weight_files.h"

namespace traind {
namespace {

// The only names that vLLM knows.
constexpr char kEmbedding[] = "embed_tokens";
constexpr char kHead[] = "lm_head";

// The two factors on the embedding, or on the head. Each is seen here with a row for each rank.
struct Factors {
  // [r, vocabulary] and [r, hidden].
  std::string picks, changes;
  // PEFT stores the Bs the other way round.
  bool picks_transposed, changes_transposed;
};

Factors FactorsOf(bool of_head) {
  if (of_head) {
    const std::string layer = absl::StrCat("base_model.model.", kHead);
    return {layer + ".lora_B.weight", layer + ".lora_A.weight", true, false};
  }
  const std::string layer = absl::StrCat("base_model.model.model.", kEmbedding);
  return {layer + ".lora_embedding_A", layer + ".lora_embedding_B", false, true};
}

std::vector<int64_t> ShapeOfFactor(int64_t r, int64_t width, bool transposed) {
  return transposed ? std::vector{width, r} : std::vector{r, width};
}

// A factor that is computed as it is read.
Weight MakeFactor(int64_t r, int64_t width, bool transposed,
                  std::function<float(int64_t rank, int64_t col)> value) {
  Weight factor{.shape = ShapeOfFactor(r, width, transposed), .dtype_name = "F32"};
  factor.read = [=](int64_t first, int64_t count, DType dtype, void* out) {
    std::vector<float> values;
    for (int64_t i = first; i < first + count; ++i) {
      values.push_back(transposed ? value(i % r, i / r) : value(i / width, i % width));
    }
    ConvertElements(values.data(), DType::kF32, out, dtype, count);
    return absl::OkStatus();
  };
  return factor;
}

absl::Status VisitFactor(const Weight& factor, bool transposed,
                         const std::function<void(int64_t rank, int64_t col, float value)>& visit) {
  constexpr int64_t kPiece = 1 << 18;
  const int64_t elements = factor.elements(), cols = factor.shape[1];
  std::vector<float> values;
  for (int64_t first = 0; first < elements; first += kPiece) {
    values.resize(std::min(kPiece, elements - first));
    RETURN_IF_ERROR(factor.read(first, std::ssize(values), DType::kF32, values.data()));
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      if (values[i] == 0) continue;
      const int64_t row = (first + i) / cols, col = (first + i) % cols;
      visit(transposed ? col : row, transposed ? row : col, values[i]);
    }
  }
  return absl::OkStatus();
}

// What a pair of factors does to the rows of some tokens, before the adapter's scale.
struct Update {
  std::vector<int32_t> ids;
  std::vector<float> changes;

  bool operator==(const Update&) const = default;
};

// It has no ids unless each of the first ranks picks one token, and the others none.
absl::StatusOr<Update> ReadUpdate(const ModelConfig& model, const Weights& tensors, int64_t r,
                                  bool of_head) {
  const Factors names = FactorsOf(of_head);
  const auto has = [&](const std::string& name, int64_t width, bool transposed) {
    return tensors.contains(name) &&
           RequireShape(name, tensors.at(name), ShapeOfFactor(r, width, transposed)).ok();
  };
  if (!has(names.picks, model.vocab_size, names.picks_transposed) ||
      !has(names.changes, model.hidden_size, names.changes_transposed)) {
    return Update();
  }
  Update update{.ids = std::vector<int32_t>(r, -1)};
  bool one_hot = true;
  const auto pick = [&](int64_t rank, int64_t id, float value) {
    one_hot &= value == 1 && update.ids[rank] < 0;
    update.ids[rank] = static_cast<int32_t>(id);
  };
  RETURN_IF_ERROR(VisitFactor(tensors.at(names.picks), names.picks_transposed, pick));
  const int64_t count = std::ranges::find(update.ids, -1) - update.ids.begin();
  if (!one_hot || std::ranges::count(update.ids, -1) != r - count) return Update();
  update.ids.resize(count);
  update.changes.resize(count * model.hidden_size);
  const auto keep = [&](int64_t rank, int64_t col, float value) {
    if (rank < count) update.changes[rank * model.hidden_size + col] = value;
  };
  RETURN_IF_ERROR(VisitFactor(tensors.at(names.changes), names.changes_transposed, keep));
  return update;
}

Weight UpdatedRows(const Update& update, double scale, bool of_head, const BaseRows& base,
                   const std::string& file) {
  const int64_t rows = std::ssize(update.ids), width = std::ssize(update.changes) / rows;
  Weight weight{.shape = {rows, width}, .dtype_name = "F32", .file = file};
  weight.read = [=](int64_t first, int64_t count, DType dtype, void* out) -> absl::Status {
    if (!base) return absl::InternalError(file + " has trained rows that need the base's");
    std::vector<float> values(rows * width);
    for (int64_t row = 0; row < rows; ++row) {
      RETURN_IF_ERROR(
          base(of_head, update.ids[row], std::span(values).subspan(row * width, width)));
    }
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = static_cast<float>(values[i] + scale * update.changes[i]);
    }
    ConvertElements(&values[first], DType::kF32, out, dtype, count);
    return absl::OkStatus();
  };
  return weight;
}

void RemoveFactors(bool of_head, Json& config, Weights& tensors) {
  tensors.erase(FactorsOf(of_head).picks);
  tensors.erase(FactorsOf(of_head).changes);
  Json& targets = config["target_modules"];
  if (!targets.is_array()) return;
  std::erase_if(targets.get_ref<Json::array_t&>(), [&](const Json& name) {
    return of_head ? name == kHead
                   : name == kEmbedding || name == absl::StrCat("model.", kEmbedding);
  });
}

absl::Status ReplaceRows(const ModelConfig& model, const LoraConfig& lora, const BaseRows& base,
                         Json& config, Weights& tensors) {
  const int64_t count = std::ssize(lora.tokens), width = model.hidden_size;
  const double scale = lora.alpha / static_cast<double>(lora.r);
  std::vector<float> changes(count * width), before(width);
  for (const bool of_head : {false, true}) {
    if (of_head && !lora.head_rows && !model.tied) continue;
    // A tied head has the embedding's changes.
    if (const auto trained = tensors.extract(TrainedRowsName(model, of_head))) {
      RETURN_IF_ERROR(trained.mapped().read(0, count * width, DType::kF32, changes.data()));
      for (int64_t row = 0; row < count; ++row) {
        RETURN_IF_ERROR(base(of_head, lora.tokens[row], before));
        for (int64_t col = 0; col < width; ++col) {
          float& value = changes[row * width + col];
          value = static_cast<float>((double{value} - before[col]) / scale);
        }
      }
    }
    const Factors names = FactorsOf(of_head);
    tensors[names.picks] = MakeFactor(lora.r, model.vocab_size, names.picks_transposed,
                                      [ids = lora.tokens](int64_t rank, int64_t id) {
                                        return rank < std::ssize(ids) && ids[rank] == id ? 1.f : 0;
                                      });
    tensors[names.changes] = MakeFactor(
        lora.r, width, names.changes_transposed,
        [=](int64_t rank, int64_t col) { return rank < count ? changes[rank * width + col] : 0; });
    config["target_modules"].push_back(of_head ? kHead : kEmbedding);
  }
  config.erase(kTokensOption);
  return absl::OkStatus();
}

}  // namespace

// vLLM adapts no embedding of Gemma's, which are the scaled ones, or of a multimodal model's. With
// DoRA it loads nothing, and PEFT would want magnitudes for the embedding too.
bool CanFactorRows(const ModelConfig& model, const LoraConfig& lora) {
  return !lora.use_dora && !lora.tokens.empty() && std::ssize(lora.tokens) <= lora.r &&
         model.names.embedding == kEmbedding && model.names.text_model.empty() &&
         model.embedding_scale == 1;
}

absl::Status FactorRows(const Path& from, const Path& to, const ModelConfig& model,
                        const LoraConfig& lora, const BaseRows& base) {
  ASSIGN_OR_RETURN(Json config, ReadJsonObject(from / kAdapterConfigFile));
  ASSIGN_OR_RETURN(Weights tensors, OpenWeightFile(from / kAdapterWeightsFile,
                                                   std::make_shared<std::atomic<int64_t>>()));
  RETURN_IF_ERROR(ReplaceRows(model, lora, base, config, tensors));
  RETURN_IF_ERROR(CreateFolders(to));
  RETURN_IF_ERROR(WriteSafetensors(to / kAdapterWeightsFile, tensors));
  return WriteJson(to / kAdapterConfigFile, config);
}

absl::Status UnfactorRows(const ModelConfig& model, const BaseRows& base, Json& config,
                          Weights& tensors) {
  const auto picks = tensors.find(FactorsOf(false).picks);
  if (picks == tensors.end()) return absl::OkStatus();
  const std::string file = picks->second.file;
  JsonFields fields(config);
  const int64_t r = fields.Integer("r", 8, 1, 65'536);
  const auto rank = static_cast<double>(r);
  const double scale = fields.Positive("lora_alpha", 8) /
                       (fields.Flag("use_rslora", false) ? std::sqrt(rank) : rank);
  if (fields.Flag("use_dora", false) || !fields.status().ok() ||
      fields.Find(kTokensOption) != nullptr) {
    return absl::OkStatus();
  }

  ASSIGN_OR_RETURN(const Update embedding, ReadUpdate(model, tensors, r, /*of_head=*/false));
  ASSIGN_OR_RETURN(const Update head, ReadUpdate(model, tensors, r, /*of_head=*/true));
  if (embedding.ids.empty() || (model.tied && head != embedding)) return absl::OkStatus();
  RemoveFactors(/*of_head=*/false, config, tensors);
  tensors[TrainedRowsName(model, false)] = UpdatedRows(embedding, scale, false, base, file);
  // Any other factors on the head are an adapter of its own.
  if (head.ids == embedding.ids) RemoveFactors(/*of_head=*/true, config, tensors);
  const LoraConfig rows{.tokens = embedding.ids,
                        .head_rows = head.ids == embedding.ids && !model.tied};
  if (rows.head_rows) {
    tensors[TrainedRowsName(model, true)] = UpdatedRows(head, scale, true, base, file);
  }
  config[kTokensOption] = TokensOption(model, rows);
  return absl::OkStatus();
}

bool AreSameRows(std::span<const float> values, std::span<const float> reopened,
                 std::span<const float> base_rows) {
  const size_t first = values.size() - base_rows.size();
  for (size_t i = 0; i < base_rows.size(); ++i) {
    const float value = values[first + i];
    const float rounding = 0x1p-22f * (std::abs(value) + std::abs(base_rows[i])) + 0x1p-100f;
    if (!(std::abs(reopened[first + i] - value) <= rounding)) return false;
  }
  return std::ranges::equal(values.first(first), reopened.first(first));
}

}  // namespace traind
