#ifndef TRAIND_PLAN_TOKEN_FILE_H_
#define TRAIND_PLAN_TOKEN_FILE_H_

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "common/file.h"

namespace traind {

inline constexpr int32_t kUntrained = -100;

// A row as the model sees it. Labels are unshifted: position i is trained to give labels[i + 1].
struct Example {
  std::vector<int32_t> ids;
  std::vector<int32_t> labels;
  // Of a pair: the same prompt with its worse answer. The two above then have the better one.
  std::vector<int32_t> rejected_ids;
  std::vector<int32_t> rejected_labels;
  // False for an answer that KTO is to make less likely.
  bool desirable = true;

  // Of `labels`: those past the first that are not kUntrained.
  int64_t CountTrained() const;
  // The tokens before the first that has a label.
  int64_t PromptLength() const;
  bool is_pair() const { return !rejected_ids.empty(); }
  Example Rejected() const { return {rejected_ids, rejected_labels}; }
};

// Prepared examples on disk. Only their lengths are held in memory.
class TokenFile {
 public:
  static absl::StatusOr<TokenFile> Open(const Path& path);

  int64_t size() const { return std::ssize(rows_); }
  // These two are of a pair's better answer.
  int64_t length(int64_t index) const { return rows_[index].length; }
  int64_t trained(int64_t index) const { return rows_[index].trained; }
  bool desirable(int64_t index) const { return PreferenceOf(index).undesirable == 0; }
  absl::StatusOr<Example> Read(int64_t index) const;
  absl::StatusOr<std::vector<Example>> Read(std::span<const int64_t> indices) const;

 private:
  friend class TokenFileWriter;
  struct Row {
    int64_t offset;
    int32_t length;
    int32_t trained;
  };

  struct Preference {
    int32_t rejected_length = 0;
    int32_t undesirable = 0;

    bool operator==(const Preference&) const = default;
  };

  explicit TokenFile(File file) : file_(std::move(file)) {}
  Preference PreferenceOf(int64_t index) const {
    return preferences_.empty() ? Preference() : preferences_[index];
  }

  File file_;
  std::vector<Row> rows_;
  // One for each row, or none.
  std::vector<Preference> preferences_;
};

class TokenFileWriter {
 public:
  static absl::StatusOr<TokenFileWriter> Create(const Path& path);

  absl::Status Add(const Example& example);
  // Without this call, the file does not open.
  absl::Status Finish();

 private:
  explicit TokenFileWriter(File file) : file_(std::move(file)) {}
  absl::Status Flush();

  File file_;
  // Each row's length and trained tokens.
  std::deque<std::pair<int32_t, int32_t>> rows_;
  // Up to the last row that has one.
  std::deque<TokenFile::Preference> preferences_;
  std::vector<int32_t> pending_;
};

}  // namespace traind

#endif  // TRAIND_PLAN_TOKEN_FILE_H_
