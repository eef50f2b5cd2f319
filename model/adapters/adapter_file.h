#ifndef TRAIND_MODEL_ADAPTERS_ADAPTER_FILE_H_
#define TRAIND_MODEL_ADAPTERS_ADAPTER_FILE_H_

#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/file.h"
#include "model/tensors.h"
#include "model/weights/tensor_source.h"
#include "model/weights/weights.h"

namespace traind {

// What PEFT puts before a module's path in its tensors' names.
inline constexpr std::string_view kPeftPrefix = "base_model.model.";
// adapter_model.bin, which torch.save wrote.
inline constexpr char kPickledAdapterWeightsFile[] = "adapter_model.bin";

// The name of a module's "A" or "B" in an adapter's file.
std::string FactorName(std::string_view path, std::string_view factor);
// That of its magnitudes, with DoRA.
std::string MagnitudeName(std::string_view path);

// A module's or tensor's name in the model that transformers loads today. Checkpoints, adapters
// from transformers 4, and those for a multimodal model's text model alone, have other names.
std::string LoadedName(const ModelConfig& model, std::string_view name);

// The file that holds an adapter's tensors, in either form, with today's names for them.
class AdapterFile {
 public:
  static absl::StatusOr<AdapterFile> Open(const Path& folder, const ModelConfig& model);

  const Path& path() const { return path_; }
  // What text goes through: all but the next, and the copies of the base's embedding and head.
  const Weights& tensors() const { return tensors_; }
  Weights& mutable_tensors() { return tensors_; }
  // The As, Bs and magnitudes on layers that only images go through.
  const Weights& image_factors() const { return image_factors_; }

  // One of `tensors` must have this name and shape, and a type that we read.
  absl::Status Require(const TensorSpec& spec) const;

  // PEFT may save the embedding and the head too, and loads those over the base's. We use the
  // base's, so they must be the same.
  absl::Status CheckCopiesOf(TensorSource& base) const;

 private:
  struct Copy {
    Weight weight;
    TensorSpec original;
  };

  Path path_;
  Weights tensors_, image_factors_;
  std::map<std::string, Copy> copies_;
};

}  // namespace traind

#endif  // TRAIND_MODEL_ADAPTERS_ADAPTER_FILE_H_
