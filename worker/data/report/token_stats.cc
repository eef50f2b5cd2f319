#include "worker/data/report/token_stats.h"

#include <algorithm>

#include "worker/data/fingerprint.h"
#include "worker/data/pairs.h"

namespace traind {
namespace {

constexpr int64_t kMaxBuckets = 10;

uint64_t HashOf(const Example& example) {
  Fingerprint hash;
  for (const std::vector<int32_t>* ids : {&example.ids, &example.rejected_ids}) {
    hash.Add({reinterpret_cast<const char*>(ids->data()), ids->size() * sizeof(int32_t)});
  }
  return hash.Add(example.desirable ? "" : "bad").value();
}

}  // namespace

TokenStats::TokenStats(int64_t vocabulary, RowKind kind) : seen_ids_(vocabulary) {
  if (kind == RowKind::kLabelled) report_.set_undesirable_rows(0);
}

void TokenStats::Add(const Example& example, int64_t truncated_tokens) {
  report_.set_rows(report_.rows() + 1);
  if (!example.desirable) report_.set_undesirable_rows(report_.undesirable_rows() + 1);
  AddSide(example);
  if (example.is_pair()) AddSide(example.Rejected());
  report_.set_longest_row(std::max(report_.longest_row(), LengthOf(example)));
  report_.set_truncated_rows(report_.truncated_rows() + (truncated_tokens > 0));
  report_.set_truncated_tokens(report_.truncated_tokens() + truncated_tokens);
  ++rows_by_length_[LengthOf(example)];
  hashes_.push_back(HashOf(example));
}

void TokenStats::AddSide(const Example& side) {
  report_.set_tokens(report_.tokens() + std::ssize(side.ids));
  report_.set_trained_tokens(report_.trained_tokens() + side.CountTrained());
  for (const int32_t id : side.ids) seen_ids_[id] = true;
}

bool TokenStats::Has(const Example& example) const {
  return std::ranges::binary_search(hashes_, HashOf(example));
}

v1::DataReport TokenStats::Finish() {
  std::ranges::sort(hashes_);
  const auto repeats = std::ranges::unique(hashes_);
  report_.set_duplicate_rows(std::ssize(repeats));
  hashes_.erase(repeats.begin(), repeats.end());
  if (report_.rows() > 0) AddHistogram();
  return report_;
}

// Buckets end on multiples of a power of two, as the values that people give data.max_length do.
void TokenStats::AddHistogram() {
  const int64_t shortest = rows_by_length_.begin()->first;
  const int64_t longest = report_.longest_row();
  int64_t width = 1;
  const auto bucket_of = [&](int64_t length) {
    return (length - 1) / width - (shortest - 1) / width;
  };
  while (bucket_of(longest) >= kMaxBuckets) width *= 2;
  for (int64_t first = shortest, last = 0; first <= longest; first = last + 1) {
    last = std::min(longest, ((first - 1) / width + 1) * width);
    v1::LengthBucket& bucket = *report_.add_lengths();
    bucket.set_min_tokens(first);
    bucket.set_max_tokens(last);
  }
  for (const auto& [length, rows] : rows_by_length_) {
    v1::LengthBucket& bucket = *report_.mutable_lengths(bucket_of(length));
    bucket.set_rows(bucket.rows() + rows);
  }
}

}  // namespace traind
