#include "worker/engine/train/optimizer.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace traind::engine {

double LearningRateAt(const TrainOptions& options, int64_t step) {
  const auto done = static_cast<double>(step - 1);
  const auto warmup = static_cast<double>(options.warmup_steps);
  if (done < warmup) return options.learning_rate * done / warmup;
  const double progress =
      (done - warmup) / std::max(1.0, static_cast<double>(options.total_steps) - warmup);
  switch (options.schedule) {
    case Schedule::kLinear:
      return options.learning_rate * (1 - progress);
    case Schedule::kCosine:
      return options.learning_rate * (1 + std::cos(std::numbers::pi * progress)) / 2;
    case Schedule::kConstant:
      break;
  }
  return options.learning_rate;
}

Optimizer::Optimizer(const Adapters& adapters, const TrainOptions& options, Device& device,
                     const Ops& ops)
    : adapters_(adapters),
      options_(options),
      device_(device),
      ops_(ops),
      first_moments_(device.Allocate(adapters.values().bytes())),
      second_moments_(device.Allocate(adapters.values().bytes())) {
  for (const AdapterSlot& slot : adapters.layout().slots) {
    segments_.push_back({slot.a_offset, slot.in * adapters.config().r});
    segments_.push_back({slot.b_offset, slot.out * adapters.config().r});
  }
  const int64_t bytes = std::ssize(std::as_bytes(std::span(segments_)));
  device_segments_ = device.Allocate(bytes);
  device.Upload(segments_.data(), device_segments_.get(), bytes);
  measures_ = device.Allocate(4 * (3 * std::ssize(segments_) + Adapters::kRiders));
}

std::array<Matrix, 3> Optimizer::state() const {
  const Matrix values = adapters_.values();
  return {values, Matrix::Dense(first_moments_.get(), DType::kF32, 1, values.cols),
          Matrix::Dense(second_moments_.get(), DType::kF32, 1, values.cols)};
}

UpdateMeasures Optimizer::Update(int64_t step) {
  const int64_t count = std::ssize(segments_);
  const Segments segments{segments_, static_cast<const Segment*>(device_segments_.get())};
  const int64_t riders = 2 * count + count / 2;
  const Matrix all = Matrix::Dense(measures_.get(), DType::kF32, 1, riders + Adapters::kRiders);
  const Matrix grad_squares = all.Cols(0, count), delta_squares = all.Cols(count, count);
  const auto [values, first_moments, second_moments] = state();

  ops_.SquaredNorms({adapters_.grads(), segments, grad_squares});
  ops_.AdamW({.values = values,
              .grads = adapters_.grads(),
              .first_moments = first_moments,
              .second_moments = second_moments,
              .segments = segments,
              .grad_squares = grad_squares,
              .max_grad_norm = static_cast<float>(options_.max_grad_norm),
              .learning_rate = static_cast<float>(LearningRateAt(options_, step)),
              .weight_decay = static_cast<float>(options_.weight_decay),
              .step = step,
              .delta_squares = delta_squares});
  adapters_.Publish(ops_);
  ops_.ProductNorms({values, segments, adapters_.config().r, all.Cols(2 * count, count / 2)});
  ops_.Copy({.from = adapters_.riders(), .to = all.Cols(riders, Adapters::kRiders)});
  constexpr float kZeros[Adapters::kRiders] = {};
  device_.Upload(kZeros, adapters_.riders().data, sizeof(kZeros));

  std::vector<float> host(all.cols);
  device_.Download(all.data, host.data(), all.bytes());
  const auto first = host.begin();
  return {host[riders],
          host[riders + 2],
          {first, first + count},
          {first + count, first + 2 * count},
          {first + 2 * count, first + riders}};
}

}  // namespace traind::engine
