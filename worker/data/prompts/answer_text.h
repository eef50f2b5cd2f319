#ifndef TRAIND_WORKER_DATA_PROMPTS_ANSWER_TEXT_H_
#define TRAIND_WORKER_DATA_PROMPTS_ANSWER_TEXT_H_

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "worker/data/templates/channels.h"

namespace traind {

// What precedes the first of `stops`. Where the text `is_growing`, an end that may yet become one
// of them, or a character, is held back.
std::string_view BeforeStop(std::string_view text, std::span<const std::string> stops,
                            bool is_growing);

// How the answer to one prompt is read.
class AnswerText {
 public:
  struct Parts {
    std::string reasoning;
    std::string reply;
  };

  // The end of the prompt may open the model's reasoning, as Qwen3.5's does.
  AnswerText(std::optional<Channels> channels, std::string_view prompt_end);

  // With any reasoning in a whole think block. No part of it is taken back as the answer grows.
  std::string Shown(std::string_view text, bool is_growing) const;
  // Nothing where the model has no channels, and the answer no think block.
  std::optional<Parts> Split(std::string_view text) const;

 private:
  std::optional<Channels> channels_;
  // The marker that the prompt left open, or nothing.
  std::string opening_;
};

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_PROMPTS_ANSWER_TEXT_H_
