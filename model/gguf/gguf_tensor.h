#ifndef TRAIND_MODEL_GGUF_GGUF_TENSOR_H_
#define TRAIND_MODEL_GGUF_GGUF_TENSOR_H_

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "model/gguf/gguf_options.h"
#include "model/weights/weight_reader.h"

namespace traind {

// A tensor of a GGUF file, and how its values come from the checkpoint's. A vector is taken as
// rows of one element.
struct GgufTensor {
  int64_t all_rows() const { return stacked * rows; }
  // Rows in a piece of about a megabyte.
  int64_t RowsInChunk() const;
  // What it is stored as in a file of `type`.
  GgufType TypeIn(GgufType type) const;
  // Fills `values` with whole rows, from `first_row` on.
  absl::Status Read(WeightReader read, int64_t first_row, std::span<float> values) const;

  std::string name;
  // The checkpoint's tensors, which have equal shares of its rows, in order.
  std::vector<std::string> sources;
  int64_t rows = 0;
  int64_t width = 1;
  // How many matrices of that shape it has: one for each expert.
  int64_t stacked = 1;
  // llama.cpp takes all others only in fp32.
  bool is_weight_matrix = false;
  // For each row, and each column, the source's. Empty where they are the same.
  std::vector<int32_t> row_order;
  std::vector<int32_t> column_order;
  // Where it is set, it is applied to each value.
  std::function<float(float)> transform;
  // All of its values, where it has no sources.
  std::vector<float> constants;
};

}  // namespace traind

#endif  // TRAIND_MODEL_GGUF_GGUF_TENSOR_H_
