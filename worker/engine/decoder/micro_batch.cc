#include "worker/engine/decoder/micro_batch.h"

#include <algorithm>
#include <stdexcept>

#include "common/random.h"

namespace traind::engine {
namespace {

// Each token's row of the RoPE tables.
std::vector<int32_t> TableRows(const MicroBatch& batch, const Workspace& space) {
  std::vector<int32_t> rows = batch.positions;
  for (size_t row = 0; row < batch.row_lengths.size(); ++row) {
    const int32_t first = space.FirstPosition(batch.row_lengths[row]);
    for (int32_t token = batch.offsets[row]; token < batch.offsets[row + 1]; ++token) {
      rows[token] += first;
    }
  }
  return rows;
}

}  // namespace

void MicroBatch::Add(const Example& example, uint64_t key) {
  auto length = static_cast<int32_t>(example.ids.size()) - 1;
  while (length > 0 && example.labels[length] == kUntrained) --length;
  if (length <= 0) return;
  for (int32_t position = 0; position < length; ++position) {
    const auto dropout_key = static_cast<int32_t>(Mix(key, position));
    if (example.labels[position + 1] != kUntrained) {
      trained_tokens.push_back(static_cast<int32_t>(tokens()));
      targets.push_back(example.labels[position + 1]);
      trained_dropout_keys.push_back(dropout_key);
    }
    ids.push_back(example.ids[position]);
    positions.push_back(position);
    dropout_keys.push_back(dropout_key);
  }
  offsets.push_back(static_cast<int32_t>(tokens()));
  row_lengths.push_back(static_cast<int32_t>(example.ids.size()));
}

DeviceBatch::DeviceBatch(const MicroBatch& host, const Workspace& space, Device& device)
    : host(host) {
  const Matrix table = space(space.indices, kIndexRows);
  if (host.tokens() >= table.cols) throw std::length_error("a micro-batch is larger than its plan");
  std::vector<int32_t> staged(table.rows * table.cols);
  int64_t row = 0;
  const auto place = [&](const std::vector<int32_t>& values) {
    std::ranges::copy(values, staged.begin() + row * table.cols);
    return table.Rows(row++, 1).Cols(0, std::ssize(values));
  };
  ids = place(host.ids);
  positions = place(TableRows(host, space));
  dropout_keys = place(host.dropout_keys);
  offsets = place(host.offsets);
  trained_tokens = place(host.trained_tokens);
  targets = place(host.targets);
  trained_dropout_keys = place(host.trained_dropout_keys);
  device.Upload(staged.data(), table.data, table.bytes());
}

}  // namespace traind::engine
