#ifndef TRAIND_SERVER_SWEEPS_HALVING_H_
#define TRAIND_SERVER_SWEEPS_HALVING_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "job/report/merit.h"

// Successive halving, as pure functions. Every trial trains to the first rung, the best one in
// `factor` go on to the next, and so on until one is left.
namespace traind::server {

struct Contender {
  // kOut is a trial that failed or was cancelled.
  enum State { kLive, kSucceeded, kOut } state = kLive;
  // At each rung that it has reached.
  std::vector<Merit> at_rungs;
  // Stands in at the rungs that a trial succeeded without reaching.
  Merit at_end;
};

struct HalvingDecision {
  enum Kind {
    // It has ended.
    kNone,
    kTrain,
    // At a rung that others have yet to reach.
    kWait,
    // It was outranked, and goes on only if every better trial fails.
    kStandBy,
    // A better trial has succeeded.
    kStop,
  } kind = kNone;
  // Where kTrain ends, from 0; unset for the last step.
  std::optional<int> rung;

  bool operator==(const HalvingDecision&) const = default;
};

int CountRungs(int trials, int factor);

// The last rung lies at 1/factor of a trial's steps, the one before at 1/factor², and so on.
int64_t RungStep(int rung, int trials, int factor, int64_t total_steps);

// A decision for each contender. They depend on the merits alone, never on the order in which those
// came, so nothing else need be stored. Without `factor`, every trial trains to its end.
std::vector<HalvingDecision> DecideHalving(std::span<const Contender> contenders,
                                           std::optional<int> factor);

}  // namespace traind::server

#endif  // TRAIND_SERVER_SWEEPS_HALVING_H_
