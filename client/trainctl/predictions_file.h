#ifndef TRAIND_CLIENT_TRAINCTL_PREDICTIONS_FILE_H_
#define TRAIND_CLIENT_TRAINCTL_PREDICTIONS_FILE_H_

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "common/file.h"
#include "traind/v1/reports.pb.h"

namespace traind::trainctl {

// The file that an evaluation's predictions go to as they come. Until the evaluation has ended, a
// hidden note beside it names the job, so that the same command can go on with that. The note is
// also the lock against a second command.
class PredictionsFile {
 public:
  struct Unfinished {
    std::string job_id;
    // Tells what was asked for.
    std::string digest;
  };

  // Creates nothing but the note and its folder.
  static absl::StatusOr<std::unique_ptr<PredictionsFile>> Open(const Path& path, bool overwrite);
  ~PredictionsFile();

  const Path& path() const { return path_; }
  int64_t rows() const { return rows_; }
  // Empty if the note names no job.
  const Unfinished& unfinished() const { return unfinished_; }
  // For a new job: bad input if the file exists and may not be replaced.
  absl::Status CheckFree() const;
  absl::Status Remember(Unfinished unfinished);

  // Takes the job's predictions from its first on, and ignores those that come again. The first
  // replaces the file, if that was allowed. Otherwise the file may only grow: what it holds must be
  // the start of them.
  absl::Status Add(const v1::Prediction& prediction);
  // The job has ended, so there is nothing to go on with.
  absl::Status Finish();

 private:
  PredictionsFile(Path path, bool overwrite, File note)
      : path_(std::move(path)), overwrite_(overwrite), note_(std::move(note)) {}
  absl::Status OpenFile();
  absl::Status RefuseChanged() const;

  const Path path_;
  const bool overwrite_;
  File note_;
  Unfinished unfinished_;
  std::optional<File> reader_, writer_;
  int64_t rows_ = 0;
  // The bytes of those rows, and what the file held when it was opened.
  int64_t bytes_ = 0;
  int64_t old_bytes_ = 0;
};

}  // namespace traind::trainctl

#endif  // TRAIND_CLIENT_TRAINCTL_PREDICTIONS_FILE_H_
