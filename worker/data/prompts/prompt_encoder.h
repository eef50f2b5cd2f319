#ifndef TRAIND_WORKER_DATA_PROMPTS_PROMPT_ENCODER_H_
#define TRAIND_WORKER_DATA_PROMPTS_PROMPT_ENCODER_H_

#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "model/config.h"
#include "worker/data/rows/messages.h"
#include "worker/data/text/text_codec.h"

namespace traind {

// What every prompt gets, unless it has its own.
struct PromptDefaults {
  std::optional<std::string> system;
  // As a Conversation's.
  Json tools;
  Json template_args;
  // A job of ours trained the model. Prompts then end as its rows' did, even where the template's
  // generation prompt, tokenised alone, ends in other white space.
  bool was_trained = false;
};

// Gives the ids from which a model writes a conversation's next answer. Thread-safe.
class PromptEncoder {
 public:
  using Ids = std::vector<int32_t>;

  PromptEncoder(const TextCodec& codec, const ModelConfig& model, PromptDefaults defaults)
      : codec_(codec), model_(model), defaults_(std::move(defaults)) {}

  // Refuses defaults that the model's template would not read.
  absl::Status CheckDefaults() const;

  // For a conversation that was read from `row`. It is checked and framed as in a job, and any
  // answer that it ends on is left off.
  absl::StatusOr<Ids> EncodeRow(Conversation conversation, const Json& row) const;
  // For one that a user and the model wrote, whose texts stand as they are.
  absl::StatusOr<Ids> EncodeTyped(Conversation conversation) const;
  // Refuses ids that the model lacks, and a prompt that leaves no room in its context.
  absl::Status CheckFits(const Ids& prompt) const;

  const TextModel& text_model() const { return codec_.model(); }

 private:
  // Gives the template for the conversation; or null, if the model has none and it needs none.
  absl::StatusOr<const ChatTemplate*> ApplyDefaults(Conversation& conversation) const;
  absl::StatusOr<Ids> EncodeAnswered(const ChatTemplate& chat, Conversation conversation,
                                     const Json& row) const;
  // A null `row` leaves the texts as they are.
  absl::StatusOr<Ids> EncodeUnanswered(const ChatTemplate& chat, const Conversation& conversation,
                                       const Json* row) const;
  absl::StatusOr<Ids> EncodeAsRendered(const ChatTemplate& chat,
                                       const Conversation& conversation) const;
  // `answer` may be empty, or stand in for one.
  absl::StatusOr<Ids> Tokenize(std::string_view prompt, std::string_view answer) const;

  const TextCodec& codec_;
  const ModelConfig& model_;
  const PromptDefaults defaults_;
};

// The error for something that needs a chat template, where the model has none.
absl::Status RefuseWithoutTemplate(std::string_view what);

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_PROMPTS_PROMPT_ENCODER_H_
