#include "worker/engine/decoder/workspace.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>

namespace traind::engine {

Workspace::Workspace(const PlanRequest& request, const BaseLayout& base, const Plan& plan,
                     Device& device)
    : WorkspaceLayout(LayOutWorkspace(request, base, plan)),
      recomputed_blocks_(plan.recomputed_blocks),
      memory_(device.Allocate(bytes)) {
  constexpr int64_t kPositionsAtOnce = 1024;
  const Matrix table = (*this)(rope_table, rope_table.rows);
  for (int64_t first = 0; first < table.rows; first += kPositionsAtOnce) {
    const Matrix part = table.Rows(first, std::min(kPositionsAtOnce, table.rows - first));
    device.Upload(RopeTable(request.model.rope.frequencies, first, part.rows).data(), part.data,
                  part.bytes());
  }
  const Matrix all_ones = (*this)(ones, ones.rows);
  device.Upload(std::vector<float>(ones.rows, 1).data(), all_ones.data, all_ones.bytes());
}

Matrix Workspace::operator()(const Region& region, int64_t rows) const {
  if (rows > region.rows) throw std::length_error("a micro-batch is larger than its plan");
  return {static_cast<char*>(memory_.get()) + region.offset, region.dtype, rows, region.cols,
          region.row_stride};
}

const SavedRegions& Workspace::SavedOf(int layer) const {
  return saved[std::max(0, layer - recomputed_blocks_)];
}

std::vector<float> RopeTable(const std::vector<double>& frequencies, int64_t first, int64_t count) {
  const int64_t half = std::ssize(frequencies);
  std::vector<float> table(count * 2 * half);
  for (int64_t row = 0; row < count; ++row) {
    for (int64_t pair = 0; pair < half; ++pair) {
      const double angle = static_cast<double>(first + row) * frequencies[pair];
      table[row * 2 * half + pair] = static_cast<float>(std::cos(angle));
      table[row * 2 * half + half + pair] = static_cast<float>(std::sin(angle));
    }
  }
  return table;
}

}  // namespace traind::engine
