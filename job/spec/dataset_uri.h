#ifndef TRAIND_JOB_SPEC_DATASET_URI_H_
#define TRAIND_JOB_SPEC_DATASET_URI_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "job/spec/s3_uri.h"

namespace traind {

inline constexpr char kDatasetScheme[] = "hf://datasets/";

// Some of a split's rows, as `datasets` reads `[100:200]`, `[-50:]` or `[:10%]`.
struct RowSlice {
  std::optional<int64_t> from;
  std::optional<int64_t> to;
  bool in_percent = false;

  // How many rows must be counted to place it: all, unless both ends count from the start.
  int64_t RowsToCount() const;
  // The first of its rows and the one past its last, from 0.
  std::pair<int64_t, int64_t> Within(int64_t rows) const;

  bool operator==(const RowSlice&) const = default;
};

// Rows of a dataset on the hub, in one of two forms:
//   hf://datasets/OWNER/NAME[@REVISION]/PATTERN
//   hf://datasets/OWNER/NAME[@REVISION][[:CONFIG]:SPLIT[SLICE]]
// A part that is left out is empty.
struct DatasetUri {
  std::string id;
  std::string revision;
  std::string pattern;
  std::string config;
  std::string split;
  std::optional<RowSlice> slice;

  // An error's message reads on from the key.
  static absl::StatusOr<DatasetUri> Parse(std::string_view text);
  std::string text() const;

  bool operator==(const DatasetUri&) const = default;
};

inline bool IsHubUri(std::string_view text) { return text.starts_with("hf://"); }
// Whether a worker fetches this entry of `data.train` or `data.eval`. The client uploads the
// others.
inline bool IsRemoteData(std::string_view text) { return IsS3Uri(text) || IsHubUri(text); }

// Whether `text` may be a dataset's URI without its scheme, and is unlike the name of a data file.
// client/python/src/traind/_local_job.py has the same rule.
bool LooksLikeDatasetId(std::string_view text);

}  // namespace traind

#endif  // TRAIND_JOB_SPEC_DATASET_URI_H_
