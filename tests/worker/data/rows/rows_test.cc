// What a row means: its format, its trained tokens, and the limits on its template.

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "tests/support/mutate.h"
#include "tests/support/testing.h"
#include "worker/data/row_encoder.h"
#include "worker/data/text/stop_tokens.h"
#include "worker/data/text/template_files.h"
#include "worker/data/text/text_codec.h"
#include "worker/data/text/tokenizer_export.h"
#include "worker/data/text/tokenizer_settings.h"

namespace traind {
namespace {

constexpr const char* kAdded[] = {"<s>", "</s>", "<over>"};
constexpr char kTemplate[] =
    "{% for t in tools or [] %}T:{{ t | tojson }};{% endfor %}"
    "{% for m in messages %}{{ m.role[0] }}:"
    "{% if m.reasoning_content %}({{ m.reasoning_content }}){% endif %}{{ m.content }}"
    "{% for c in m.tool_calls %}{{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor "
    "%}"
    "<over>{% endfor %}{% if add_generation_prompt %}a:{% endif %}";

// Each ASCII character is a token whose id is its code, and a text opens with BOS.
std::string TokenizerJson() {
  std::string vocabulary = R"("<s>": 0, "</s>": 1, "<over>": 2)", added;
  for (int c = 3; c < 127; ++c) absl::StrAppendFormat(&vocabulary, R"(, "\u%04x": %d)", c, c);
  for (int id = 0; id < 3; ++id) {
    absl::StrAppendFormat(&added, R"(%s{"id": %d, "content": "%s", "special": true, "lstrip": false,
        "rstrip": false, "normalized": false, "single_word": false})",
                          id > 0 ? "," : "", id, kAdded[id]);
  }
  return absl::StrFormat(R"({"added_tokens": [%s], "decoder": {"type": "Fuse"},
      "post_processor": {"type": "TemplateProcessing", "pair": [],
        "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
        "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}}},
      "model": {"type": "BPE", "vocab": {%s}, "merges": []}})",
                         added, vocabulary);
}

// With what is trained in brackets.
std::string Spell(const Example& example) {
  const auto &ids = example.ids, &labels = example.labels;
  const auto trained = [&](size_t i) { return i < ids.size() && labels[i] != kUntrained; };
  std::string text;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (trained(i) && !trained(i - 1)) text += '[';
    text += ids[i] < 3 ? kAdded[ids[i]] : std::string(1, ids[i]);
    if (trained(i) && !trained(i + 1)) text += ']';
  }
  return text;
}

// Rows are written with ' for ", and ` for a " inside a string.
Json RowOf(std::string_view text) {
  return Must(ParseJson(absl::StrReplaceAll(text, {{"'", "\""}, {"`", "\\\""}})));
}

class Rows : public testing::Test {
 protected:
  Rows() {
    Write("tokenizer.json", TokenizerJson());
    Write("tokenizer_config.json", R"({"bos_token": "<s>", "eos_token": "</s>"})");
  }

  void Write(const Path& name, const std::string& text) {
    std::filesystem::remove(folder_ / name);
    EXPECT_OK(Must(File::Create(folder_ / name)).Append(text));
  }

  RowEncoder NewEncoder() { return {Must(RowParser::Create(options_.fields)), model_, options_}; }
  absl::StatusOr<std::vector<EncodedRow>> Encode(std::string_view row) {
    return NewEncoder().Encode(RowOf(row));
  }
  // Pieces are parted by |.
  std::string Show(std::string_view row) {
    std::vector<std::string> pieces;
    for (const EncodedRow& piece : Must(Encode(row))) pieces.push_back(Spell(piece.example));
    return absl::StrJoin(pieces, "|");
  }

  TempFolder folder_;
  ModelConfig model_{.vocab_size = 127};
  DataOptions options_{.model_folder = folder_.path(),
                       .custom_templates = {{"default", kTemplate}}};
};

