#ifndef TRAIND_WORKER_MODEL_SAFETENSORS_H_
#define TRAIND_WORKER_MODEL_SAFETENSORS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/file.h"
#include "worker/model/tensor_source.h"
#include "worker/model/tensors.h"

namespace traind {

struct StoredTensor {
  std::vector<int64_t> shape;
  // The format's own name, such as "BF16".
  std::string dtype_name;
  // Unset for all but the three floating-point types that we read.
  std::optional<DType> dtype;
  // From the start of the file.
  int64_t offset = 0;
  int64_t bytes = 0;
};

// A safetensors file. It is read and never mapped, so its size adds nothing to a process's memory.
class SafetensorsFile {
 public:
  // Reads the header, and checks that its tensors tile the rest of the file exactly.
  static absl::StatusOr<SafetensorsFile> Open(const Path& path);

  const Path& path() const { return file_.path(); }
  const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }

  // The tensor must be here, with this shape and a type that we read.
  absl::Status Require(const TensorSpec& spec) const;
  // As TensorSource::Read. Thread-safe.
  absl::Status Read(const std::string& name, int64_t first, int64_t count, DType dtype,
                    void* out) const;

 private:
  explicit SafetensorsFile(File file) : file_(std::move(file)) {}
  absl::Status ReadHeader();

  File file_;
  std::map<std::string, StoredTensor> tensors_;
};

// Streams `tensors` from `source` as `dtype`, in bounded chunks. `path` appears only when whole.
absl::Status WriteSafetensors(const Path& path, std::span<const TensorSpec> tensors, DType dtype,
                              TensorSource& source);

}  // namespace traind

#endif  // TRAIND_WORKER_MODEL_SAFETENSORS_H_
