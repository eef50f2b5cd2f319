#ifndef TRAIND_ENGINE_CHECKS_SEEDED_MATRICES_H_
#define TRAIND_ENGINE_CHECKS_SEEDED_MATRICES_H_

#include <optional>
#include <string>
#include <vector>

#include "engine/device/device.h"

namespace traind::engine {

// The matrices of one run of an op. Two runs that make the same calls get the same matrices,
// so a fused op and its twin can be compared on every byte that either may have written.
class SeededMatrices {
 public:
  explicit SeededMatrices(Device& device) : device_(device) {}

  // Uniform within `centre` ± `spread`. Its rows are followed by padding, which no op may touch.
  Matrix Random(DType dtype, int64_t rows, int64_t cols, float spread = 1, float centre = 0);
  Matrix Dense(int64_t rows, int64_t cols, float spread = 1, float centre = 0);
  Matrix Indices(const std::vector<int32_t>& values);
  // Room for indices that an op writes.
  Matrix IndexTable(int64_t rows, int64_t cols);
  // A copy in the device's memory, which is not compared.
  void* Hold(const void* bytes, int64_t size);
  // Dense and all NaN. What an op leaves there is its own affair, so it is not compared.
  Matrix Stale(DType dtype, int64_t rows, int64_t cols);
  // `host` must outlive the result.
  Segments Place(std::span<const Segment> host);

  // Where these matrices differ from the other's by more than `tolerance`, relative to
  // the size of their values; nothing if they agree.
  std::optional<std::string> Differences(const SeededMatrices& twin, float tolerance) const;

 private:
  Matrix Fill(Matrix shape, float spread, float centre);
  std::vector<float> Read(const Matrix& matrix) const;

  Device& device_;
  std::vector<Buffer> buffers_;
  std::vector<Matrix> matrices_;
};

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_CHECKS_SEEDED_MATRICES_H_
