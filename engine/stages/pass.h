#ifndef TRAIND_ENGINE_STAGES_PASS_H_
#define TRAIND_ENGINE_STAGES_PASS_H_

#include <vector>

#include "engine/base/unit_source.h"
#include "engine/stages/adapter.h"
#include "engine/stages/batch.h"
#include "engine/stages/cached_batch.h"

namespace traind::engine {

// The unit of the base that a pass is at.
struct CurrentUnit : UnitView {
  int index = -1;
  // For each of its tensors, whether it has been expanded.
  std::vector<bool> is_expanded;
};

struct BatchRows {
  Matrix Of(const Matrix& all) const { return all.Rows(first, count); }
  // Of a vector that has an element for each row.
  Matrix OfVector(const Matrix& all) const { return all.Cols(first, count); }

  int64_t first = 0, count = 0;
};

// An adapter, and the part of a batch that it applies to.
struct AppliedAdapter {
  // Null runs the base alone.
  const Adapter* adapter = nullptr;
  // It has at least one token, but while sampling perhaps no target.
  BatchRows tokens, targets;
  // 0 outside training.
  float dropout = 0;
  // The adapter's, until the first forward pass has ended.
  StaleGains stale_gains = StaleGains::kNone;
};

// What all the stages share in one pass over one batch. Failures are thrown.
struct Pass {
  // A buffer, with the rows that this batch has of it. kNoBuffer has no data.
  Matrix operator()(BufferId id) const;
  Matrix operator()(Port port) const { return (*this)(port.value); }
  Matrix Gradient(Port port) const { return space.buffer(port.gradient).Top((*this)(port).rows); }
  // An adapter's part of a matrix that has a row for each token, or for each target.
  BatchRows RowsOf(const AppliedAdapter& applied, const Matrix& all) const {
    return all.rows == batch.ids.cols ? applied.tokens : applied.targets;
  }
  // Waits for a unit. That ends the use of the one before.
  CurrentUnit& Hold(int unit);

  const StageList& stages;
  const Ops& ops;
  Device& device;
  UnitSource& base;
  const Workspace& space;
  const DeviceBatch& batch;
  // In the order of their tokens, which they cover.
  std::vector<AppliedAdapter> adapters;
  // Whether there is a backward pass.
  bool trains = false;

  // Set while sampling. The head then chooses each target, before it gives that one's loss.
  const DeviceCachedBatch* cached = nullptr;

  // Of the stage that is running: as in Visit, and whether its input needs no gradient.
  bool recomputing = false;
  bool is_lowest = false;
  CurrentUnit current;
};

// A dense buffer's elements, as one row.
inline Matrix AsRow(const Matrix& dense) {
  return Matrix::Dense(dense.data, dense.dtype, 1, dense.rows * dense.cols);
}

// Appends the first row of a matrix on the device.
void DownloadRow(Device& device, const Matrix& matrix, std::vector<float>& values);

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_STAGES_PASS_H_