constexpr const char* kOneAnswer[] = {
    "{'prompt': 'q', 'completion': 'x', 'id': 7, 'label': true, 'images': []}",
    "{' Prompt': 'q', 'COMPLETION ': 'x'}",
    "{'prompt': 'q', 'completion': 'x', 'tools': 'null'}",
    "{'prompt': [{'role': 'user', 'content': 'q'}], 'completion': {'role': 'gpt', 'content': 'x'}}",
    "{'messages': [{'role': 'user', 'content': 'q'}, {'role': 'assistant', 'content': 'x'}]}",
    "{'Messages': [{'Role': 'USER', 'Content': [{'type': 'text', 'text': 'q', 'image_url': null}]},"
    " {'role': 'Assistant', 'content': null, 'refusal': 'x', 'tool_calls': null, 'weight': 1.0}]}",
    "{'messages': '[{`role`: `user`, `content`: `q`}, {`role`: `model`, `content`: `x`}]', "
    "'tools': ''}",
    "{'conversations': [{'from': 'human', 'value': 'q'}, {'From': 'GPT', 'Value': 'x'}], 'tools': "
    "'[]'}",
    "{'instruction': 'q', 'input': '', 'output': 'x', 'system': null, 'history': ''}",
    "{'text': '', 'messages': null, 'prompt': '', 'completion': '', 'instruction': 'q', 'output': "
    "'x'}",
    "{'instruction': 'q', 'instances': [{'input': '', 'output': 'x'}]}"};

TEST_F(Rows, EveryFormatOfOneConversationGivesTheSameTokensAndFingerprint) {
  const uint64_t fingerprint = Must(Encode(kOneAnswer[0]))[0].fingerprint;
  for (const char* row : kOneAnswer) {
    EXPECT_EQ(Show(row), "u:q<over>a:[x<over>]") << row;
    EXPECT_EQ(Must(Encode(row))[0].fingerprint, fingerprint) << row;
  }
  EXPECT_NE(Must(Encode("{'prompt': '', 'completion': 'qx'}"))[0].fingerprint, fingerprint);
}

constexpr const char* kOneCall[] = {
    "{'tools': [{'type': 'function', 'function': {'name': 'f'}}], 'messages': ["
    "{'role': 'developer', 'content': 's'}, {'role': 'user', 'content': 'q'},"
    "{'role': 'assistant', 'tool_calls': [{'function': {'name': 'f', 'arguments': '{`z`: 1, `a`: "
    "null}'}}]},"
    "{'role': 'tool', 'content': 'r'}]}",
    "{'functions': [{'name': 'f'}], 'messages': ["
    "{'role': 'system', 'content': 's'}, {'role': 'user', 'content': 'q'},"
    "{'role': 'assistant', 'function_call': {'name': 'f', 'arguments': {'z': 1, 'a': null}}},"
    "{'role': 'function', 'name': 'f', 'content': 'r'}]}",
    "{'tools': '[{`name`: `f`}]', 'system': 's', 'conversations': [{'from': 'human', 'value': 'q'},"
    "{'from': 'function_call', 'value': '{`name`: `f`, `arguments`: {`z`: 1, `a`: null}}'},"
    "{'from': 'observation', 'value': 'r'}]}"};

TEST_F(Rows, EveryFormatOfAToolCallGivesTheSameTokens) {
  // It knows neither developer nor function as a role.
  options_.custom_templates["default"] = absl::StrReplaceAll(
      kTemplate, {{"in messages", "in messages if m.role not in ['developer', 'function']"}});
  for (const char* row : kOneCall) {
    EXPECT_EQ(Show(row), R"(T:{"type": "function", "function": {"name": "f"}};s:s<over>u:q<over>)"
                         R"(a:[f{"z": 1, "a": null}<over>]t:r<over>)");
  }
}

TEST_F(Rows, AShareGptTurnMayThinkAndThenMakeSeveralCalls) {
  EXPECT_EQ(Show("{'conversations': [{'from': 'human', 'value': 'q'}, {'from': 'function_call',"
                 " 'value': '<think>t</think> [{`name`: `f`}, {`name`: `g`}]'}]}"),
            "u:q<over>a:[<think>t</think>f{}g{}<over>]");
}

TEST_F(Rows, ReasoningIsKeptUnderAnyOfItsNames) {
  for (const char* answer :
       {"'content': 'x', 'reasoning_content': 't'", "'content': 'x', 'reasoning': 't'",
        "'content': [{'type': 'thinking', 'thinking': 't'}, {'type': 'text', 'text': 'x'}]"}) {
    EXPECT_EQ(
        Show(absl::StrCat("{'prompt': 'q', 'completion': [{'role': 'assistant', ", answer, "}]}")),
        "u:q<over>a:[(t)x<over>]");
  }
}

constexpr char kAlpaca[] =
    "{'instruction': 'i', 'input': 'n', 'output': 'x', 'system': 's', 'history': [['p', 'o']]}";

