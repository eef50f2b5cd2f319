#include "worker/model/checkpoint.h"

#include <algorithm>
#include <atomic>
#include <list>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "common/status_macros.h"
#include "worker/model/json.h"
#include "worker/model/model_files.h"
#include "worker/model/safetensors.h"

namespace traind {
namespace {

constexpr char kHeadName[] = "lm_head.weight";

// The first few of `names`, and how many more there are.
std::string NameSome(std::span<const std::string> names) {
  constexpr size_t kShown = 5;
  if (names.size() <= kShown) return absl::StrJoin(names, ", ");
  return absl::StrCat(absl::StrJoin(names.first(kShown), ", "), " and ", names.size() - kShown,
                      " more");
}

bool IsPlainFileName(const std::string& name) {
  return !name.empty() && name.front() != '.' && std::ranges::all_of(name, [](char c) {
    return absl::ascii_isalnum(c) || c == '.' || c == '-' || c == '_';
  });
}

absl::StatusOr<std::vector<std::string>> ListWeightFiles(const Path& folder) {
  ASSIGN_OR_RETURN(const std::vector<std::string> listed, ListFolder(folder));
  RETURN_IF_ERROR(At(folder.native(), RequireWeights(listed)));
  // transformers, too, prefers the single file.
  if (IsListed(folder / kWeightsFile)) return std::vector<std::string>{kWeightsFile};
  ASSIGN_OR_RETURN(std::vector<std::string> shards, ListShards(folder / kWeightsIndexFile));
  std::vector<std::string> missing = shards;
  std::erase_if(missing, [&](const std::string& name) { return IsListed(folder / name); });
  if (missing.empty()) return shards;
  return BadInput(folder.native(), " lacks files that its index names: ", NameSome(missing),
                  "; finish the download");
}

class Checkpoint : public TensorSource {
 public:
  absl::Status AddFile(const Path& path) {
    ASSIGN_OR_RETURN(SafetensorsFile opened, SafetensorsFile::Open(path));
    const SafetensorsFile& file = files_.emplace_back(std::move(opened));
    for (const auto& [name, tensor] : file.tensors()) {
      // Old checkpoints keep this table, which follows from the config.
      if (name.ends_with("rotary_emb.inv_freq")) continue;
      const auto [place, added] = places_.emplace(name, Place{&file, name});
      if (!added) {
        return BadInput("the tensor ", Quote(name), " is in both ", path.native(), " and ",
                        place->second.file->path().native());
      }
    }
    return absl::OkStatus();
  }

  // A tied model may store the embedding, the head or both. Leaves only the embedding's name.
  absl::Status Tie(const ModelConfig& config) {
    const auto head = places_.extract(kHeadName);
    if (head.empty()) return absl::OkStatus();
    const auto [embedding, added] = places_.emplace(kEmbeddingName, head.mapped());
    if (added) return absl::OkStatus();
    ASSIGN_OR_RETURN(const std::vector<float> of_head, SampleRows(head.mapped(), config));
    ASSIGN_OR_RETURN(const std::vector<float> of_embedding, SampleRows(embedding->second, config));
    if (of_head == of_embedding) return absl::OkStatus();
    return BadInput(head.mapped().file->path().native(), ": ", kHeadName,
                    " differs from the embedding; set tie_word_embeddings to false in ",
                    kConfigFile);
  }

  absl::Status Check(const Path& folder, const ModelConfig& config) const {
    std::map<std::string, Place> left = places_;
    std::vector<std::string> missing;
    for (const TensorSpec& spec : ListTensors(config)) {
      const auto place = left.extract(spec.name);
      if (place.empty()) {
        missing.push_back(spec.name);
      } else {
        RETURN_IF_ERROR(place.mapped().file->Require({place.mapped().name, spec.shape}));
      }
    }
    std::vector<std::string> unknown;
    for (const auto& [name, place] : left) unknown.push_back(Quote(name));
    if (missing.empty() && unknown.empty()) return absl::OkStatus();
    return BadInput(folder.native(), ": the weights do not match ", kConfigFile,
                    missing.empty() ? "" : "; missing tensors: ", NameSome(missing),
                    unknown.empty() ? "" : "; unknown tensors: ", NameSome(unknown));
  }

  absl::Status Read(const std::string& name, int64_t first, int64_t count, DType dtype,
                    void* out) override {
    const auto found = places_.find(name);
    if (found == places_.end()) return absl::NotFoundError("the checkpoint has no tensor " + name);
    const auto& [file, stored_name] = found->second;
    RETURN_IF_ERROR(file->Read(stored_name, first, count, dtype, out));
    bytes_read_ += count * SizeOf(*file->tensors().at(stored_name).dtype);
    return absl::OkStatus();
  }

  int64_t bytes_read() const override { return bytes_read_; }

 private:
  struct Place {
    const SafetensorsFile* file;
    std::string name;
  };

  static absl::StatusOr<std::vector<float>> SampleRows(const Place& place,
                                                       const ModelConfig& config) {
    constexpr int64_t kRows = 16;
    const int64_t width = config.hidden_size;
    RETURN_IF_ERROR(place.file->Require({place.name, {config.vocab_size, width}}));
    std::vector<float> values(kRows * width);
    for (int64_t i = 0; i < kRows; ++i) {
      const int64_t row = i * (config.vocab_size - 1) / (kRows - 1);
      RETURN_IF_ERROR(
          place.file->Read(place.name, row * width, width, DType::kF32, &values[i * width]));
    }
    return values;
  }

  std::list<SafetensorsFile> files_;
  std::map<std::string, Place> places_;
  std::atomic<int64_t> bytes_read_ = 0;
};

}  // namespace

absl::StatusOr<std::vector<std::string>> ListShards(const Path& index) {
  ASSIGN_OR_RETURN(const Json json, ReadJsonObject(index));
  const Json* files = FindField(json, "weight_map");
  if (files == nullptr || !files->is_object())
    return BadInput(index.native(), " has no weight_map");
  std::set<std::string> names;
  for (const Json& name : *files) {
    if (!name.is_string() || !IsPlainFileName(name.get<std::string>())) {
      return BadInput(index.native(), " names ", Describe(name), ", which is no file beside it");
    }
    names.insert(name.get<std::string>());
  }
  return std::vector(names.begin(), names.end());
}

absl::StatusOr<std::unique_ptr<TensorSource>> OpenCheckpoint(const Path& folder,
                                                             const ModelConfig& config) {
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ListWeightFiles(folder));
  auto checkpoint = std::make_unique<Checkpoint>();
  for (const std::string& name : names) RETURN_IF_ERROR(checkpoint->AddFile(folder / name));
  if (config.tied) RETURN_IF_ERROR(checkpoint->Tie(config));
  RETURN_IF_ERROR(checkpoint->Check(folder, config));
  return checkpoint;
}

}  // namespace traind
