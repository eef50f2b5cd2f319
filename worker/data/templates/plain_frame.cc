#include "worker/data/templates/plain_frame.h"

#include <algorithm>
#include <tuple>

#include "absl/strings/ascii.h"
#include "common/status_macros.h"
#include "model/utf8.h"
#include "worker/data/templates/framed_rows.h"
#include "worker/data/text/stop_tokens.h"

namespace traind {

absl::StatusOr<PlainFrame> PlainFrame::Of(const TextModel& model, const TextFolders& folders) {
  PlainFrame frame;
  ASSIGN_OR_RETURN(const std::vector<Token> probe, model.Encode("a", Framing::kByTokenizer));
  if (probe.size() > 1 && probe.front().end == 0) {
    ASSIGN_OR_RETURN(frame.bos_, model.tokenizer.Decode({&probe.front().id, 1}));
  }
  frame.adds_end_ = probe.size() > 1 && probe.back().end == 0;
  // The export reports a broken file.
  for (const int32_t id : ReadStopTokens(folders).value_or(std::vector<int32_t>())) {
    if (model.tokenizer.IsAdded(id)) frame.ends_.insert(id);
  }
  for (const int32_t id : model.StopTokens()) frame.ends_.insert(id);
  if (!model.chat_template) return frame;
  for (const std::string& end : model.chat_template->frame().ends) {
    if (const auto id = model.tokenizer.FindAdded(end)) frame.ends_.insert(*id);
  }
  return frame;
}

// By its tokens, since a tokenizer may spell the marker out.
absl::StatusOr<bool> PlainFrame::HasEnd(const TextModel& model, std::string_view text) const {
  constexpr size_t kTail = 96;
  text = absl::StripTrailingAsciiWhitespace(text);
  size_t start = text.size() - std::min(text.size(), kTail);
  while (start > 0 && IsInsideCharacter(text[start])) --start;
  ASSIGN_OR_RETURN(const auto tokens, model.Encode(text.substr(start), Framing::kBare));
  return !tokens.empty() && ends_.contains(tokens.back().id);
}

absl::StatusOr<bool> PlainFrame::Complete(const TextModel& model, std::string_view text,
                                          Example& example) const {
  auto [ids, labels] = std::tie(example.ids, example.labels);
  const Frame* frame = model.chat_template ? &model.chat_template->frame() : nullptr;
  const bool is_chat = frame && StartsWithFrame(text, *frame);
  // TextModel::Encode has dealt with a BOS at the very start.
  if (!bos_.empty() && !text.starts_with(bos_) &&
      (absl::StripLeadingAsciiWhitespace(text).starts_with(bos_) ||
       (is_chat && !frame->prints_bos))) {
    ids.erase(ids.begin());
    labels.erase(labels.begin());
  }
  std::optional<int32_t> end = model.end_of_text;
  if (adds_end_) {
    end = end.value_or(ids.back());
    ids.pop_back();
    labels.pop_back();
  }
  ASSIGN_OR_RETURN(const bool has_end, HasEnd(model, text));
  // An end after the generation prompt would teach an empty answer.
  if (has_end || (is_chat && OpensAnAnswer(text, *frame))) return true;
  if (is_chat && frame->end_of_turn) end = frame->end_of_turn->id;
  if (!end) return false;
  ids.push_back(*end);
  labels.push_back(*end);
  return true;
}

}  // namespace traind
