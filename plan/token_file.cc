#include "plan/token_file.h"

#include <algorithm>
#include <array>
#include <bit>

#include "common/bytes.h"
#include "common/status_macros.h"

namespace traind {
namespace {

// The file holds each row's ids and labels, and then those of any rejected answer, as int32; the
// table of rows; in version 2, the table of preferences; and this footer. All of it is
// little-endian. Checkpoints record its hash, so a file without preferences stays at version 1.
struct Footer {
  int64_t rows = 0;
  int64_t version = 0;
  uint64_t magic = 0;
};

constexpr int64_t kVersion = 2;
constexpr uint64_t kMagic = 0x534e454b'4f544454;  // "TDTOKENS"
constexpr int64_t kFooterBytes = sizeof(Footer);
constexpr int64_t kIdBytes = sizeof(int32_t);
constexpr int64_t kFlushValues = 256 * kKiB;

absl::Status Damaged(const Path& path) {
  return absl::DataLossError(absl::StrCat(path.native(), " is not a whole token file"));
}

// In the file's order.
auto PartsOf(auto& example) {
  return std::array{&example.ids, &example.labels, &example.rejected_ids, &example.rejected_labels};
}

}  // namespace

int64_t Example::PromptLength() const {
  const auto is_trained = [](int32_t label) { return label != kUntrained; };
  return std::ranges::find_if(labels, is_trained) - labels.begin();
}

int64_t Example::CountTrained() const {
  if (labels.empty()) return 0;
  return std::ssize(labels) - 1 - std::count(labels.begin() + 1, labels.end(), kUntrained);
}

absl::StatusOr<TokenFile> TokenFile::Open(const Path& path) {
  ASSIGN_OR_RETURN(File file, File::OpenToRead(path));
  ASSIGN_OR_RETURN(const int64_t size, file.Size());
  Footer footer;
  if (size >= kFooterBytes)
    RETURN_IF_ERROR(file.ReadAt(size - kFooterBytes, &footer, kFooterBytes));
  if (footer.magic != kMagic) return Damaged(path);
  if (footer.version < 1 || footer.version > kVersion) {
    return absl::FailedPreconditionError(absl::StrCat(path.native(), " is a token file of version ",
                                                      footer.version, "; this release reads up to ",
                                                      kVersion));
  }
  constexpr int64_t kRowBytes = sizeof(Row);
  const int64_t preference_bytes = footer.version > 1 ? sizeof(Preference) : 0;
  const int64_t entry_bytes = kRowBytes + preference_bytes;
  if (footer.rows < 0 || footer.rows > (size - kFooterBytes) / entry_bytes) return Damaged(path);
  const int64_t table = size - kFooterBytes - footer.rows * entry_bytes;
  TokenFile opened(std::move(file));
  opened.rows_.resize(footer.rows);
  opened.preferences_.resize(preference_bytes > 0 ? footer.rows : 0);
  RETURN_IF_ERROR(opened.file_.ReadAt(table, opened.rows_.data(), footer.rows * kRowBytes));
  RETURN_IF_ERROR(opened.file_.ReadAt(table + footer.rows * kRowBytes, opened.preferences_.data(),
                                      footer.rows * preference_bytes));
  int64_t end = 0;
  for (int64_t index = 0; const Row& row : opened.rows_) {
    const int64_t rejected = opened.PreferenceOf(index++).rejected_length;
    if (row.offset != end || row.trained < 0 || row.trained > row.length || rejected < 0) {
      return Damaged(path);
    }
    end += 2 * kIdBytes * (row.length + rejected);
  }
  if (end != table) return Damaged(path);
  return opened;
}

absl::StatusOr<Example> TokenFile::Read(int64_t index) const {
  if (index < 0 || index >= size()) {
    return absl::OutOfRangeError(absl::StrCat(file_.path().native(), " has no row ", index));
  }
  const Row& row = rows_[index];
  const int32_t rejected = PreferenceOf(index).rejected_length;
  using Ids = std::vector<int32_t>;
  Example example{Ids(row.length), Ids(row.length), Ids(rejected), Ids(rejected), desirable(index)};
  for (int64_t offset = row.offset; Ids* const part : PartsOf(example)) {
    RETURN_IF_ERROR(file_.ReadAt(offset, part->data(), std::ssize(*part) * kIdBytes));
    offset += std::ssize(*part) * kIdBytes;
  }
  if (example.CountTrained() != row.trained) return Damaged(file_.path());
  return example;
}

absl::StatusOr<std::vector<Example>> TokenFile::Read(std::span<const int64_t> indices) const {
  std::vector<Example> examples;
  for (const int64_t index : indices) {
    ASSIGN_OR_RETURN(examples.emplace_back(), Read(index));
  }
  return examples;
}

absl::StatusOr<TokenFileWriter> TokenFileWriter::Create(const Path& path) {
  ASSIGN_OR_RETURN(File file, File::Create(path));
  return TokenFileWriter(std::move(file));
}

absl::Status TokenFileWriter::Add(const Example& example) {
  if (example.ids.size() != example.labels.size() ||
      example.rejected_ids.size() != example.rejected_labels.size()) {
    return absl::InternalError("an example needs one label for each id");
  }
  const TokenFile::Preference preference{static_cast<int32_t>(example.rejected_ids.size()),
                                         !example.desirable};
  if (preference != TokenFile::Preference()) {
    preferences_.resize(rows_.size());
    preferences_.push_back(preference);
  }
  rows_.emplace_back(example.ids.size(), example.CountTrained());
  for (const auto* part : PartsOf(example)) {
    pending_.insert(pending_.end(), part->begin(), part->end());
  }
  return std::ssize(pending_) >= kFlushValues ? Flush() : absl::OkStatus();
}

absl::Status TokenFileWriter::Flush() {
  RETURN_IF_ERROR(file_.Append(pending_.data(), std::ssize(pending_) * kIdBytes));
  pending_.clear();
  return absl::OkStatus();
}

absl::Status TokenFileWriter::Finish() {
  const bool has_preferences = !preferences_.empty();
  if (has_preferences) preferences_.resize(rows_.size());
  int64_t offset = 0;
  for (size_t index = 0; const auto& [length, trained] : rows_) {
    const auto row = std::bit_cast<std::array<int32_t, 4>>(TokenFile::Row{offset, length, trained});
    pending_.insert(pending_.end(), row.begin(), row.end());
    if (std::ssize(pending_) >= kFlushValues) RETURN_IF_ERROR(Flush());
    offset +=
        2 * kIdBytes * (length + (has_preferences ? preferences_[index++].rejected_length : 0));
  }
  for (const auto [rejected_length, undesirable] : preferences_) {
    pending_.insert(pending_.end(), {rejected_length, undesirable});
    if (std::ssize(pending_) >= kFlushValues) RETURN_IF_ERROR(Flush());
  }
  RETURN_IF_ERROR(Flush());
  const Footer footer{
      .rows = std::ssize(rows_), .version = has_preferences ? 2 : 1, .magic = kMagic};
  RETURN_IF_ERROR(file_.Append(&footer, kFooterBytes));
  return file_.Sync();
}

}  // namespace traind
