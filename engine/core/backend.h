#ifndef TRAIND_ENGINE_CORE_BACKEND_H_
#define TRAIND_ENGINE_CORE_BACKEND_H_

#include "engine/base/unit_source.h"
#include "engine/device/profiler.h"
#include "engine/parallel/collectives.h"
#include "engine/run_control.h"

namespace traind::engine {

// What an engine runs on. All of it must outlive the engine.
struct Backend {
  Device& device;
  const Ops& ops;
  UnitSource& base;
  Collectives& ranks;
  Profiler& profiler;
  RunControl& control;
};

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_CORE_BACKEND_H_
