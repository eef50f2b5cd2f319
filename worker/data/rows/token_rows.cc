#include "worker/data/rows/token_rows.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <span>

#include "absl/strings/numbers.h"
#include "common/status_macros.h"
#include "worker/data/rows/values.h"

namespace traind {
namespace {

using Numbers = std::vector<int32_t>;
using Column = MappedRow::Column;

// In each of these 1 is trained and 0 is not.
constexpr const char* kMasks[] = {
    "completion_mask", "assistant_masks", "assistant_mask", "assistant_tokens_mask",
    "response_mask",   "loss_masks",      "loss_scale",     "loss_weights",
    "token_weights"};
constexpr const char* kLengths[] = {"seq_lens"};
constexpr const char* kOffsets[] = {"cu_seq_lens_q", "cu_seq_lens_k"};
constexpr const char* kSequenceIds[] = {"seq_idx", "document_ids", "doc_ids", "segment_ids"};
constexpr const char* kPromptLengths[] = {"prompt_len"};
// Fewer labels than this may equal the next ids by chance.
constexpr int kLabelsThatShowAShift = 8;

// pandas makes floats of whole numbers.
absl::StatusOr<Numbers> ReadNumbers(const Column& column, std::string_view why_not) {
  ASSIGN_OR_RETURN(const Json list, ReadList(*column.value, column.name));
  Numbers numbers;
  for (const Json& item : list) {
    const double number = item.is_boolean()  ? item.get<bool>()
                          : item.is_number() ? item.get<double>()
                                             : 0.5;
    if (number != std::floor(number) || std::abs(number) > std::numeric_limits<int32_t>::max()) {
      return BadInput(Quote(column.name), " holds ", Describe(item), ", ", why_not);
    }
    numbers.push_back(static_cast<int32_t>(number));
  }
  return numbers;
}

class TokenRow {
 public:
  explicit TokenRow(MappedRow& row) : row_(row) {}

  absl::StatusOr<std::vector<Example>> Read() && {
    ASSIGN_OR_RETURN(const Json* ids, row_.Read("input_ids"));
    ASSIGN_OR_RETURN(ids_, ReadNumbers({row_.NameOf("input_ids"), ids}, "which is no token id"));
    labels_ = ids_;
    end_ = ids_.size();
    starts_.resize(end_ + 1);
    if (row_.IsMapped("labels") && !row_.Has("labels")) return row_.Lacks("labels");
    RETURN_IF_ERROR(Apply(&TokenRow::SetLabels, "labels"));
    RETURN_IF_ERROR(Apply(&TokenRow::Mask, "loss_mask", kMasks));
    RETURN_IF_ERROR(Apply(&TokenRow::MaskPrompt, "prompt_length", kPromptLengths));
    RETURN_IF_ERROR(Apply(&TokenRow::Unpad, "attention_mask"));
    RETURN_IF_ERROR(Apply(&TokenRow::CutAtRestarts, "position_ids"));
    RETURN_IF_ERROR(Apply(&TokenRow::CutByLengths, "seq_lengths", kLengths));
    RETURN_IF_ERROR(Apply(&TokenRow::CutAtOffsets, "cu_seqlens", kOffsets));
    RETURN_IF_ERROR(Apply(&TokenRow::CutAtChanges, "sequence_ids", kSequenceIds));
    std::vector<Example> sequences(1);
    for (size_t i = begin_; i < end_; ++i) {
      if (i > begin_ && starts_[i]) sequences.emplace_back();
      sequences.back().ids.push_back(ids_[i]);
      sequences.back().labels.push_back(labels_[i]);
    }
    return sequences;
  }

 private:
  absl::Status Apply(absl::Status (TokenRow::*step)(const Column&), const std::string& field,
                     std::span<const char* const> aliases = {}) {
    ASSIGN_OR_RETURN(const std::vector<Column> columns, row_.ReadOptional(field, aliases));
    for (const Column& column : columns) RETURN_IF_ERROR((this->*step)(column));
    return absl::OkStatus();
  }

  absl::StatusOr<Numbers> ReadEach(const Column& column,
                                   std::string_view why_not = "which is no whole number") const {
    ASSIGN_OR_RETURN(Numbers numbers, ReadNumbers(column, why_not));
    if (numbers.size() == ids_.size()) return numbers;
    return BadInput("it has ", ids_.size(), " ids and ", numbers.size(), " values in ",
                    Quote(column.name), "; give one for each id, unshifted");
  }

  absl::Status SetLabels(const Column& column) {
    ASSIGN_OR_RETURN(labels_, ReadNumbers(column, "which is no token id"));
    if (labels_.size() != ids_.size()) {
      return BadInput("it has ", ids_.size(), " ids and ", labels_.size(),
                      " labels; give one label for each id, unshifted");
    }
    int shifted = 0;
    for (size_t i = 0; i + 1 < ids_.size(); ++i) {
      if (labels_[i] == kUntrained) continue;
      if (labels_[i] != ids_[i + 1]) return absl::OkStatus();
      shifted += labels_[i] != ids_[i];
    }
    if (shifted < kLabelsThatShowAShift) return absl::OkStatus();
    return BadInput("each label is the next id, so they are already shifted, and training would ",
                    "shift them again; give each id as its own label, as for transformers");
  }

