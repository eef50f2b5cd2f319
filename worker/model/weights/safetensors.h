#ifndef TRAIND_WORKER_MODEL_WEIGHTS_SAFETENSORS_H_
#define TRAIND_WORKER_MODEL_WEIGHTS_SAFETENSORS_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/file.h"
#include "worker/model/tensors.h"
#include "worker/model/weights/stored_tensor.h"
#include "worker/model/weights/tensor_source.h"

namespace traind {

// Reads the header, and checks that its tensors tile the rest of the file exactly. Errors name the
// file.
absl::StatusOr<StoredTensors> ReadSafetensorsTable(const File& file);

// A safetensors file. It is read and never mapped, so its size adds nothing to a process's memory.
class SafetensorsFile {
 public:
  static absl::StatusOr<SafetensorsFile> Open(const Path& path);

  const Path& path() const { return file_.path(); }
  const StoredTensors& tensors() const { return tensors_; }

  // The tensor must be here, with this shape and a type that we read.
  absl::Status Require(const TensorSpec& spec) const;
  // As TensorSource::Read. Thread-safe.
  absl::Status Read(const std::string& name, int64_t first, int64_t count, DType dtype,
                    void* out) const;

 private:
  SafetensorsFile(File file, StoredTensors tensors)
      : file_(std::move(file)), tensors_(std::move(tensors)) {}

  File file_;
  StoredTensors tensors_;
};

// Streams `tensors` from `source` as `dtype`, in bounded chunks. `path` appears only when whole.
absl::Status WriteSafetensors(const Path& path, std::span<const TensorSpec> tensors, DType dtype,
                              TensorSource& source);

}  // namespace traind

#endif  // TRAIND_WORKER_MODEL_WEIGHTS_SAFETENSORS_H_
