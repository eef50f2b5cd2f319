#include "engine/core/optimizer.h"

#include <algorithm>
#include <numeric>

#include "engine/ops/adafactor.h"

namespace traind::engine {
namespace {

Buffer CopyToDevice(std::span<const std::byte> bytes, Device& device) {
  Buffer buffer = device.Allocate(std::ssize(bytes));
  device.Upload(bytes.data(), buffer.get(), std::ssize(bytes));
  return buffer;
}

int64_t RankOfEach(const AdapterSlot& slot) { return slot.r / slot.stacked; }

}  // namespace

Optimizer::Optimizer(Adapter& adapter, const OptimizerSpec& spec, Device& device, const Ops& ops)
    : adapter_(adapter), adafactor_(spec.adafactor), device_(device), ops_(ops) {
  const int64_t floats = OptimizerFloats(adapter.layout(), adafactor_);
  moment_memory_ = device.Allocate(4 * floats);
  moments_ = Matrix::Dense(moment_memory_.get(), DType::kF32, 1, floats);
  AddSegments(spec);
  device_segments_ = CopyToDevice(std::as_bytes(std::span(segments_)), device);
  const std::vector<AdapterSlot>& slots = adapter.layout().slots;
  by_rank_.resize(slots.size());
  std::iota(by_rank_.begin(), by_rank_.end(), 0);
  std::ranges::stable_sort(by_rank_, {}, [&](size_t slot) { return RankOfEach(slots[slot]); });
  for (const size_t slot : by_rank_) {
    ranked_segments_.insert(ranked_segments_.end(), {segments_[2 * slot], segments_[2 * slot + 1]});
  }
  device_ranked_segments_ = CopyToDevice(std::as_bytes(std::span(ranked_segments_)), device);
  device_shapes_ = CopyToDevice(std::as_bytes(std::span(shapes_)), device);
  measures_ = device.Allocate(4 * (3 * std::ssize(segments_) + Adapter::kTotals));
}

void Optimizer::AddSegments(const OptimizerSpec& spec) {
  int64_t moments = 0;
  const auto add = [&](int64_t offset, int64_t rows, int64_t cols, float rate, int32_t stacked) {
    segments_.push_back({offset, rows * cols, rate, stacked});
    shapes_.insert(shapes_.end(), {static_cast<int32_t>(rows), static_cast<int32_t>(moments)});
    moments += rows + cols;
  };
  for (const AdapterSlot& slot : adapter_.layout().slots) {
    add(slot.a_offset, slot.r, slot.in, 1, slot.stacked);
    add(slot.b_offset, slot.out, slot.r, spec.loraplus_ratio, slot.stacked);
  }
  // Adafactor does not factor a vector's moments, which comes to the same as factoring one row's.
  for (const AdapterSlot& slot : adapter_.layout().slots) {
    if (adapter_.config().use_dora) add(slot.magnitude_offset, 1, slot.out, spec.loraplus_ratio, 1);
  }
  size_t next_rate = 0;
  for (const TokenSlot& slot : adapter_.layout().token_slots) {
    std::vector<float> rates(slot.rows, 1);
    if (!spec.row_rates.empty()) {
      for (float& rate : rates) rate = spec.row_rates.at(next_rate++);
    }
    // Adafactor factors the moments of a whole matrix, whose rows so share one rate.
    if (adafactor_) std::ranges::fill(rates, std::ranges::max(rates));
    for (int64_t first = 0, end = 0; first < slot.rows; first = end) {
      while (end < slot.rows && rates[end] == rates[first]) ++end;
      add(slot.offset + first * slot.cols, end - first, slot.cols, rates[first], 1);
    }
  }
}

void Optimizer::Apply(const OptimizerArgs& args, const Segments& segments,
                      const Matrix& grad_squares, const Matrix& delta_squares) {
  const Matrix values = adapter_.values(), grads = adapter_.grads();
  const auto [step, rate, decay, max_norm, adam] = args;
  if (adafactor_) {
    const Matrix shapes = Matrix::Dense(device_shapes_.get(), DType::kI32, 1, std::ssize(shapes_));
    ops_.Adafactor({values, grads, moments_, segments, shapes_, shapes, grad_squares, max_norm,
                    rate, decay, step, delta_squares});
  } else {
    ops_.AdamW({values, grads, moments_.Cols(0, values.cols),
                moments_.Cols(values.cols, values.cols), segments, grad_squares, max_norm, rate,
                decay, step, delta_squares, adam});
  }
}

// One call takes all the adapters of a rank, since it works on them side by side.
void Optimizer::MeasureProducts(const Matrix& out) const {
  const auto rank_at = [&](int64_t i) { return RankOfEach(adapter_.layout().slots[by_rank_[i]]); };
  const auto* on_device = static_cast<const Segment*>(device_ranked_segments_.get());
  for (int64_t first = 0, end = 0; first < out.cols; first = end) {
    while (end < out.cols && rank_at(end) == rank_at(first)) ++end;
    const auto on_host = std::span(ranked_segments_).subspan(2 * first, 2 * (end - first));
    ops_.ProductNorms({adapter_.values(),
                       {on_host, on_device + 2 * first},
                       rank_at(first),
                       out.Cols(first, end - first)});
  }
}

Measures Optimizer::Update(const OptimizerArgs& args) {
  const int64_t count = std::ssize(segments_), pairs = std::ssize(adapter_.layout().slots);
  const Segments segments{segments_, static_cast<const Segment*>(device_segments_.get())};
  const int64_t totals = 2 * count + pairs;
  const Matrix all = Matrix::Dense(measures_.get(), DType::kF32, 1, totals + Adapter::kTotals);

  ops_.SquaredNorms({adapter_.grads(), segments, all.Cols(0, count)});
  Apply(args, segments, all.Cols(0, count), all.Cols(count, count));
  adapter_.Publish(ops_);
  MeasureProducts(all.Cols(2 * count, pairs));
  ops_.Copy({.from = adapter_.totals(), .to = all.Cols(totals, Adapter::kTotals)});
  constexpr float kZeros[Adapter::kTotals] = {};
  device_.Upload(kZeros, adapter_.totals().data, sizeof(kZeros));

  std::vector<float> host(all.cols);
  device_.Download(all.data, host.data(), all.bytes());
  std::vector<float> products(pairs);
  for (int64_t i = 0; i < pairs; ++i) products[by_rank_[i]] = host[2 * count + i];
  const auto first = host.begin();
  return {host[totals + Adapter::kLosses],    host[totals + Adapter::kHits],
          host[totals + Adapter::kVotes],     {first, first + count},
          {first + count, first + 2 * count}, std::move(products)};
}

}  // namespace traind::engine
