#include "worker/data/prompts/answer_text.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "worker/data/templates/reasoning.h"

namespace traind {

std::string_view BeforeStop(std::string_view text, std::span<const std::string> stops,
                            bool is_growing) {
  // A character that is split between tokens decodes as U+FFFD until its last byte comes.
  while (is_growing && absl::ConsumeSuffix(&text, "\uFFFD")) {
  }
  size_t end = text.size();
  for (const std::string& stop : stops) {
    end = std::min(end, text.find(stop));
    if (!is_growing) continue;
    for (size_t at = text.size() - std::min(text.size(), stop.size()); at < end; ++at) {
      if (stop.starts_with(text.substr(at))) end = at;
    }
  }
  return text.substr(0, end);
}

AnswerText::AnswerText(std::optional<Channels> channels, std::string_view prompt_end)
    : channels_(std::move(channels)) {
  const std::string_view marker =
      channels_ ? absl::StripAsciiWhitespace(channels_->opening) : kThink;
  if (absl::StripTrailingAsciiWhitespace(prompt_end).ends_with(marker)) {
    opening_ = prompt_end.substr(prompt_end.rfind(marker));
  }
}

std::string AnswerText::Shown(std::string_view text, bool is_growing) const {
  const std::string whole = absl::StrCat(opening_, text);
  return channels_ ? channels_->WithThinkBlock(whole, is_growing) : whole;
}

std::optional<AnswerText::Parts> AnswerText::Split(std::string_view text) const {
  const std::string whole = absl::StrCat(opening_, text);
  const std::string_view bare = absl::StripLeadingAsciiWhitespace(whole);
  if (!channels_ && !bare.starts_with(kThink)) return std::nullopt;
  const Channels tags{.opening = std::string(kThink), .closing = std::string(kThinkEnd)};
  const Channels::Parts parts = channels_ ? channels_->Split(whole) : tags.Split(bare);
  return Parts{std::string(parts.reasoning), std::string(parts.reply)};
}

}  // namespace traind