  absl::Status Mask(const Column& column) {
    constexpr char kWhyNot[] = "but must hold 0 or 1, since every trained token weighs the same";
    ASSIGN_OR_RETURN(const Numbers mask, ReadEach(column, kWhyNot));
    for (size_t i = 0; i < mask.size(); ++i) {
      if (mask[i] == 0) labels_[i] = kUntrained;
      if (mask[i] == 0 || mask[i] == 1) continue;
      return BadInput(Quote(column.name), " holds ", mask[i], ", ", kWhyNot);
    }
    return absl::OkStatus();
  }

  absl::Status MaskPrompt(const Column& column) {
    ASSIGN_OR_RETURN(const std::string text, AsText(*column.value, column.name));
    size_t length = 0;
    if (!absl::SimpleAtoi(text, &length) || length > ids_.size()) {
      return BadInput(Quote(column.name), " is ", Describe(*column.value), ", but must be a ",
                      "whole number up to the row's ", ids_.size(), " ids");
    }
    std::fill_n(labels_.begin(), length, kUntrained);
    return absl::OkStatus();
  }

  // Axolotl and LLaMA-Factory number a packed row's sequences in this mask.
  absl::Status Unpad(const Column& column) {
    ASSIGN_OR_RETURN(const Numbers mask, ReadEach(column));
    while (begin_ < end_ && mask[begin_] == 0) ++begin_;
    while (begin_ < end_ && mask[end_ - 1] == 0) --end_;
    if (std::count(mask.begin() + begin_, mask.begin() + end_, 0) > 0) {
      return BadInput("its attention_mask hides tokens within the row; remove them, or move the ",
                      "padding to an end");
    }
    return CutAtChanges(column);
  }

  // Only the distances between positions matter, so a sequence may start at any.
  absl::Status CutAtRestarts(const Column& column) {
    ASSIGN_OR_RETURN(const Numbers positions, ReadEach(column));
    for (size_t i = begin_ + 1; i < end_; ++i) {
      if (positions[i] <= positions[i - 1]) {
        starts_[i] = true;
      } else if (positions[i] - 1 != positions[i - 1]) {
        return BadInput(Quote(column.name), " jumps from ", positions[i - 1], " to ", positions[i],
                        ", but must count up by one within each sequence");
      }
    }
    return absl::OkStatus();
  }

  absl::Status CutByLengths(const Column& column) {
    ASSIGN_OR_RETURN(const Numbers lengths, ReadNumbers(column, "which is no length"));
    std::vector<int64_t> offsets = {0};
    for (const int32_t length : lengths) offsets.push_back(offsets.back() + length);
    return CutAt(offsets, column.name);
  }

  absl::Status CutAtOffsets(const Column& column) {
    ASSIGN_OR_RETURN(const Numbers offsets, ReadNumbers(column, "which is no offset"));
    return CutAt({offsets.begin(), offsets.end()}, column.name);
  }

  // The sequences may cover the padding, or not.
  absl::Status CutAt(const std::vector<int64_t>& offsets, const std::string& name) {
    const auto ends_at = [&](size_t size) { return offsets.back() == static_cast<int64_t>(size); };
    if (offsets.empty() || offsets[0] < 0 || !std::ranges::is_sorted(offsets) ||
        !(ends_at(ids_.size()) || ends_at(end_ - begin_))) {
      return BadInput("the sequences of ", Quote(name), " do not add up to the row's ", ids_.size(),
                      " ids");
    }
    const size_t first = ends_at(ids_.size()) ? 0 : begin_;
    for (const int64_t offset : offsets) starts_[first + offset] = true;
    return absl::OkStatus();
  }

  absl::Status CutAtChanges(const Column& column) {
    ASSIGN_OR_RETURN(const Numbers numbers, ReadEach(column));
    for (size_t i = 1; i < numbers.size(); ++i) {
      if (numbers[i] != numbers[i - 1]) starts_[i] = true;
    }
    return absl::OkStatus();
  }

  MappedRow& row_;
  Numbers ids_;
  Numbers labels_;
  // What is not padding.
  size_t begin_ = 0;
  size_t end_ = 0;
  // For each id, whether a sequence starts there.
  std::vector<bool> starts_;
};

}  // namespace

absl::StatusOr<std::vector<Example>> ReadTokenRow(MappedRow& row) { return TokenRow(row).Read(); }

absl::StatusOr<Example> ReadPromptedIds(MappedRow& row) {
  Example example;
  for (const std::string field : {"prompt_ids", "completion_ids"}) {
    ASSIGN_OR_RETURN(const Json* value, row.Read(field));
    ASSIGN_OR_RETURN(const Numbers ids,
                     ReadNumbers({row.NameOf(field), value}, "which is no token id"));
    if (ids.empty()) {
      return BadInput(Quote(row.NameOf(field)), " has no ids, and a prompt and an answer each ",
                      "need one; mend or remove the row");
    }
    example.ids.insert(example.ids.end(), ids.begin(), ids.end());
    if (field == "prompt_ids") {
      example.labels.assign(ids.size(), kUntrained);
    } else {
      example.labels.insert(example.labels.end(), ids.begin(), ids.end());
    }
  }
  return example;
}

}  // namespace traind
