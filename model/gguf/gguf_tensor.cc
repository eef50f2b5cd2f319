#include "model/gguf/gguf_tensor.h"

#include <algorithm>

#include "common/status_macros.h"

namespace traind {

int64_t GgufTensor::RowsInChunk() const { return std::max<int64_t>(1, (1 << 18) / width); }

GgufType GgufTensor::TypeIn(GgufType type) const {
  constexpr int64_t kQ8Block = 32;
  if (!is_weight_matrix) return GgufType::kF32;
  return type == GgufType::kQ8 && width % kQ8Block != 0 ? GgufType::kBf16 : type;
}

absl::Status GgufTensor::Read(WeightReader read, int64_t first_row, std::span<float> values) const {
  if (sources.empty()) {
    std::copy_n(&constants[first_row * width], values.size(), values.begin());
    return absl::OkStatus();
  }
  // Pairs of a row of the sources and its place in `values`, sorted so that runs are read at once.
  std::vector<std::pair<int64_t, int64_t>> wanted;
  for (int64_t place = 0; place < std::ssize(values) / width; ++place) {
    wanted.emplace_back(row_order.empty() ? first_row + place : row_order[first_row + place],
                        place);
  }
  std::ranges::sort(wanted);
  const int64_t source_rows = all_rows() / std::ssize(sources);
  std::vector<float> run;
  for (int64_t begin = 0, end = 1; begin < std::ssize(wanted); begin = end++) {
    const int64_t row = wanted[begin].first;
    while (end < std::ssize(wanted) && wanted[end].first == row + end - begin &&
           wanted[end].first % source_rows != 0) {
      ++end;
    }
    run.resize((end - begin) * width);
    RETURN_IF_ERROR(read(sources[row / source_rows], row % source_rows * width, run));
    for (int64_t i = begin; i < end; ++i) {
      const float* const from = &run[(i - begin) * width];
      float* const to = &values[wanted[i].second * width];
      if (column_order.empty()) std::copy_n(from, width, to);
      std::ranges::transform(column_order, to, [&](int32_t column) { return from[column]; });
    }
  }
  if (transform) std::ranges::transform(values, values.begin(), transform);
  return absl::OkStatus();
}

}  // namespace traind
