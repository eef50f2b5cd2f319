#include "engine/checks/seeded_matrices.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "common/random.h"

namespace traind::engine {
namespace {

// Keeps rows as aligned as they would be without it.
constexpr int64_t kPadding = 8;

double RootMeanSquare(std::span<const float> values) {
  double squares = 0;
  for (const float value : values) squares += double{value} * value;
  return std::sqrt(squares / static_cast<double>(values.size()));
}

}  // namespace

void* SeededMatrices::Hold(const void* bytes, int64_t size) {
  void* data = buffers_.emplace_back(device_.Allocate(size)).get();
  device_.Upload(bytes, data, size);
  return data;
}

Matrix SeededMatrices::Stale(DType dtype, int64_t rows, int64_t cols) {
  const std::vector<uint8_t> bytes(rows * cols * SizeOf(dtype), 0xff);
  return Matrix::Dense(Hold(bytes.data(), std::ssize(bytes)), dtype, rows, cols);
}

Matrix SeededMatrices::Fill(Matrix shape, float spread, float centre) {
  std::vector<float> values(shape.rows * shape.row_stride);
  const uint64_t key = Mix(0, matrices_.size());
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = centre + spread * SignedUniform(Mix(key, i));
  std::vector<char> bytes(values.size() * SizeOf(shape.dtype));
  ConvertElements(values.data(), DType::kF32, bytes.data(), shape.dtype, std::ssize(values));
  shape.data = Hold(bytes.data(), std::ssize(bytes));
  return matrices_.emplace_back(shape);
}

Matrix SeededMatrices::Random(DType dtype, int64_t rows, int64_t cols, float spread, float centre) {
  return Fill({nullptr, dtype, rows, cols, cols + kPadding}, spread, centre);
}

Matrix SeededMatrices::Dense(int64_t rows, int64_t cols, float spread, float centre) {
  return Fill(Matrix::Dense(nullptr, DType::kF32, rows, cols), spread, centre);
}

Matrix SeededMatrices::Indices(const std::vector<int32_t>& values) {
  return Matrix::Dense(Hold(values.data(), 4 * std::ssize(values)), DType::kI32, 1,
                       std::ssize(values));
}

Matrix SeededMatrices::IndexTable(int64_t rows, int64_t cols) {
  void* data = Indices(std::vector<int32_t>(rows * cols, -1)).data;
  return matrices_.emplace_back(Matrix::Dense(data, DType::kI32, rows, cols));
}

Segments SeededMatrices::Place(std::span<const Segment> host) {
  return {host, static_cast<const Segment*>(Hold(host.data(), std::ssize(std::as_bytes(host))))};
}

std::vector<float> SeededMatrices::Read(const Matrix& matrix) const {
  if (matrix.dtype == DType::kI32) {
    std::vector<int32_t> indices(matrix.rows * matrix.row_stride);
    device_.Download(matrix.data, indices.data(), 4 * std::ssize(indices));
    return {indices.begin(), indices.end()};
  }
  std::vector<float> values(matrix.rows * matrix.row_stride);
  std::vector<char> bytes(values.size() * SizeOf(matrix.dtype));
  device_.Download(matrix.data, bytes.data(), std::ssize(bytes));
  ConvertElements(bytes.data(), matrix.dtype, values.data(), DType::kF32, std::ssize(values));
  return values;
}

std::optional<std::string> SeededMatrices::Differences(const SeededMatrices& twin,
                                                       float tolerance) const {
  for (size_t index = 0; index < matrices_.size(); ++index) {
    const std::vector<float> got = Read(matrices_[index]);
    const std::vector<float> want = twin.Read(twin.matrices_[index]);
    const double overall = RootMeanSquare(want);
    const int64_t stride = matrices_[index].row_stride;
    for (int64_t row = 0; row < matrices_[index].rows; ++row) {
      // Rounding errors grow with the terms of a sum, and in attention those of a sequence's first
      // tokens are far larger than the rest.
      const double typical =
          std::max(overall, RootMeanSquare(std::span(want).subspan(row * stride, stride)));
      for (int64_t i = row * stride; i < (row + 1) * stride; ++i) {
        if (std::abs(got[i] - want[i]) <= tolerance * (typical + std::abs(want[i]))) continue;
        return absl::StrFormat("gave %g where its twin gave %g (matrix %d, row %d, column %d)",
                               got[i], want[i], index, row, i % stride);
      }
    }
  }
  return std::nullopt;
}

}  // namespace traind::engine