TEST_F(Rows, TrainOnChoosesEveryAnswerTheLastOrEverything) {
  EXPECT_EQ(Show(kAlpaca), "s:s<over>u:p<over>a:[o<over>]u:i\nn<over>a:[x<over>]");
  options_.train_on = TrainOn::kLastAnswer;
  EXPECT_EQ(Show(kAlpaca), "s:s<over>u:p<over>a:o<over>u:i\nn<over>a:[x<over>]");
  options_.train_on = TrainOn::kEverything;
  EXPECT_EQ(Show(kAlpaca), "[s:s<over>u:p<over>a:o<over>u:i\nn<over>a:x<over>]");
  options_.use_template = false;
  EXPECT_EQ(Show(kOneAnswer[0]), "[<s>qx</s>]");
}

TEST_F(Rows, AnAnswerOfWeightZeroIsNeverTrained) {
  constexpr char kRow[] =
      "{'messages': [{'role': 'user', 'content': 'q'}, {'role': 'assistant', 'content': 'x'},"
      "{'role': 'user', 'content': 'q'}, {'role': 'assistant', 'content': 'x', 'weight': 0}]}";
  options_.train_on = TrainOn::kLastAnswer;
  EXPECT_EQ(Show(kRow), "u:q<over>a:[x<over>]u:q<over>a:x<over>");
  options_.train_on = TrainOn::kEverything;
  EXPECT_EQ(Show(kRow), "[u:q<over>a:x<over>u:q<over>a:]x<over>");
}

TEST_F(Rows, FieldsMapColumnsPathsAndTheKeysOfMessages) {
  options_.fields = {{"prompt", "a.0.Q"}, {"completion", "a[1]"}, {"system", "role"}};
  EXPECT_EQ(Show("{'a': [{'q': 'q'}, 'x'], 'role': 's'}"), "s:s<over>u:q<over>a:[x<over>]");
  EXPECT_THAT(Encode("{'a': [{'q': 'q'}, 'x']}"), IsBadInput(R"("role", which is absent)"));
  options_.fields = {{"messages", "chat"}, {"role", "who"}, {"content", "says"}};
  EXPECT_EQ(Show("{'chat': [{'who': 'human', 'says': 'q'}, {'who': 'bot', 'says': 'x'}]}"),
            "u:q<over>a:[x<over>]");
  EXPECT_THAT(RowParser::Create({{"prompt", "a"}, {"output", "b"}}), IsBadInput("another format"));
}

TEST_F(Rows, AnUnknownFormatListsTheColumnsAndSuggestsAMapping) {
  const std::pair<const char*, const char*> rows[] = {
      {"{'id': null, 'Answer': 'x', 'question': 'q'}", R"("id" (null), "Answer", "question")"},
      {"{'Answer': 'x', 'question': 'q'}", "{prompt: question, completion: Answer}"},
      {"{'instruction': 'q', 'context': '', 'response': 'x'}",
       "{instruction: instruction, input: context, output: response}"},
      {"{'n': 1, 'chat': [{'from': 'human'}]}", "{messages: chat}"},
      {"{'en': 'a cat', 'k': 'v', 'fr: x': 'un chat'}", R"({prompt: en, completion: "fr: x"})"},
      {"{'query': 'q', 'response': 'x', 'history': []}", "{instruction: query, output: response}"},
      {"{'role': 'user', 'content': 'q'}", "it is one message"},
      {"{'id': 'a', 'body': 'b'}", "{text: body}"}};
  for (const auto& [row, advice] : rows) EXPECT_THAT(Encode(row), IsBadInput(advice));
}

TEST_F(Rows, WhatCannotBeTrainedIsRefusedByName) {
  const std::pair<const char*, const char*> rows[] = {
      {"{'prompt': 'q', 'chosen': 'x', 'rejected': 'y'}", "preference data"},
      {"{'conversations': [{'from': 'human', 'value': 'q'}], 'chosen': {}, 'rejected': {}}",
       "preference"},
      {"{'input': {}, 'preferred_output': [], 'non_preferred_output': []}", "preference data"},
      {"{'instruction': 'q', 'output': ['x', 'y']}", "preference data"},
      {"{'prompt': 'q', 'completion': 'x', 'label': false}", "preference data"},
      {"{'prompt': 'q', 'completion': 'x', 'images': ['a.png']}", "brings images"},
      {"{'messages': [{'role': 'user', 'content': [{'type': 'image_url', 'text': ''}]}]}",
       "not images"},
      {"{'messages': [{'role': 'user', 'content': 'q', 'weight': 0.5}]}", "0 or 1"},
      {"{'messages': [{'speaker': 'user'}]}", "it has no role"},
      {"{'conversations': [{'from': 'function_call', 'value': 'f()'}]}", "must be JSON"},
      {"{'system': 'a', 'conversations': [{'from': 'system', 'value': 'b'}]}", "different system"},
      {"{'instruction': 'q', 'output': 'x', 'history': [['p']]}", "pairs of a prompt"},
      {"{'instruction': 'q', 'output': null}", R"("output" is null)"},
      {R"({'messages': '[{\u0027role\u0027: x}]'})", "json.dumps"}};
  for (const auto& [row, cause] : rows) EXPECT_THAT(Encode(row), IsBadInput(cause)) << row;
}

