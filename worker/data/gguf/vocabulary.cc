#include "worker/data/gguf/vocabulary.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "common/status_macros.h"
#include "model/json.h"
#include "worker/data/gguf/pipeline.h"

namespace traind {
namespace {

// llama.h's llama_token_type. A control token is not printed, and a user's is printed as it is.
enum TokenType : int32_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

// llama.cpp looks for these in an answer's text, to find its reasoning and its calls.
constexpr std::string_view kGemma4Markers[] = {
    "<|channel>",       "<channel|>",       "<|tool_call>", "<tool_call|>",
    "<|tool_response>", "<tool_response|>", "<|\"|>"};

// ggml's strings end at a null byte.
bool IsStorable(std::string_view text) { return !text.empty() && !absl::StrContains(text, '\0'); }

// Every row of the embedding has a token.
struct TokenTable {
  explicit TokenTable(int64_t size) : types(size, kUnused) {
    for (int64_t id = 0; id < size; ++id) texts.push_back(absl::StrCat("[PAD", id, "]"));
  }

  void Put(int64_t id, const std::string& text, TokenType type) {
    if (id >= std::ssize(texts) || !IsStorable(text)) return;
    texts[id] = text;
    types[id] = type;
  }

  std::vector<std::string> texts;
  std::vector<int32_t> types;
};

absl::Status PutAddedTokens(const nlohmann::json& tokenizer, bool is_sentencepiece,
                            TokenTable& table) {
  const nlohmann::json& model = tokenizer.at("model");
  for (const nlohmann::json& token : tokenizer.at("added_tokens")) {
    const auto& text = token.at("content").get_ref<const std::string&>();
    for (const char* flag : {"lstrip", "rstrip", "single_word"}) {
      if (token.at(flag) == false) continue;
      return RefuseAsGguf(
          absl::StrCat("GGUF has no place for ", flag, ", which its token ", Quote(text), " has"));
    }
    const bool is_special = token.at("special") == true;
    // Gemma lists its runs of spaces so. Merges make them, and they must print as spaces.
    if (is_sentencepiece && !is_special && absl::StrContains(text, kSpaceMark) &&
        model.at("vocab").contains(text)) {
      continue;
    }
    const bool is_hidden = is_special && std::ranges::count(kGemma4Markers, text) == 0;
    const bool is_unknown = is_sentencepiece && model.at("unk_token") == text;
    table.Put(token.at("id"), text, is_unknown ? kUnknown : is_hidden ? kControl : kUserDefined);
  }
  return absl::OkStatus();
}

absl::Status PutBytes(const nlohmann::json& vocabulary, TokenTable& table) {
  for (int byte = 0; byte < 256; ++byte) {
    const std::string text = absl::StrFormat("<0x%02X>", byte);
    if (const auto found = vocabulary.find(text); found != vocabulary.end()) {
      table.Put(*found, text, kByte);
    } else if (byte > 127 || !vocabulary.contains(std::string(1, static_cast<char>(byte)))) {
      return RefuseAsGguf(absl::StrCat("its tokenizer lacks the token ", text));
    }
  }
  return absl::OkStatus();
}

std::string Joined(const nlohmann::json& pair, std::string_view between) {
  return absl::StrCat(pair.at(0).get_ref<const std::string&>(), between,
                      pair.at(1).get_ref<const std::string&>());
}

std::vector<std::string> MergesOf(const nlohmann::json& model) {
  std::vector<std::string> merges;
  for (const nlohmann::json& pair : model.at("merges")) {
    if (std::string merge = Joined(pair, " "); IsStorable(merge))
      merges.push_back(std::move(merge));
  }
  return merges;
}

// SentencePiece joins first the neighbours whose token has the highest score.
std::vector<float> ScoresOf(const nlohmann::json& model, int64_t size) {
  const nlohmann::json& merges = model.at("merges");
  std::vector<float> scores(size, -1e9f);
  for (int64_t rank = std::ssize(merges) - 1; rank >= 0; --rank) {
    const int64_t id = model.at("vocab").value(Joined(merges[rank], ""), size);
    if (id < size) scores[id] = static_cast<float>(-rank);
  }
  return scores;
}

// llama.cpp finds a special token wherever its text stands, and takes nothing else with it.
// Llama 2's first tokenizer.json finds one only after a space, which it then swallows.
absl::Status CheckSpecialTokensIn(std::string_view sample, std::span<const Token> tokens,
                                  const Tokenizer& tokenizer, const TokenTable& table) {
  std::string rest(sample);
  for (const Token& token : tokens) {
    const size_t size = token.end - token.begin;
    if (tokenizer.FindAdded(sample.substr(token.begin, size)) != token.id) continue;
    rest.replace(token.begin, size, size, '\0');
  }
  for (size_t id = 0; id < table.texts.size(); ++id) {
    if (table.types[id] != kControl || !absl::StrContains(rest, table.texts[id])) continue;
    return RefuseAsGguf(absl::StrCat("its tokenizer spells out the ", Quote(table.texts[id]),
                                     " in its chat template or joins a space to it, and llama.cpp "
                                     "does neither"));
  }
  return absl::OkStatus();
}

// llama.cpp puts a space before every stretch of text between added tokens, or before none.
absl::StatusOr<bool> PrefixesSpace(std::string_view sample, std::span<const Token> tokens,
                                   const Tokenizer& tokenizer, const TokenTable& table) {
  const auto is_added = [&](const Token& token) { return tokenizer.IsAdded(token.id); };
  const auto spaces_before = [](std::string_view text) {
    return std::min(text.size(), text.find_first_not_of(' '));
  };
  std::set<bool> ways;
  for (auto end = tokens.begin(); end != tokens.end();) {
    const auto begin = std::find_if_not(end, tokens.end(), is_added);
    if (begin == tokens.end()) break;
    end = std::find_if(begin, tokens.end(), is_added);
    std::string spelled;
    for (auto token = begin; token != end && token->id < std::ssize(table.texts); ++token) {
      spelled += absl::StrReplaceAll(table.texts[token->id], {{kSpaceMark, " "}});
    }
    const std::string_view given = sample.substr(begin == tokens.begin() ? 0 : begin[-1].end);
    ways.insert(spaces_before(spelled) > spaces_before(given));
  }
  if (ways.size() < 2) return ways.contains(true);
  return RefuseAsGguf(
      "its tokenizer puts a space before only some of the texts in its chat template, and "
      "llama.cpp does so before all or none");
}

}  // namespace

absl::Status SetVocabularyKeys(const Tokenizer& tokenizer, const VocabularyTarget& target,
                               GgufMetadata& metadata) {
  // The library has just written it, so it has every field, in today's form.
  ASSIGN_OR_RETURN(std::string text, tokenizer.Serialize());
  const nlohmann::json json = nlohmann::json::parse(std::exchange(text, {}));
  const nlohmann::json& model = json.at("model");
  ASSIGN_OR_RETURN(const GgufPipeline pipeline, MatchGgufPipeline(json));
  TokenTable table(target.size);
  for (const auto& [token, id] : model.at("vocab").items()) table.Put(id, token, kNormal);
  RETURN_IF_ERROR(PutAddedTokens(json, pipeline.is_sentencepiece, table));
  ASSIGN_OR_RETURN(const std::vector<Token> tokens,
                   tokenizer.Encode(target.sample, Framing::kBare));
  RETURN_IF_ERROR(CheckSpecialTokensIn(target.sample, tokens, tokenizer, table));
  bool prefixes_space = false;
  if (pipeline.is_sentencepiece) {
    RETURN_IF_ERROR(PutBytes(model.at("vocab"), table));
    ASSIGN_OR_RETURN(prefixes_space, PrefixesSpace(target.sample, tokens, tokenizer, table));
    metadata.Set("tokenizer.ggml.scores", ScoresOf(model, target.size));
  }
  // Gemma 4's own form follows the merges, where the older one follows the scores.
  const bool has_merges = !pipeline.is_sentencepiece || (target.is_gemma4 && !prefixes_space);
  metadata.Set("tokenizer.ggml.model", !pipeline.is_sentencepiece ? "gpt2"
                                       : has_merges               ? "gemma4"
                                                                  : "llama");
  if (!pipeline.is_sentencepiece) metadata.Set("tokenizer.ggml.pre", std::string(pipeline.pre));
  if (has_merges) metadata.Set("tokenizer.ggml.merges", MergesOf(model));
  metadata.Set("tokenizer.ggml.add_space_prefix", prefixes_space);
  metadata.Set("tokenizer.ggml.tokens", std::move(table.texts));
  metadata.Set("tokenizer.ggml.token_type", std::move(table.types));
  return absl::OkStatus();
}

}  // namespace traind
