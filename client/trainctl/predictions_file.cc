#include "client/trainctl/predictions_file.h"

#include <algorithm>
#include <sstream>

#include "client/paths.h"
#include "common/status_macros.h"
#include "job/scoring/documents.h"

namespace traind::trainctl {
namespace {

// Opening would follow a link, or wait at a pipe.
absl::Status CheckPlain(const Path& path) {
  std::error_code ignored;
  const auto status = std::filesystem::symlink_status(path, ignored);
  if (path.has_filename() && (!exists(status) || is_regular_file(status))) return absl::OkStatus();
  return BadInput(client::ShownPath(path), " is not a plain file; give --out a file's name");
}

}  // namespace

absl::StatusOr<std::unique_ptr<PredictionsFile>> PredictionsFile::Open(const Path& path,
                                                                       bool overwrite) {
  const Path note_path = path.parent_path() / ("." + path.filename().native() + ".unfinished");
  RETURN_IF_ERROR(CheckPlain(path));
  RETURN_IF_ERROR(CheckPlain(note_path));
  const absl::Status made = CreateFolders(path.parent_path());
  absl::StatusOr<File> note = made.ok() ? File::OpenToAppend(note_path) : made;
  if (!note.ok()) return BadInput("--out: ", note.status().message());
  // A file system may have no locks.
  if (!note->TryLock().value_or(true)) {
    return BadInput("another command is writing ", client::ShownPath(path),
                    "; wait for it, or give --out another name");
  }
  ASSIGN_OR_RETURN(const std::string text, ReadFile(note_path));
  std::unique_ptr<PredictionsFile> file(new PredictionsFile(path, overwrite, *std::move(note)));
  std::istringstream lines(text);
  // The last line counts.
  for (Unfinished line; lines >> line.job_id >> line.digest;) file->unfinished_ = line;
  return file;
}

PredictionsFile::~PredictionsFile() {
  std::error_code ignored;
  if (unfinished_.job_id.empty()) std::filesystem::remove(note_.path(), ignored);
}

absl::Status PredictionsFile::CheckFree() const {
  std::error_code ignored;
  if (overwrite_ || !std::filesystem::exists(path_, ignored)) return absl::OkStatus();
  const std::string whose =
      unfinished_.job_id.empty()
          ? ""
          : absl::StrCat(", and is from job ", unfinished_.job_id,
                         ", which had other settings or files, or cannot go on");
  return BadInput(client::ShownPath(path_), " exists", whose,
                  "; choose another name, or pass --overwrite");
}

absl::Status PredictionsFile::Remember(Unfinished unfinished) {
  unfinished_ = std::move(unfinished);
  RETURN_IF_ERROR(note_.Append(absl::StrCat(unfinished_.job_id, " ", unfinished_.digest, "\n")));
  return note_.Sync();
}

absl::Status PredictionsFile::OpenFile() {
  ASSIGN_OR_RETURN(writer_, overwrite_ ? File::Create(path_) : File::OpenToAppend(path_));
  ASSIGN_OR_RETURN(reader_, File::OpenToRead(path_));
  ASSIGN_OR_RETURN(old_bytes_, reader_->Size());
  return absl::OkStatus();
}

absl::Status PredictionsFile::RefuseChanged() const {
  return BadInput(client::ShownPath(path_), " holds something other than the predictions of job ",
                  unfinished_.job_id, "; move it away, or pass --overwrite, and the job goes on");
}

absl::Status PredictionsFile::Add(const v1::Prediction& prediction) {
  if (prediction.row() < rows_) return absl::OkStatus();
  if (prediction.row() > rows_) {
    return absl::DataLossError("some of the stored predictions are damaged; evaluate again");
  }
  if (!writer_) RETURN_IF_ERROR(OpenFile());
  const std::string line = scoring::PredictionLine(prediction);
  std::string held(std::clamp<int64_t>(old_bytes_ - bytes_, 0, std::ssize(line)), '\0');
  RETURN_IF_ERROR(reader_->ReadAt(bytes_, held.data(), std::ssize(held)));
  if (!line.starts_with(held)) return RefuseChanged();
  RETURN_IF_ERROR(writer_->Append(std::string_view(line).substr(held.size())));
  bytes_ += std::ssize(line);
  ++rows_;
  return absl::OkStatus();
}

absl::Status PredictionsFile::Finish() {
  if (old_bytes_ > bytes_) return RefuseChanged();
  if (writer_) RETURN_IF_ERROR(writer_->Sync());
  unfinished_ = {};
  return absl::OkStatus();
}

}  // namespace traind::trainctl