TEST_F(Rows, TheMappingAdvisedForPreferencesTrainsTheBetterAnswerOnce) {
  const std::tuple<const char*, const char*, RowParser::Fields> rows[] = {
      {"{'prompt': 'q', 'rejected': [{}], 'chosen': [{'role': 'user', 'content': 'q'},"
       " {'role': 'assistant', 'content': 'x'}]}",
       "{messages: chosen}",
       {{"messages", "chosen"}}},
      {"{'question': 'q', 'chosen': 'x', 'rejected': 'y'}",
       "{prompt: question, completion: chosen}",
       {{"prompt", "question"}, {"completion", "chosen"}}},
      {"{'conversations': [{'from': 'human', 'value': 'q'}], 'rejected': {},"
       " 'chosen': {'from': 'gpt', 'value': 'x'}}",
       "{prompt: conversations, completion: chosen}",
       {{"prompt", "conversations"}, {"completion", "chosen"}}}};
  for (const auto& [row, advice, fields] : rows) {
    options_.fields = {};
    EXPECT_THAT(Encode(row), IsBadInput(advice));
    options_.fields = fields;
    EXPECT_EQ(Show(row), "u:q<over>a:[x<over>]") << row;
  }
}

TEST_F(Rows, ASystemColumnThatIsAskedForMayBeAbsentFromARow) {
  options_.fields = {{"system", "system"}};
  EXPECT_EQ(Show("{'prompt': 'q', 'completion': 'x'}"), "u:q<over>a:[x<over>]");
  EXPECT_EQ(Show("{'prompt': 'q', 'completion': 'x', 'system': 's'}"),
            "s:s<over>u:q<over>a:[x<over>]");
}

TEST_F(Rows, AWholeDatasetInOneObjectIsRefusedWithTheWayToWriteIt) {
  const std::pair<const char*, const char*> rows[] = {
      {"{'prompt': {'0': 'q'}, 'completion': {'0': 'x'}}", "orient="},
      {"{'prompt': ['q', 'r'], 'completion': ['x', 'y']}", "orient="},
      {"{'columns': ['text'], 'index': [0], 'data': [['t']]}", "orient="},
      {"{'version': 1, 'data': [{'text': 't'}]}", "jq -c '.data[]'"},
      {"{'data': [{'role': 'user'}]}", "{messages: data}"}};
  for (const auto& [row, cure] : rows) EXPECT_THAT(Encode(row), IsBadInput(cure)) << row;
}

TEST_F(Rows, AHeaderIsToldFromATitle) {
  const RowParser usual = Must(RowParser::Create({}));
  EXPECT_TRUE(usual.Recognizes({"id", "Instruction", "OUTPUT"}));
  EXPECT_FALSE(usual.Recognizes({"My prompts", "prompt"}));
  EXPECT_TRUE(Must(RowParser::Create({{"text", "body"}})).Recognizes({"Body"}));
  EXPECT_FALSE(Must(RowParser::Create({{"text", "body"}})).Recognizes({"text"}));
}

TEST_F(Rows, ALostMessageOrCallIsFoundThoughItsWordsAreElsewhere) {
  options_.custom_templates["default"] =
      absl::StrReplaceAll(kTemplate, {{"in m.tool_calls", "in (m.tool_calls or [])[:1]"},
                                      {"in messages", "in messages if m.role != 'system'"}});
  EXPECT_THAT(Encode("{'system': 'q', 'instruction': 'q', 'output': 'x'}"),
              IsBadInput("message 1: the chat template leaves out this system message"));
  EXPECT_THAT(
      Encode("{'prompt': 'q', 'completion': [{'role': 'assistant', 'tool_calls':"
             " [{'name': 'f', 'arguments': {'k': 1}}, {'name': 'f', 'arguments': {'k': 2}}]}]}"),
      IsBadInput(R"(message 2: the chat template leaves out the call to "f")"));
}

