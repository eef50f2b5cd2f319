#include "worker/data/gguf/pipeline.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

#include "absl/strings/str_cat.h"
#include "model/gguf/metadata.h"

namespace traind {
namespace {

using Steps = std::vector<nlohmann::json>;

constexpr std::string_view kLlama3Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen2Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen35Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
    R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kTekkenWords =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
// These stand for steps that have their patterns built in.
constexpr std::string_view kDigitsStep = "Digits", kGpt2Step = "ByteLevel";

struct ByteLevelPipeline {
  std::string_view pre;
  std::vector<std::string_view> splits;
  // A word that is a token is taken whole, whatever its merges would give.
  bool ignores_merges = false;
};

const ByteLevelPipeline kByteLevelPipelines[] = {{"gpt-2", {kGpt2Step}},
                                                 {"smollm", {kDigitsStep, kGpt2Step}},
                                                 {"llama-bpe", {kLlama3Words}, true},
                                                 {"smaug-bpe", {kLlama3Words}},
                                                 {"qwen2", {kQwen2Words}},
                                                 {"qwen35", {kQwen35Words}},
                                                 {"tekken", {kTekkenWords}, true}};

// `key` names a sequence's list.
void Flatten(const nlohmann::json& stage, const char* key, Steps& steps) {
  if (stage.contains(key)) {
    for (const nlohmann::json& step : stage.at(key)) Flatten(step, key, steps);
  } else if (!stage.is_null()) {
    steps.push_back(stage);
  }
}

// Whether `step` has these fields, among others.
bool IsLike(const nlohmann::json& step, const char* fields) {
  nlohmann::json changed = step;
  changed.update(nlohmann::json::parse(fields));
  return changed == step;
}

// Empty for a step that splits in any other way.
std::string SplitOf(const nlohmann::json& step) {
  if (IsLike(step, R"({"type": "Digits", "individual_digits": true})")) {
    return std::string(kDigitsStep);
  }
  // Each of the known patterns matches all text, so these two give the same pieces.
  const bool keeps_matches =
      IsLike(step, R"({"type": "Split", "behavior": "Isolated", "invert": false})") ||
      IsLike(step, R"({"type": "Split", "behavior": "Removed", "invert": true})");
  return keeps_matches ? step.at("pattern").value("Regex", "") : "";
}

absl::Status RefuseStep(std::string_view part) {
  return RefuseAsGguf(absl::StrCat("llama.cpp has nothing like the ", part, " of its tokenizer"));
}

absl::StatusOr<GgufPipeline> MatchByteLevel(const Steps& normalizers, const Steps& steps,
                                            bool ignores_merges) {
  // llama.cpp composes no accents for Qwen's own files either, and nearly all text comes composed.
  const auto is_nfc = [](const nlohmann::json& step) { return step.at("type") == "NFC"; };
  if (!std::ranges::all_of(normalizers, is_nfc)) return RefuseStep("normalizer");
  if (steps.back().at("add_prefix_space") == true) return RefuseStep("add_prefix_space");
  std::vector<std::string> splits(steps.size() - 1);
  std::transform(steps.begin(), steps.end() - 1, splits.begin(), SplitOf);
  if (steps.back().at("use_regex") == true) splits.emplace_back(kGpt2Step);
  bool knows_splits = false;
  for (const ByteLevelPipeline& known : kByteLevelPipelines) {
    if (!std::ranges::equal(known.splits, splits)) continue;
    if (known.ignores_merges == ignores_merges) return GgufPipeline{.pre = known.pre};
    knows_splits = true;
  }
  return RefuseStep(knows_splits ? "ignore_merges" : "pre_tokenizer");
}

// Then it makes no difference whether text is split into words first.
bool MergesOnlyWithinWords(const nlohmann::json& model) {
  return std::ranges::none_of(model.at("merges"), [](const nlohmann::json& pair) {
    return pair.at(1).get_ref<const std::string&>().starts_with(kSpaceMark);
  });
}

absl::StatusOr<GgufPipeline> MatchSentencePiece(const Steps& normalizers, const Steps& steps,
                                                const nlohmann::json& model) {
  bool marks_spaces = false;
  for (const nlohmann::json& step : normalizers) {
    if (IsLike(step, R"({"type": "Replace", "pattern": {"String": " "}, "content": "▁"})")) {
      marks_spaces = true;
    } else if (!IsLike(step, R"({"type": "Prepend", "prepend": "▁"})")) {
      return RefuseStep("normalizer");
    }
  }
  for (const nlohmann::json& step : steps) {
    // Gemma splits at spaces when none are left.
    if (marks_spaces && IsLike(step, R"({"type": "Split", "pattern": {"String": " "}})")) continue;
    marks_spaces = IsLike(step, R"({"type": "Metaspace", "replacement": "▁"})") &&
                   (step.at("split") == false || MergesOnlyWithinWords(model));
    if (!marks_spaces) break;
  }
  if (!marks_spaces) return RefuseStep("pre_tokenizer");
  if (model.at("ignore_merges") == true) return RefuseStep("ignore_merges");
  if (model.at("byte_fallback") == false) return RefuseAsGguf("its tokenizer has no byte_fallback");
  return GgufPipeline{.is_sentencepiece = true};
}

}  // namespace

absl::StatusOr<GgufPipeline> MatchGgufPipeline(const nlohmann::json& tokenizer) {
  const nlohmann::json& model = tokenizer.at("model");
  if (model.at("type") != "BPE") return RefuseAsGguf("its tokenizer is not BPE");
  for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    const nlohmann::json& value = model.at(key);
    if (!value.is_null() && value != nlohmann::json("") && value != 0) return RefuseStep(key);
  }
  Steps normalizers, steps;
  Flatten(tokenizer.at("normalizer"), "normalizers", normalizers);
  Flatten(tokenizer.at("pre_tokenizer"), "pretokenizers", steps);
  return !steps.empty() && steps.back().at("type") == kGpt2Step
             ? MatchByteLevel(normalizers, steps, model.at("ignore_merges") == true)
             : MatchSentencePiece(normalizers, steps, model);
}

}  // namespace traind
