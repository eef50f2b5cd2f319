#include "engine/stages/adapter.h"

#include <algorithm>
#include <cmath>

#include "common/random.h"
#include "model/adapters/target_names.h"

namespace traind::engine {
namespace {

uint64_t KeyOf(uint64_t key, ModuleId id) {
  return Mix(Mix(key, id.layer), static_cast<int>(id.module));
}

Matrix Reshape(const Matrix& flat, int64_t offset, int64_t rows, int64_t cols) {
  return Matrix::Dense(flat.Cols(offset, 0).data, flat.dtype, rows, cols);
}

}  // namespace

Magnitudes Magnitudes::Cols(int64_t first, int64_t count) const {
  return {values.Cols(first, count), grads.Cols(first, count), base_squares.Cols(first, count),
          norms.Cols(first, count), gains.Cols(first, count)};
}

Adapter::Adapter(const ModelConfig& model, const StageList& stages, const LoraConfig& lora,
                 DType working_dtype, Device& device)
    : config_(lora), layout_(LayOutAdapters(model, lora)) {
  const auto allocate = [&](DType dtype) {
    buffers_.push_back(device.Allocate((layout_.elements + kTotals) * SizeOf(dtype)));
    return Matrix::Dense(buffers_.back().get(), dtype, 1, layout_.elements);
  };
  values_ = allocate(DType::kF32);
  grads_ = allocate(DType::kF32);
  working_ = working_dtype == DType::kF32 ? values_ : allocate(working_dtype);
  if (lora.use_dora) AddMagnitudes(device);
  for (const std::vector<ModuleId>& modules : stages.sites) sites_.push_back(Join(model, modules));
  if (!lora.tokens.empty()) AddTokenRuns(model, device);
}

void Adapter::AddMagnitudes(Device& device) {
  const int64_t first = layout_.slots.front().magnitude_offset, count = layout_.magnitudes;
  buffers_.push_back(device.Allocate(4 * kFloatsPerMagnitude * count));
  const Matrix derived =
      Matrix::Dense(buffers_.back().get(), DType::kF32, kFloatsPerMagnitude, count);
  magnitudes_ = {values_.Cols(first, count), grads_.Cols(first, count), derived.Rows(0, 1),
                 derived.Rows(1, 1), derived.Rows(2, 1)};
  stale_gains_ = StaleGains::kOfBaseToo;
}

void Adapter::AddTokenRuns(const ModelConfig& model, Device& device) {
  const std::vector<int32_t>& ids = config_.tokens;
  constexpr int64_t kLongest = kLongestTokenRun;
  for (const TokenSlot& slot : layout_.token_slots) {
    for (int64_t first = 0, count = 0; first < slot.rows; first += count) {
      count = 1;
      while (count < std::min(kLongest, slot.rows - first) &&
             ids[first + count] == ids[first] + count) {
        ++count;
      }
      const int64_t offset = slot.offset + first * slot.cols;
      (slot.of_head ? head_runs_ : embedding_runs_)
          .push_back({ids[first], Reshape(working_, offset, count, slot.cols),
                      Reshape(grads_, offset, count, slot.cols)});
    }
  }
  if (model.tied) head_runs_ = embedding_runs_;

  std::vector<float> host((kLongest + 1) * kLongest);
  for (int64_t i = 0; i < kLongest; ++i) host[(i + 1) * kLongest + i] = 1;
  buffers_.push_back(device.Allocate(4 * std::ssize(host)));
  one_hots_ = Matrix::Dense(buffers_.back().get(), DType::kF32, kLongest + 1, kLongest);
  device.Upload(host.data(), one_hots_.data, one_hots_.bytes());
}

AdapterSite Adapter::Join(const ModelConfig& model, std::span<const ModuleId> modules) const {
  AdapterSite joined;
  int64_t first_col = 0;
  for (const ModuleId id : modules) {
    const auto slot = std::ranges::find(layout_.slots, id, &AdapterSlot::id);
    if (slot != layout_.slots.end()) {
      const int64_t r = slot->r;
      if (joined.parts.empty()) {
        joined.a = Reshape(working_, slot->a_offset, 0, slot->in);
        joined.grad_a = Reshape(grads_, slot->a_offset, 0, slot->in);
        joined.takes_dropout = !IsBareParameter(model, id.module);
      }
      joined.parts.push_back(
          {first_col, Reshape(working_, slot->b_offset, slot->out, r),
           Reshape(grads_, slot->b_offset, slot->out, r), joined.a.rows, r / slot->stacked,
           slot->scale, static_cast<uint32_t>(KeyOf(kDropoutStream, id)),
           magnitudes_.Cols(slot->magnitude_offset - layout_.slots.front().magnitude_offset,
                            slot->out)});
      joined.grad_a.rows = joined.a.rows += r;
    }
    first_col += ShapeOf(model, id).out;
  }
  return joined;
}

void Adapter::Publish(const Ops& ops) {
  if (config_.use_dora) stale_gains_ = std::max(stale_gains_, StaleGains::kOfAdapter);
  if (working_.data != values_.data) ops.Copy({.from = values_, .to = working_});
}

std::vector<float> FreshAdapterValues(const AdapterLayout& layout, uint64_t seed) {
  std::vector<float> values(layout.elements);
  for (const AdapterSlot& slot : layout.slots) {
    const uint64_t key = KeyOf(Mix(seed, kAdapterStream), slot.id);
    const float bound = 1 / std::sqrt(static_cast<float>(slot.in));
    for (int64_t i = 0; i < slot.r * slot.in; ++i) {
      values[slot.a_offset + i] = bound * SignedUniform(Mix(key, i));
    }
  }
  return values;
}

}  // namespace traind::engine