TEST_F(Rows, LongTextIsSplitAndEachPieceHasOneBos) {
  options_.max_length = 4;
  EXPECT_EQ(Show("{'text': 'ab'}"), "[<s>ab</s>]");
  EXPECT_EQ(Show("{'text': 'abcdef'}"), "[<s>abc]|[<s>def]|[<s></s>]");
  Write("tokenizer.json",
        absl::StrReplaceAll(TokenizerJson(),
                            {{R"({"SpecialToken": {"id": "<s>", "type_id": 0}},)", ""}}));
  EXPECT_EQ(Show("{'text': 'abcdefgh'}"), "[abcd]|[efg]|[h</s>]");
}

TEST_F(Rows, ATextOfManyWindowsLosesAndRepeatsNothing) {
  options_.max_length = 1'000'000;
  std::mt19937 random(1);
  std::string text;
  while (text.size() < 300'000) text += std::array{"a", " ", "<over>", "xyz"}[random() % 4];
  EXPECT_TRUE(Show("{'text': '" + text + "'}") == "[<s>" + text + "</s>]");
}

TEST_F(Rows, OnlyARowThatUsesAnIdBeyondTheModelIsRefused) {
  model_.vocab_size = 'y';
  EXPECT_OK(Encode("{'text': 'x'}"));
  EXPECT_THAT(Encode("{'text': 'y'}"), IsBadInput("token id 121"));
}

TEST_F(Rows, ATemplatePastALimitIsRefusedOnceAndForAll) {
  const std::pair<const char*, const char*> bombs[] = {
      {"{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}",
       "2 seconds"},
      {"{% for i in range(60) %}{% set ns.x = ns.x ~ ns.x %}{% endfor %}", "256 MiB"},
      {"{{ [[1]] | tojson(indent=10 ** 12) }}", "256 MiB"},
      {"{% set ns.x = ns %}{{ ns | tojson }}", "nests too deeply"}};
  for (const auto& [bomb, limit] : bombs) {
    options_.custom_templates["default"] =
        absl::StrCat("{% set ns = namespace(x='x') %}{% if messages[0].content == 'boom' %}", bomb,
                     "{% endif %}", kTemplate);
    RowEncoder encoder = NewEncoder();
    EXPECT_OK(encoder.Encode(RowOf(kOneAnswer[0])));
    EXPECT_THAT(encoder.Encode(RowOf("{'prompt': 'boom', 'completion': 'x'}")), IsBadInput(limit));
    EXPECT_THAT(encoder.Encode(RowOf(kOneAnswer[0])), IsBadInput(limit));
    EXPECT_THAT(encoder.text_model_status(), IsBadInput(limit));
  }
  options_.custom_templates["default"] = "{{ 'x' * 34000000 }}";
  EXPECT_THAT(Encode(kOneAnswer[0]), IsBadInput("prints more than the limit of 32 MiB"));
}

// A value somewhere in `json` becomes one of another type, or goes.
void Disturb(Json& json, std::mt19937& random) {
  if (json.is_structured() && !json.empty() && random() % 5 != 0) {
    const auto item = std::next(json.begin(), random() % json.size());
    if (random() % 8 == 0) {
      json.erase(item);
    } else {
      Disturb(*item, random);
    }
    return;
  }
  static const Json kValues =
      RowOf("[null, true, 0, -1.5, '', '[', '[[]]', [], {}, [null], [{}], [[1]], {'role': 1}]");
  json = kValues[random() % kValues.size()];
}

TEST_F(Rows, ADamagedRowIsReadSoundlyOrRefused) {
  std::vector<const char*> rows = {kAlpaca, "{'input_ids': [1, 22], 'labels': '[-100, 22]'}",
                                   "{'question': 'q', 'answer': 'x', 'chat': [{}]}",
                                   "{'input_ids': [5, 6, 7], 'attention_mask': [1, 1, 0], "
                                   "'seq_lengths': [2], 'loss_mask': [0, 1, 1]}",
                                   "{'prompt': 'q', 'completion': 4, 'context': 'c', 'text': 'q "
                                   "4', 'chat_template_kwargs': {'a': 1}}"};
  rows.insert(rows.end(), std::begin(kOneAnswer), std::end(kOneAnswer));
  rows.insert(rows.end(), std::begin(kOneCall), std::end(kOneCall));
  RowEncoder encoder = NewEncoder();
  std::mt19937 random(2);
  int accepted = 0;
  for (int round = 0; round < 4000; ++round) {
    absl::StatusOr<Json> row = RowOf(rows[random() % rows.size()]);
    Disturb(*row, random);
    if (round % 4 == 0) row = ParseJson(Mutate(CompactJson(*row), random));
    const auto encoded = row.ok() ? encoder.Encode(*row) : row.status();
    if (!encoded.ok()) {
      ASSERT_THAT(encoded, IsBadInput(""));
      continue;
    }
    ++accepted;
    ASSERT_EQ(encoded->size(), 1);
    ASSERT_EQ(encoded->front().example.ids.size(), encoded->front().example.labels.size());
  }
  EXPECT_OK(encoder.text_model_status());
  EXPECT_GT(accepted, 400);
}

TEST_F(Rows, ADamagedTokenizerConfigIsReadOrRefused) {
  const Json whole = RowOf(
      "{'bos_token': {'content': '<s>'}, 'eos_token': '</s>', 'pad_token': null, 'eos_token_id':"
      " [1, 2], 'model_max_length': 1e30, 'chat_template': [{'name': 'default', 'template': "
      "'t'}], 'added_tokens_decoder': {'3': {'content': '<x>'}}, 'extra_special_tokens': ['<y>']}");
  std::mt19937 random(3);
  int accepted = 0;
  for (int round = 0; round < 600; ++round) {
    Json json = whole;
    Disturb(json, random);
    const std::string text = round % 2 ? CompactJson(json) : Mutate(CompactJson(whole), random);
    Write("tokenizer_config.json", text);
    Write("special_tokens_map.json", text);
    Write("generation_config.json", text);
    const absl::StatusOr<ChatTemplates> templates = ReadChatTemplates(folder_.path());
    absl::Status status = ReadTokenizerSettings(folder_.path()).status();
    status.Update(templates.status());
    if (!status.ok()) {
      ASSERT_THAT(status, IsBadInput("tokenizer_config.json"));
      continue;
    }
    ++accepted;
    for (const auto& [name, source] : *templates) ASSERT_NE(source, "");
    for (const int32_t id : Must(ReadStopTokens(folder_.path()))) ASSERT_GE(id, 0);
  }
  EXPECT_GT(accepted, 100);
}

TEST_F(Rows, TheTemplateFileWinsOverTheOneInTheTokenizerConfig) {
  options_.custom_templates.clear();
  Write("tokenizer_config.json",
        CompactJson({{"chat_template", absl::StrCat("config ", kTemplate)}}));
  EXPECT_EQ(Show(kOneAnswer[0]), "config u:q<over>a:[x<over>]");
  Write("chat_template.jinja", absl::StrCat("file ", kTemplate));
  EXPECT_EQ(Show(kOneAnswer[0]), "file u:q<over>a:[x<over>]");
}

TEST_F(Rows, SpecialTokensInAnyFormAreReadAndSavedLengthsAreIgnored) {
  Write("tokenizer_config.json", R"({"bos_token": {"content": "<s>"}, "eos_token": "</s>",
      "pad_token": null, "model_max_length": 1000000000000000019884624838656})");
  Write("tokenizer.json", R"({"truncation": {"max_length": 3, "strategy": "LongestFirst",
      "stride": 0},)" + TokenizerJson().substr(1));
  options_.custom_templates["default"] =
      absl::StrCat("{{ bos_token }}{{ pad_token }}{{ eos_token }}", kTemplate);
  EXPECT_EQ(Show(kOneAnswer[0]), "<s></s>u:q<over>a:[x<over>]");
}

TEST_F(Rows, AnAdapterListsTheEndOfTurnAfterTheModelsOwnStops) {
  Write("generation_config.json", R"({"eos_token_id": [65, 66], "temperature": 0.5})");
  const TempFolder adapter;
  const ChatTemplates templates = {{kDefaultTemplate, kTemplate}};
  ASSERT_OK(ExportTokenizer({folder_.path(), templates}, adapter.path()));
  EXPECT_EQ(CompactJson(Must(ReadJsonObject(adapter / "generation_config.json"))),
            R"({"eos_token_id":[65,66,2,1],"temperature":0.5,"pad_token_id":1})");
}

}  // namespace
}  // namespace traind
