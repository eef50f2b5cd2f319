#ifndef TRAIND_MODEL_GGUF_GGUF_FILE_H_
#define TRAIND_MODEL_GGUF_GGUF_FILE_H_

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "common/file.h"
#include "model/gguf/gguf_tensor.h"
#include "model/gguf/metadata.h"

// GGUF files, through ggml's own writer, reader and quantiser. Link traind_gguf for these.
namespace traind {

// Leaves in `values` what a file would give back for them. For Q8_0 they must be whole blocks.
void RoundAsGguf(GgufType type, std::span<float> values);

// Streams the tensors a chunk at a time. `path` appears whole, or not at all.
absl::Status WriteGguf(const Path& path, GgufMetadata metadata, std::span<const GgufTensor> tensors,
                       GgufType type, WeightReader read);

class GgufReader {
 public:
  // kDataLoss unless the file has exactly `tensors`, each stored as in a file of `type`.
  static absl::StatusOr<GgufReader> Open(const Path& path, std::span<const GgufTensor> tensors,
                                         GgufType type);

  // As GgufTensor::Read.
  absl::Status Read(const GgufTensor& tensor, int64_t first_row, std::span<float> values) const;

 private:
  GgufReader(File file, GgufType type) : file_(std::move(file)), type_(type) {}

  File file_;
  GgufType type_;
  std::map<std::string, int64_t> offsets_;
};

}  // namespace traind

#endif  // TRAIND_MODEL_GGUF_GGUF_FILE_H_
