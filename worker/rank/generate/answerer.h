#ifndef TRAIND_WORKER_RANK_GENERATE_ANSWERER_H_
#define TRAIND_WORKER_RANK_GENERATE_ANSWERER_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/entry_points.h"
#include "worker/data/prompts/answer_text.h"
#include "worker/data/prompts/prompt_rows.h"
#include "worker/rank/generate/options.h"
#include "worker/rank/local_model.h"

namespace traind::rank {

// A command's model, with its ways of framing prompts and of sampling.
class Answerer {
 public:
  using Ids = std::vector<int32_t>;
  // Hears of an answer each time that it grows or ends. Each prompt has `samples` of them in turn.
  using OnToken = std::function<absl::Status(int64_t answer, const engine::Completion&)>;

  // Checks all that it can without loading the weights. Templates see `now` as the time.
  static absl::StatusOr<std::unique_ptr<Answerer>> Open(const AnswerOptions& options, int64_t now);
  absl::Status Load();

  const PromptRows& rows() const { return rows_; }
  const PromptEncoder& encoder() const { return encoder_; }
  int64_t context() const { return model_.config.max_positions; }

  // For a command whose prompts are typed, and have no columns.
  void WarnOfUnusedFormat() const;

  // Nothing where decoding is greedy.
  std::optional<int64_t> seed() const;
  // Stands for the weights, and for all but the seed that shapes the line of a given prompt.
  absl::StatusOr<std::string> HashSettings() const;

  // An answer's draws follow from the seed, its prompt, how often that was asked before, and its
  // number among the samples. So other prompts change nothing, and one that is repeated draws anew.
  absl::Status Answer(std::span<const Ids> prompts, const OnToken& on_token);
  // Counts a prompt that an earlier run answered.
  void Skip(const Ids& prompt) { NextKey(prompt); }

  // Up to any stop string. Of an answer that has not ended, only what is certain to stay.
  absl::StatusOr<std::string> TextOf(const engine::Completion& answer) const;
  absl::StatusOr<AnswerText> ReadingOf(const Ids& prompt) const;
  // The text as it is printed.
  absl::StatusOr<std::string> Show(const Ids& prompt, const engine::Completion& answer) const;
  // "stop", "stop_string", "length", "context", or "interrupted" for one that has not ended.
  std::string_view FinishReasonOf(const engine::Completion& answer) const;
  // What --json prints for a prompt.
  absl::StatusOr<Json> LineOf(const Ids& prompt, std::span<const engine::Completion> samples) const;
  // Tells a person at a terminal why an answer breaks off.
  void ExplainCut(const engine::Completion& answer) const;

 private:
  Answerer(const AnswerOptions& options, LocalModel model, engine::GeneratorOptions loading,
           TextCodec codec, PromptRows rows, PromptDefaults defaults);

  uint64_t NextKey(const Ids& prompt);
  absl::StatusOr<Json> Describe(const AnswerText& reading, const engine::Completion& answer) const;

  const SamplingFlags flags_;
  const LocalModel model_;
  const engine::GeneratorOptions loading_;
  const TextCodec codec_;
  const PromptRows rows_;
  const PromptEncoder encoder_;
  const int64_t seed_;
  // By each prompt's hash.
  std::unordered_map<uint64_t, int64_t> times_asked_;
  std::unique_ptr<engine::Generator> generator_;
};

// On one line, in ASCII.
std::string JsonLine(const Json& line);

}  // namespace traind::rank

#endif  // TRAIND_WORKER_RANK_GENERATE_ANSWERER_H_
