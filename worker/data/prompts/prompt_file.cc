#include "worker/data/prompts/prompt_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "common/host_resources.h"
#include "common/random_hex.h"
#include "common/status_macros.h"
#include "worker/data/batch_thread_pool.h"
#include "worker/data/report/bad_rows.h"
#include "worker/data/report/field_tally.h"
#include "worker/data/report/setting_fault.h"
#include "worker/data/row_file.h"
#include "worker/data/rows/values.h"

namespace traind {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxThreads = 16;

Path FreeTemporaryName() {
  const char* folder = std::getenv("TMPDIR");
  return Path(folder && *folder ? folder : "/tmp") / ("traind-" + RandomHex(32));
}

absl::Status AdviseOnRoom(const absl::Status& status) {
  return At("the prompts need a temporary file, in the folder that TMPDIR names", status);
}

Path PathOf(int descriptor) { return absl::StrCat("/proc/self/fd/", descriptor); }
Path PathOf(const File& open) { return PathOf(open.descriptor()); }

// It has no name, so nothing is left of it however the process ends.
absl::StatusOr<File> CreateScratchFile() {
  const Path name = FreeTemporaryName();
  const int descriptor = ::open(name.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (descriptor < 0) return AdviseOnRoom(absl::ErrnoToStatus(errno, name.parent_path().native()));
  ::unlink(name.c_str());
  absl::StatusOr<File> file = File::Create(PathOf(descriptor));
  ::close(descriptor);
  return file;
}

// The readers go over a file more than once.
absl::StatusOr<File> CopyStream(int descriptor, const std::string& name) {
  ASSIGN_OR_RETURN(File copy, CreateScratchFile());
  std::string buffer(64 * kKiB, '\0');
  while (const ssize_t count =
             TEMP_FAILURE_RETRY(::read(descriptor, buffer.data(), buffer.size()))) {
    if (count < 0) return absl::ErrnoToStatus(errno, "cannot read " + name);
    RETURN_IF_ERROR(AdviseOnRoom(copy.Append(buffer.data(), count)));
  }
  return copy;
}

class PromptFileReader {
 public:
  PromptFileReader(std::string name, const PromptRows& rows, const PromptEncoder& encoder,
                   const PromptFileListener& listener)
      : name_(std::move(name)), rows_(rows), encoder_(encoder), listener_(listener) {}

  absl::StatusOr<TokenFile> Read(const File& file, bool is_stream) {
    const bool has_kind = !is_stream || Path(name_).has_extension();
    absl::StatusOr<RowFile> opened = has_kind ? Open(file, name_) : OpenByContent(file);
    RETURN_IF_ERROR(At(name_, opened.status()));
    ASSIGN_OR_RETURN(const int64_t size, file.Size());
    ASSIGN_OR_RETURN(const File scratch, CreateScratchFile());
    ASSIGN_OR_RETURN(TokenFileWriter writer, TokenFileWriter::Create(PathOf(scratch)));
    BatchThreadPool pool(std::min(2 * UsableCores(), kMaxThreads));
    Place place{.file = name_, .unit = opened->has_lines() ? "line" : "row"};
    while (!opened->ended()) {
      const absl::StatusOr<std::vector<RawRow>> batch = opened->Next();
      if (!batch.ok()) return bad_rows_.Refuse(At(name_, batch.status()).message());
      std::vector<absl::StatusOr<PromptRows::Prompt>> prompts(batch->size());
      pool.Run(batch->size(), [&](size_t i) { prompts[i] = Encode((*batch)[i]); }, [] {});
      RETURN_IF_ERROR(encoder_.text_model().template_status());
      for (size_t i = 0; i < prompts.size(); ++i) {
        place.number = (*batch)[i].number;
        RETURN_IF_ERROR(Store(place, prompts[i], writer));
      }
      listener_.on_progress(opened->bytes_read(), size);
    }
    RETURN_IF_ERROR(CheckWhole());
    RETURN_IF_ERROR(AdviseOnRoom(writer.Finish()));
    return TokenFile::Open(PathOf(scratch));
  }

 private:
  absl::StatusOr<RowFile> Open(const File& file, const std::string& name) const {
    const auto recognizes = [&](const auto& columns) { return rows_.Recognizes(columns); };
    return RowFile::Open(PathOf(file), {name, FreeTemporaryName(), TextRows::kLines, recognizes});
  }

  // JSON and Parquet show what they are. Other text is a table if its header names a prompt.
  absl::StatusOr<RowFile> OpenByContent(const File& file) const {
    bool has_header = false;
    const auto recognizes = [&](const auto& columns) {
      const bool known = rows_.Recognizes(columns);
      has_header |= known;
      return known;
    };
    absl::StatusOr<RowFile> table = RowFile::Open(
        PathOf(file), {"rows.csv", FreeTemporaryName(), TextRows::kLines, recognizes});
    if (has_header) return table;
    absl::StatusOr<RowFile> lines = Open(file, "rows.txt");
    if (lines.ok() && !lines->format().starts_with("JSON") && lines->has_lines()) {
      listener_.on_note(
          name_ + " is no JSON, and no table with a prompt's column, so each line is a prompt");
    }
    return lines;
  }

  absl::StatusOr<PromptRows::Prompt> Encode(const RawRow& row) const {
    RETURN_IF_ERROR(row.json.status());
    ASSIGN_OR_RETURN(const Json json, ParseRow(*row.json));
    return rows_.Encode(json, encoder_);
  }

  absl::Status Store(const Place& place, const absl::StatusOr<PromptRows::Prompt>& prompt,
                     TokenFileWriter& writer) {
    if (prompt.ok()) {
      ++sound_rows_;
      listener_.on_prompt(place.number);
      fields_.Add(place, prompt->use);
      return AdviseOnRoom(writer.Add({prompt->ids, prompt->ids}));
    }
    if (!absl::IsInvalidArgument(prompt.status())) return prompt.status();
    bad_rows_.Add(place, prompt.status().message());
    if (IsSettingFault(prompt.status())) return bad_rows_.Refuse("");
    if (bad_rows_.count() < BadRows::kListed) return absl::OkStatus();
    return RefuseBadRows(absl::StrCat("those are the first ", BadRows::kListed, " bad rows"));
  }

  absl::Status RefuseBadRows(std::string_view count) const {
    if (bad_rows_.count() == 1) return bad_rows_.Refuse("");
    return sound_rows_ == 0 && bad_rows_.AllName("data.fields")
               ? bad_rows_.RefuseFirst("the rows after it cannot be read either")
               : bad_rows_.Refuse(count);
  }

  absl::Status CheckWhole() const {
    if (bad_rows_.count() > 0)
      return RefuseBadRows(absl::StrCat(bad_rows_.count(), " rows are bad"));
    if (sound_rows_ == 0) return BadInput(name_, " has no rows");
    v1::DataReport unused;
    return fields_.ListUnread(encoder_.text_model().TemplateSources(), unused);
  }

  const std::string name_;
  const PromptRows& rows_;
  const PromptEncoder& encoder_;
  const PromptFileListener& listener_;
  BadRows bad_rows_;
  FieldTally fields_;
  int64_t sound_rows_ = 0;
};

}  // namespace

absl::StatusOr<TokenFile> ReadPromptFile(const Path& path, const PromptRows& rows,
                                         const PromptEncoder& encoder,
                                         const PromptFileListener& listener) {
  const bool is_input = path == kStandardInput;
  const std::string name = is_input ? "standard input" : path.native();
  PromptFileReader reader(name, rows, encoder, listener);
  std::optional<File> file;
  if (!is_input) {
    std::error_code error;
    if (fs::is_directory(path, error)) return BadInput(name, " is a folder; give one file of rows");
    absl::StatusOr<File> opened = File::OpenToRead(path);
    if (!opened.ok()) return BadInput(opened.status().message());
    if (fs::is_regular_file(path, error)) return reader.Read(*opened, /*is_stream=*/false);
    file = *std::move(opened);
  }
  ASSIGN_OR_RETURN(const File copy, CopyStream(file ? file->descriptor() : STDIN_FILENO, name));
  return reader.Read(copy, /*is_stream=*/true);
}

}  // namespace traind
