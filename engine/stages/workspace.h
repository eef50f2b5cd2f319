#ifndef TRAIND_ENGINE_STAGES_WORKSPACE_H_
#define TRAIND_ENGINE_STAGES_WORKSPACE_H_

#include <vector>

#include "engine/device/device.h"
#include "plan/workspace_layout.h"

namespace traind::engine {

// The one allocation that holds every activation, as the plan laid it out.
class Workspace {
 public:
  Workspace(const StageList& stages, const PlanRequest& request, const Plan& plan, Device& device);

  // Each of these has all the rows that were planned.
  Matrix buffer(BufferId id) const { return View(layout_.buffers[id]); }
  Matrix rope_table(int rope) const { return View(layout_.rope_tables[rope]); }
  Matrix indices() const { return View(layout_.indices); }
  Matrix chunk_table() const { return View(layout_.chunk_table); }
  Matrix sampling_table() const { return View(layout_.sampling_table); }
  Matrix logits() const { return View(layout_.logits); }

  // The row of the RoPE tables for the first position of a row of `length` tokens.
  int32_t FirstPosition(int64_t length) const;

 private:
  Matrix View(const Region& region) const;
  void FillRope(const RopeConfig& rope, const Matrix& table, Device& device) const;

  WorkspaceLayout layout_;
  // Of a row with the usual frequencies, or 0 where all have those.
  int64_t short_length_;
  Buffer memory_;
};

// The table of RopeArgs. Angles are computed in fp64: in fp32 they drift at far positions, and
// bf16 cannot tell 257 from 256.
std::vector<float> RopeTable(const std::vector<double>& frequencies, int64_t first, int64_t count,
                             double scale = 1);

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_STAGES_WORKSPACE_H_
