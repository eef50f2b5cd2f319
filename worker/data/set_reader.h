#ifndef TRAIND_WORKER_DATA_SET_READER_H_
#define TRAIND_WORKER_DATA_SET_READER_H_

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/data/batch_thread_pool.h"
#include "worker/data/prepare.h"
#include "worker/data/row_encoder.h"
#include "worker/data/row_file.h"
#include "worker/data/source_row.h"

namespace traind {

class Tally;

inline constexpr char kTrainKey[] = "data.train";

// Reads sets of files into rows of tokens, in order, on all cores.
class SetReader {
 public:
  // Given each row that is kept, and how many tokens truncation took from it.
  using Sink = std::function<absl::Status(const EncodedRow& row, int64_t truncated_tokens)>;
  // Given the bytes read so far, over all sets. An error stops the work.
  using Progress = std::function<absl::Status(int64_t bytes)>;

  // `spare_path` is a free name for a temporary file.
  SetReader(RowParser parser, const ModelConfig& model, const DataOptions& options, Path spare_path,
            Progress progress);

  // Messages call a set of several files `key`. The training set must have a use for each
  // setting that names a column. The report lacks what TokenStats counts.
  absl::StatusOr<v1::DataReport> Read(std::span<const DataFile> files, const std::string& key,
                                      const Sink& sink);
  // Reads a set again, for the rows whose EncodedRow::source is in `sources`. That is sorted, and
  // has a row once for each of its pieces.
  absl::Status Revisit(std::span<const DataFile> files, std::span<const int64_t> sources,
                       const SourceRowFn& visit) const;
  // Of all the sets so far.
  const std::vector<std::string>& warnings() const { return warnings_; }
  // Null where no row was text.
  const TextModel* text_model() const { return encoder_.text_model(); }

 private:
  struct Batch;

  absl::StatusOr<RowFile> Open(const DataFile& file) const;
  absl::StatusOr<v1::DataFile> ReadFile(const DataFile& file, Tally& tally, const Sink& sink);
  absl::Status Store(Batch& batch, Tally& tally, const Sink& sink);

  const RowParser parser_;
  const ModelConfig& model_;
  const DataOptions& options_;
  const Path spare_path_;
  const Progress progress_;
  RowEncoder encoder_;
  BatchThreadPool pool_;
  int64_t earlier_bytes_ = 0;
  // Of the set that is being read.
  int64_t stored_rows_ = 0;
  std::vector<std::string> warnings_;
};

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_SET_READER_H_
