#include "engine/stages/batch.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "common/random.h"

namespace traind::engine {
namespace {

// A GEMM's tile is this tall, so padding to it costs little.
constexpr int64_t kTokenGranule = 128;
constexpr int64_t kSpanGranule = 8;

// Each token's row of the RoPE tables.
std::vector<int32_t> TableRows(const Batch& batch, const Workspace& space) {
  std::vector<int32_t> rows = batch.positions;
  for (size_t span = 0; span < batch.row_lengths.size(); ++span) {
    const int32_t first = space.FirstPosition(batch.row_lengths[span]);
    for (int32_t token = batch.offsets[span]; token < batch.offsets[span + 1]; ++token) {
      rows[token] += first;
    }
  }
  return rows;
}

template <typename Values>
auto Select(const Values& values, std::span<const int32_t> places) {
  std::vector<typename Values::value_type> selected;
  for (const int32_t place : places) selected.push_back(values[place]);
  return selected;
}

}  // namespace

void Batch::UseAdapter(int32_t adapter) {
  if (adapters.back().first_token == tokens()) adapters.pop_back();
  if (adapters.empty() || adapters.back().adapter != adapter) {
    adapters.push_back({adapter, static_cast<int32_t>(tokens())});
  }
}

void Batch::Add(const Example& example, int64_t index, uint64_t key, int32_t shared) {
  const int32_t length = FedTokens(example);
  if (length == 0) return;
  last_path.resize(shared);
  for (int32_t position = shared; position < length; ++position) {
    last_path.push_back(static_cast<int32_t>(tokens()));
    ids.push_back(example.ids[position]);
    positions.push_back(position);
    dropout_keys.push_back(static_cast<int32_t>(Mix(key, position)));
    labels.push_back(kUntrained);
  }
  if (shared < length) {
    offsets.push_back(static_cast<int32_t>(tokens()));
    parents.push_back(shared > 0 ? last_path[shared - 1] : -1);
    row_lengths.push_back(static_cast<int32_t>(example.ids.size()));
  }
  for (int32_t position = 0; position < length; ++position) {
    if (example.labels[position + 1] == kUntrained) continue;
    labels[last_path[position]] = example.labels[position + 1];
    scored.push_back(last_path[position]);
  }
  rows.push_back({index, std::ssize(scored)});
}

bool Batch::branches() const {
  return std::ranges::any_of(parents, [](int32_t parent) { return parent >= 0; });
}

int64_t Batch::longest_span() const {
  int32_t most = 0;
  for (size_t i = 1; i < offsets.size(); ++i) most = std::max(most, offsets[i] - offsets[i - 1]);
  return most;
}

std::vector<int32_t> Batch::TargetTokens() const {
  std::vector<int32_t> found;
  for (int32_t token = 0; token < tokens(); ++token) {
    if (labels[token] != kUntrained) found.push_back(token);
  }
  return found;
}

Batch Batch::Padded(int64_t most_tokens) const {
  Batch padded = *this;
  const int64_t count = std::min(most_tokens, RoundUp(tokens(), kTokenGranule));
  for (auto* values : {&padded.ids, &padded.positions, &padded.dropout_keys}) values->resize(count);
  padded.labels.resize(count, kUntrained);
  // The added tokens are a span of their own, and empty spans follow it.
  const int64_t spans = std::min(count, RoundUp(std::ssize(offsets), kSpanGranule));
  padded.offsets.resize(spans + 1, static_cast<int32_t>(count));
  padded.length_bound =
      std::min<int64_t>(count, std::bit_ceil<uint64_t>(std::max(longest_span(), kTokenGranule)));

  // The first tokens that have no label get one.
  const int64_t targets = std::ssize(TargetTokens());
  int64_t missing = std::min(count, RoundUp(targets, kTokenGranule)) - targets;
  for (int32_t& label : padded.labels) {
    if (label == kUntrained && missing-- > 0) label = 0;
  }
  return padded;
}

DeviceBatch::DeviceBatch(const Batch& host, std::span<const float> scored_weights,
                         const Workspace& space, Device& device)
    : host(host), host_target_tokens(host.TargetTokens()) {
  const Matrix table = space.indices();
  std::vector<int32_t> staged(table.rows * table.cols);
  int64_t row = 0;
  const auto place = [&](const auto& values) {
    std::memcpy(&staged[row * table.cols], values.data(), 4 * values.size());
    return table.Rows(row++, 1).Cols(0, std::ssize(values));
  };
  const std::vector<int32_t>& tokens = host_target_tokens;
  for (const int32_t token : host.scored) {
    places_.push_back(
        static_cast<int32_t>(std::ranges::lower_bound(tokens, token) - tokens.begin()));
  }
  ids = place(host.ids);
  positions = place(TableRows(host, space));
  dropout_keys = place(host.dropout_keys);
  offsets = place(host.offsets);
  target_tokens = place(tokens);
  targets = place(Select(host.labels, tokens));
  target_dropout_keys = place(Select(host.dropout_keys, tokens));
  weights = Matrix::Dense(place(SumByTarget(scored_weights)).data, DType::kF32, 1, targets.cols);
  const std::vector<float> ones(places_.size(), 1);
  counts = Matrix::Dense(place(SumByTarget(ones)).data, DType::kF32, targets.cols, 1);
  device.Upload(staged.data(), table.data, table.bytes());
  if (space.chunk_table().rows == 0) return;
  forest.emplace(host.offsets,
                 host.branches() ? std::span(host.parents) : std::span<const int32_t>());
  forest->SetDeviceTable(space.chunk_table().data);
  device.Upload(forest->table().data(), forest->device_table().data,
                forest->device_table().bytes());
}

std::vector<float> DeviceBatch::SumByTarget(std::span<const float> of_scored) const {
  std::vector<float> sums(targets.cols);
  for (size_t i = 0; i < of_scored.size(); ++i) sums[places_.at(i)] += of_scored[i];
  return sums;
}

void DeviceBatch::SetWeights(std::span<const float> scored_weights, Device& device) const {
  device.Upload(SumByTarget(scored_weights).data(), weights.data, weights.bytes());
}

std::vector<float> DeviceBatch::OfScored(std::span<const float> of_targets) const {
  return Select(of_targets, places_);
}

}  // namespace traind::engine
