// The ops over the adapters' flat buffers, which are always fp32.

#include <utility>
#include <vector>

#include "engine/checks/exercise.h"
#include "engine/ops/adafactor.h"

namespace traind::engine {
namespace {

// Two adapters, of which the second is a stack where there are experts.
struct FlatAdapters {
  explicit FlatAdapters(const TwinShapes& shapes) {
    const auto add = [&](int64_t width, float rate_scale, int32_t stacked) {
      segments.push_back({size, width * shapes.r * stacked, rate_scale, stacked});
      size += segments.back().size;
    };
    for (const int64_t width : {shapes.hidden, shapes.intermediate}) add(width, 1, 1);
    const int32_t stacked = shapes.forms.experts > 0 ? 3 : 1;
    add(shapes.intermediate, 0.5f, stacked);
    add(shapes.head_dim, 4, stacked);
  }

  std::vector<Segment> segments;
  int64_t size = 0;
};

}  // namespace

void ExerciseSquaredNorms(Exercise& run) {
  run.tolerance = kF32Tolerance;
  const FlatAdapters flat(run.shapes);
  run.ops.SquaredNorms({run.Dense(1, flat.size), run.Place(flat.segments), run.Dense(1, 4)});
}

void ExerciseAdamW(Exercise& run) {
  run.tolerance = kF32Tolerance;
  const FlatAdapters flat(run.shapes);
  // Clipped, unclipped, and with a norm that is not a number.
  for (const auto& [max_norm, squares] : {std::pair{0.5f, 1.f}, {0.f, 1.f}, {1.f, -1.f}}) {
    run.ops.AdamW({.values = run.Dense(1, flat.size),
                   .grads = run.Dense(1, flat.size),
                   .first_moments = run.Dense(1, flat.size),
                   .second_moments = run.Dense(1, flat.size, 0.001f, 0.002f),
                   .segments = run.Place(flat.segments),
                   .grad_squares = run.Dense(1, 4, 0.5f, squares),
                   .max_grad_norm = max_norm,
                   .learning_rate = 0.1f,
                   .weight_decay = 0.3f,
                   .step = 3,
                   .delta_squares = run.Dense(1, 4),
                   .adam = {0.8, 0.95, 0.01}});
  }
}

void ExerciseAdafactor(Exercise& run) {
  run.tolerance = kF32Tolerance;
  const FlatAdapters flat(run.shapes);
  std::vector<int32_t> shapes;
  int64_t moments = 0;
  for (size_t i = 0; i < flat.segments.size(); ++i) {
    const int64_t rows = i % 2 == 0 ? run.shapes.r : flat.segments[i].size / run.shapes.r;
    shapes.insert(shapes.end(), {static_cast<int32_t>(rows), static_cast<int32_t>(moments)});
    moments += rows + flat.segments[i].size / rows;
  }
  // The update is limited only where the gradients are not clipped.
  for (const auto& [max_norm, squares] : {std::pair{0.5f, 1.f}, {0.f, 1.f}, {1.f, -1.f}}) {
    run.ops.Adafactor({run.Dense(1, flat.size), run.Dense(1, flat.size),
                       run.Dense(1, moments, 0.05f, 0.1f), run.Place(flat.segments), shapes,
                       run.Indices(shapes), run.Dense(1, 4, 0.5f, squares), max_norm, 0.1f, 0.3f, 3,
                       run.Dense(1, 4)});
  }
}

void ExerciseProductNorms(Exercise& run) {
  run.tolerance = kF32Tolerance;
  const FlatAdapters flat(run.shapes);
  run.ops.ProductNorms(
      {run.Dense(1, flat.size), run.Place(flat.segments), run.shapes.r, run.Dense(1, 2)});
}

}  // namespace traind::engine
