// What becomes of the columns and keys beside a row's main fields, and of values that are no text.

#include "worker/data/rows/columns.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/status_macros.h"
#include "tests/support/mutate.h"
#include "tests/support/testing.h"
#include "worker/data/rows/row.h"
#include "worker/data/rows/values.h"

namespace traind {
namespace {

using testing::ElementsAre;
using testing::UnorderedElementsAre;

// Rows are written with ' for ", ` for a " inside a string, ~ for a ', and Q and X for a user's
// message and its answer.
std::string Expand(std::string_view text) {
  const std::string whole = absl::StrReplaceAll(
      text,
      {{"Q", "{'role': 'user', 'content': 'q'}"}, {"X", "{'role': 'assistant', 'content': 'x'}"}});
  return absl::StrReplaceAll(whole, {{"'", "\""}, {"`", "\\\""}, {"~", "'"}});
}

// Turns and sequences are parted by |, and what is trained is in brackets.
std::string Spell(const Row::Content& content) {
  if (const auto* plain = std::get_if<PlainText>(&content)) return plain->text;
  if (const auto* pair = std::get_if<PromptAndCompletion>(&content)) {
    return absl::StrCat("u:", pair->prompt, "|[", pair->completion, "]");
  }
  std::vector<std::string> parts;
  if (const auto* sequences = std::get_if<std::vector<Example>>(&content)) {
    for (const Example& sequence : *sequences) {
      const auto &ids = sequence.ids, &labels = sequence.labels;
      std::string& part = parts.emplace_back();
      for (size_t i = 0; i < ids.size(); ++i) {
        part += labels[i] == kUntrained ? absl::StrCat(ids[i]) : absl::StrCat("[", ids[i], "]");
      }
    }
    return absl::StrJoin(parts, "|");
  }
  const auto& chat = std::get<Conversation>(content);
  EXPECT_EQ(chat.written.size(), chat.messages.size());
  for (size_t i = 0; i < chat.messages.size(); ++i) {
    const Json& message = chat.messages[i];
    std::string text = message.value("reasoning_content", "") + message.value("content", "");
    for (const Json& call : message.value("tool_calls", Json::array())) {
      text += call["function"].value("name", "") + CompactJson(call["function"]["arguments"]);
    }
    parts.push_back(chat.turns[i] == Turn::kAnswer
                        ? "[" + text + "]"
                        : message.value("role", "").substr(0, 1) + ":" + text);
  }
  if (!chat.template_args.is_null()) parts.push_back(CompactJson(chat.template_args));
  return absl::StrJoin(parts, "|");
}

class Columns : public testing::Test {
 protected:
  using Cases = std::initializer_list<std::pair<const char*, const char*>>;

  absl::StatusOr<Row> Parse(std::string_view text) {
    ASSIGN_OR_RETURN(const RowParser parser, RowParser::Create(options_.fields, options_));
    return parser.Parse(Must(ParseRow(Expand(text))));
  }
  void ExpectRead(Cases cases) {
    for (const auto& [text, spelled] : cases) {
      const absl::StatusOr<Row> row = Parse(text);
      EXPECT_EQ(row.ok() ? Spell(row->content) : row.status().ToString(), spelled) << text;
    }
  }
  void ExpectRefused(Cases cases) {
    for (const auto& [text, cause] : cases) EXPECT_THAT(Parse(text), IsBadInput(cause)) << text;
  }

  DataOptions options_;
};

TEST_F(Columns, ContextSystemPromptsAndHistoryReachTheModel) {
  ExpectRead({
      {"{'instruction': 'q', 'context': 'c', 'output': 'x'}", "u:q\nc|[x]"},
      {"{'instruction': 'q', 'input': 'i', 'context': 'c', 'output': 'x'}", "u:q\ni\nc|[x]"},
      {"{'prompt': 'cat or dog', 'input': 'cat', 'completion': 'x'}", "u:cat or dog\ncat|[x]"},
      {"{'prompt': 'Do: a, b', 'instruction': 'a', 'input': 'b', 'completion': 'x'}",
       "u:Do: a, b|[x]"},
      {"{'prompt': 'q', 'completion': 'x', 'system': 's'}", "s:s|u:q|[x]"},
      {"{'instruction': 'q', 'output': 'x', 'System Prompt': 's'}", "s:s|u:q|[x]"},
      {"{'messages': [Q, X], 'system': 's', 'system_message': 's'}", "s:s|u:q|[x]"},
      {"{'prompt': 'p', 'completion': 'y', 'history': [['q', 'x']]}", "u:q|[x]|u:p|[y]"},
      {"{'prompt': 'p', 'completion': 'y', 'chat_history': [Q, X]}", "u:q|[x]|u:p|[y]"},
      {"{'messages': [Q, X], 'prompt': 'q ', 'context': 'q'}", "u:q|[x]"},
  });
  options_.fields = {
      {"prompt", "input"}, {"completion", "a"}, {"system", "context"}, {"reasoning", "r"}};
  ExpectRead({{"{'input': 'q', 'a': 'x', 'context': 's', 'r': 't'}", "s:s|u:q|[tx]"}});
}

TEST_F(Columns, WhatWouldBeLostIsRefusedByNameUnlessItIsSetToNone) {
  const std::pair<const char*, const char*> columns[] = {
      {"context", "'c'"},          {"documents", "[{'text': 'd'}]"}, {"choices", "['b', 'c']"},
      {"history", "[['b', 'c']]"}, {"instruction", "'i'"},           {"reasoning", "'t'"},
      {"weight", "0.5"},           {"loss_mask", "[0, 1]"},          {"labels", "[-100, 4]"},
      {"sample_weight", "0"},      {"chat_template", "'t'"},         {"text", "'other'"}};
  for (const auto& [name, value] : columns) {
    const std::string row = absl::StrCat("{'messages': [Q, X], '", name, "': ", value, "}");
    options_.fields = {};
    EXPECT_THAT(Parse(row), IsBadInput(absl::StrCat("{", name, ": none} to data.fields")));
    options_.fields = {{name, "none"}};
    EXPECT_THAT(Must(Parse(row)).use.unread, ElementsAre(name));
  }
  options_.fields = {};
  ExpectRefused(
      {{"{'messages': [Q, X, Q], 'response': 'y'}", "{completion: response}"},
       {"{'messages': [Q, X], 'system': 'a', 'system_prompt': 'b'}", "differ"},
       {"{'prompt': 'p', 'completion': 'y', 'context': [Q, X]}", "{history: "},
       {"{'messages': [{'role': 'user', 'content': 'q', 'images': ['a']}]}", "brings images"},
       {"{'segments': [{'label': true, 'text': 't'}]}", "segments"}});
}

TEST_F(Columns, OthersAreListedAndChangeNothing) {
  const Row row =
      Must(Parse("{'id': 1, 'source': 'web', 'note': null, 'weight': 1, 'meta': {'context': 'c'},"
                 " 'messages': [{'role': 'user', 'content': 'q', 'at': 5, 'weight': 0}, X]}"));
  EXPECT_EQ(Spell(row.content), "u:q|[x]");
  EXPECT_THAT(row.use.unread, ElementsAre("id", "source", "weight", "meta"));
  EXPECT_THAT(row.use.left_to_template, ElementsAre("messages[].at"));
  options_.fields = {{"prompt", "q"}, {"completion", "a.text.0"}, {"tools", "fns"}};
  const Row nested = Must(Parse("{'q': 'q', 'a': {'text': ['x', 'y'], 'start': [3]}}"));
  EXPECT_THAT(nested.use.unread, ElementsAre("a.text.1", "a.start"));
  EXPECT_THAT(nested.use.applied, UnorderedElementsAre("prompt", "completion"));
}

TEST_F(Columns, ATextNeverHidesTheColumnsBesideIt) {
  ExpectRead({{"{'text': 'Task: q In: i Out: x', 'instruction': 'q', 'input': 'i', 'output': 'x'}",
               "u:q\ni|[x]"},
              {"{'text': 't', 'instruction': '', 'output': null, 'url': 'u'}", "t"}});
  ExpectRefused({{"{'text': 'has x', 'instruction': 'find', 'output': 'x'}", "data.fields"},
                 {"{'text': 'q x', 'question': 'q', 'answer': 'x'}",
                  "{prompt: question, completion: answer}"},
                 {"{'text': 'q', 'instruction': 'q', 'output': null}", "data.fields"},
                 {"{'text': 't', 'label': 0}", "{prompt: text, completion: label}"}});
  options_.fields = {{"text", "text"}};
  ExpectRead({{"{'text': 't', 'label': 0}", "t"}});
}

TEST_F(Columns, EachTrainersMaskHidesItsAnswer) {
  const auto row = [](std::string_view mask) {
    return absl::StrCat("{'messages': [Q, {'role': 'assistant', 'content': 'y', ", mask,
                        "}, Q, X]}");
  };
  for (const char* mask : {"'loss': 0", "'loss': false", "'train': false", "'training': 'False'",
                           "'masked': true", "'loss_scale': 0.0", "'step_loss_mask': 0"}) {
    EXPECT_EQ(Spell(Must(Parse(row(mask))).content), "u:q|a:y|u:q|[x]") << mask;
  }
  for (const char* mask :
       {"'loss': true", "'masked': false", "'train': null", "'train_detail': []"}) {
    EXPECT_EQ(Spell(Must(Parse(row(mask))).content), "u:q|[y]|u:q|[x]") << mask;
  }
  EXPECT_THAT(Parse(row("'loss_scale': 2")), IsBadInput("loss_scale is 2"));
  EXPECT_THAT(Parse(row("'train_detail': [{'train': false}]")), IsBadInput("train_detail"));
  ExpectRefused(
      {{"{'messages': [{'role': 'user', 'content': 'q', 'train': true}, X]}", "train_on"},
       {"{'messages': [Q, {'role': 'assistant', 'content': [{'text': 'a', 'train': false},"
        " {'text': 'b'}]}]}",
        "only some of it"}});
  options_.train_on = TrainOn::kEverything;
  ExpectRefused({{"{'messages': [{'role': 'user', 'content': 'q', 'loss': 0}, X]}", "train_on"}});
}

TEST_F(Columns, TokenRowsKeepTheirMasksAndBoundariesAndLoseTheirPadding) {
  const auto row = [](const char* rest) {
    return absl::StrCat("{'input_ids': [1, 2, 3, 4], ", rest, "}");
  };
  for (const auto& [rest, spelled] : Cases{
           {"'loss_mask': [0, 0, 1, 1]", "12[3][4]"},
           {"'completion_mask': [false, true, true, true], 'labels': [1, 2, -100, 4]", "1[2]3[4]"},
           {"'assistant_masks': '[0 1 0 1]', 'loss_scale': [1.0, 1.0, 1.0, 0.0]", "1[2]34"},
           {"'prompt_length': 3", "123[4]"},
           {"'attention_mask': [0, 1, 1, 0], 'position_ids': [1, 0, 1, 1]", "[2][3]"},
           {"'attention_mask': [1, 1, 2, 2]", "[1][2]|[3][4]"},
           {"'position_ids': [0, 1, 0, 1]", "[1][2]|[3][4]"},
           {"'seq_lengths': [3, 1]", "[1][2][3]|[4]"},
           {"'cu_seqlens': [0, 2, 4]", "[1][2]|[3][4]"},
           {"'document_ids': [7, 7, 9, 9]", "[1][2]|[3][4]"}}) {
    EXPECT_EQ(Spell(Must(Parse(row(rest))).content), spelled) << rest;
  }
  for (const auto& [rest, cause] : Cases{{"'loss_mask': [0, 1]", "4 ids and 2 values"},
                                         {"'loss_scale': [0, 1, 2, 0.5]", "0 or 1"},
                                         {"'attention_mask': [1, 0, 1, 1]", "within the row"},
                                         {"'position_ids': [0, 1, 5, 6]", "jumps from 1 to 5"},
                                         {"'seq_lengths': [3, 2]", "do not add up"},
                                         {"'shift_labels': [2, 3, 4, -100]", "shift_labels"},
                                         {"'prompt_mask': [1, 1, 0, 0]", "prompt_mask"}}) {
    EXPECT_THAT(Parse(row(rest)), IsBadInput(cause));
  }
  ExpectRefused({{"{'input_ids': [1,2,3,4,5,6,7,8,9], 'labels': [2,3,4,5,6,7,8,9,-100]}",
                  "already shifted"}});
}

TEST_F(Columns, TemplateArgumentsAreKept) {
  ExpectRead(
      {{"{'prompt': 'q', 'completion': 'x', 'chat_template_kwargs': {'a': false, 'b': null}}",
        R"(u:q|[x]|{"a":false})"},
       {"{'messages': [Q, X], 'chat_template_kwargs': '{~a~: True}', 'enable_thinking': 'False'}",
        R"(u:q|[x]|{"a":true,"enable_thinking":false})"}});
}

TEST_F(Columns, OrdinaryValuesBecomeTextAsJsonDumpsWritesThem) {
  ExpectRead(
      {{"{'prompt': 2.5, 'completion': 9007199254740993}", "u:2.5|[9007199254740993]"},
       {"{'instruction': 'NaN', 'input': NaN, 'output': false}", "u:NaN|[false]"},
       {"{'instruction': NaN, 'input': 0, 'output': []}", "u:0|[[]]"},
       {"{'instruction': 'q', 'output': {'from': 'é', 'to': [1, null]}}",
        R"(u:q|[{"from": "é", "to": [1, null]}])"},
       {"{'prompt': 'q', 'completion': [{'type': 'PER', 'text': 'Al'}]}",
        R"(u:q|[[{"type": "PER", "text": "Al"}]])"},
       {"{'prompt': 'q', 'completion': '{`role`: `chef`, `content`: 1}'}",
        R"(u:q|[{"role": "chef", "content": 1}])"},
       {"{'messages': [Q, {'role': 'tool', 'content': [{'n': 1}]}, {'role': 'gpt', 'content': 4}]}",
        R"(u:q|t:[{"n": 1}]|[4])"}});
  ExpectRefused({{"{'prompt': 'q', 'completion': NaN}", "is null"},
                 {"{'prompt': 'q', 'completion': ''}", "is blank"},
                 {"{'prompt': 'q', 'completion': 123456789012345678901234}", "too large"},
                 {"{'prompt': 'q', 'completion': {'$binary': null}}", "bytes"}});
}

TEST_F(Columns, AListOrAnObjectIsPartsOnlyIfItSaysNothingElse) {
  const auto row = [](const char* role, const char* content) {
    return absl::StrCat("{'messages': [Q, {'role': '", role, "', 'content': ", content, "}]}");
  };
  for (const char* value :
       {"[{'text': 'Paris', 'label': 'city'}, {'text': 'Bob', 'label': 'name'}]",
        "{'type': 'text_classification', 'text': 'hi', 'label': 'greet'}",
        "{'type': 'text', 'text': 'hi', 'label': 'greet'}",
        "[{'type': 'document', 'title': 'Zebra', 'text': 'x'}]", "[{'type': 'file', 'name': 'a'}]",
        "[{'name': 'pear', 'weight': 0}]", "[]"}) {
    const Row answer = Must(Parse(row("assistant", value)));
    EXPECT_EQ(Spell(answer.content), "u:q|[" + Expand(value) + "]");
    const Json& written = std::get<Conversation>(answer.content).written[1];
    EXPECT_EQ(FindColumn(written, "content.0.text"), nullptr) << value;
    EXPECT_EQ(Spell(Must(Parse(row("tool", value))).content), "u:q|t:" + Expand(value));
  }
  const char* parts =
      "[{'type': 'output_text', 'text': 'a', 'annotations': [1]},"
      " {'type': 'text', 'text': 'b', 'cache_control': {'type': 'ephemeral'}, 'image': null}]";
  EXPECT_EQ(Spell(Must(Parse(row("assistant", parts))).content), "u:q|[ab]");
  for (const auto& [content, cause] :
       Cases{{"['red', 'blue']", "a list of texts"},
             {"[{'text': 'red'}, {'text': 'blue'}]", "a list of texts"},
             {"[{'type': 'text', 'text': 'a'}, {'text': 'b', 'title': 'c'}]", "has the part"},
             {"[{'type': 'document', 'source': {'type': 'base64'}}]", "only text"}}) {
    EXPECT_THAT(Parse(row("assistant", content)), IsBadInput(cause)) << content;
  }
}

TEST_F(Columns, NoKeyOfAnAnswerIsLost) {
  const auto row = [](const char* keys) {
    return absl::StrCat("{'messages': [Q, {'role': 'assistant', 'content': 'x', ", keys, "}]}");
  };
  EXPECT_THAT(Parse(row("'reasoning': ['a', 'b']")), IsBadInput("must be a string"));
  EXPECT_THAT(Parse(row("'reasoning': 'a', 'thinking': 'b'")), IsBadInput("{thinking: none}"));
  EXPECT_THAT(Parse(row("'refusal': 'no'")), IsBadInput("{refusal: none}"));
  EXPECT_THAT(Must(Parse(row("'thinking': true"))).use.left_to_template,
              ElementsAre("messages[].thinking"));
  options_.fields = {{"refusal", "none"}};
  EXPECT_EQ(Spell(Must(Parse(row("'refusal': 'no'"))).content), "u:q|[x]");
}

TEST_F(Columns, AnAnswerThatRepeatsItsPromptHasItOnce) {
  ExpectRead(
      {{"{'prompt': 'q ', 'completion': [Q, X]}", "u:q|[x]"},
       {"{'prompt': [Q, X, Q], 'completion': [Q, X, Q, X]}", "u:q|a:x|u:q|[x]"},
       {"{'prompt': 'q', 'completion': [{'role': 'system', 'content': 's'}, Q, X]}", "s:s|u:q|[x]"},
       {"{'prompt': [{'role': 'system', 'content': 's'}, Q], 'completion': [Q, X]}", "s:s|u:q|[x]"},
       {"{'prompt': [{'role': 'system', 'content': 's'}, Q], 'completion': 'x',"
        " 'history': [['p', 'o']]}",
        "s:s|u:p|[o]|u:q|[x]"}});
  ExpectRefused({{"{'prompt': 'p', 'completion': [Q, X]}", "does not repeat the prompt"}});
}

TEST_F(Columns, AColumnIsNoCopyForSharingWordsWithTheRow) {
  ExpectRefused(
      {{"{'prompt': 'q', 'completion': 'x', 'reasoning': 'asked q, so x'}", "{reasoning: "},
       {"{'prompt': '\\nq', 'completion': 'x', 'passage': 'an x'}", "{context: passage}"},
       {"{'prompt': '\\nq', 'completion': 'x', 'text': 'an x'}", "{context: text}"},
       {"{'prompt': 'Sum:\\nit', 'completion': 'x', 'document': 'Sum: x y'}", "document"},
       {"{'prompt': 'Known?', 'completion': 'yes', 'choices': ['yes', 'no']}", "choices"}});
  constexpr char kPassage[] = "{'question': 'q', 'text': 'an x', 'answer': 'x'}";
  ExpectRefused({{kPassage, "{prompt: question, context: text, completion: answer}"}});
  options_.fields = {{"prompt", "question"}, {"completion", "answer"}};
  ExpectRefused({{kPassage, "{context: text}"}});
  ExpectRead({{"{'question': 'q', 'text': '<s>Asked: q Said: x', 'answer': 'x'}", "u:q|[x]"}});
  options_.fields["context"] = "text";
  ExpectRead({{kPassage, "u:q\nan x|[x]"}});
}

TEST_F(Columns, TrainOnInputsMustAgreeWithTheJob) {
  const char* rows[] = {"{'messages': [Q, X], 'train_on_inputs': false}",
                        "{'messages': [Q, X], 'train_on_inputs': true}"};
  for (const bool all : {false, true}) {
    options_.train_on = all ? TrainOn::kEverything : TrainOn::kAnswers;
    EXPECT_OK(Parse(rows[all]));
    EXPECT_THAT(Parse(rows[!all]), IsBadInput("data.train_on"));
  }
}

TEST_F(Columns, ABadExampleIsRefusedUnderNamedColumnsToo) {
  constexpr char kBad[] = "{'q': 'q', 'a': 'x', 'label': false}";
  options_.fields = {{"prompt", "q"}, {"completion", "a"}};
  ExpectRefused({{kBad, "marks a bad answer"}});
  ExpectRead({{"{'q': 'q', 'a': 'x', 'label': 0}", "u:q|[x]"}});
  options_.fields["label"] = "none";
  ExpectRead({{kBad, "u:q|[x]"}});
  options_.fields = {{"prompt", "q"}, {"completion", "label"}};
  ExpectRead({{kBad, "u:q|[false]"}});
}

TEST_F(Columns, SwitchesLargeFloatsAndSystemPartsAreOrdinary) {
  ExpectRead({{"{'messages': [Q, X], 'reasoning': 'off', 'system': []}", "u:q|[x]"},
              {"{'prompt': 'q', 'completion': 6.022e23}", "u:q|[6.022e+23]"},
              {"{'messages': [Q, X], 'system': [{'type': 'text', 'text': 's'}]}", "s:s|u:q|[x]"}});
}

TEST_F(Columns, AdviceFitsTheRow) {
  ExpectRefused({{"{'text': 't', 'system': 's'}", "move it into the text"},
                 {"{'conversations': ['hi', 'hello']}", "does not say who speaks"},
                 {"{'input_ids': [1, 2], 'pixel_values': [[0.5]]}", "brings images"}});
  EXPECT_THAT(RowParser::Create({{"class", "team"}}), IsBadInput("{prompt: text, completion: "));
}

TEST_F(Columns, AChatWithinAStringIsTheChatOrAnError) {
  ExpectRead(
      {{"{'text': '[{~role~: ~user~, ~content~: `it~s`}, {~content~: ~x~, ~role~: ~assistant~}]'}",
        "u:it's|[x]"},
       {"{'messages': '[{~role~: ~user~, ~content~: ~q~, ~name~: None}\\n {~role~: ~gpt~, "
        "~content~:"
        " array([{~text~: ~x~}], dtype=object)}]'}",
        "u:q|[x]"},
       {"{'prompt': '[{`role`: `user`, `content`: `q`}]', 'completion': 'x'}", "u:q|[x]"},
       {"{'text': '[{~a~: 1}]'}", "[{'a': 1}]"}});
  ExpectRefused(
      {{"{'text': '[{~role~: ~user~, ~content~: ~q'}", "cut off"},
       {"{'input_ids': '[1 2 ... 9]'}", "shortened"},
       {"{'prompt': 'q', 'completion': '[{`from`: `human`, `value`: `q`}, {`from`: `gpt`, "
        "`value`: `x`}]'}",
        "a whole chat"}});
}

TEST_F(Columns, OneAnswerStaysOne) {
  ExpectRead({{"{'messages': [Q, X, {'role': 'tool_call', 'content': '{`name`: `f`}'},"
               " {'role': 'tool_call', 'content': '{`name`: `g`}'}]}",
               "u:q|[xf{}g{}]"},
              {"{'messages': [Q, {'role': 'assistant', 'function_call': {'name': 'f', 'arguments': "
               "'{`a`: 1}'},"
               " 'tool_calls': [{'name': 'f', 'args': {'a': 1}}]}]}",
               R"(u:q|[f{"a":1}])"}});
  ExpectRefused({{"{'prompt': [Q, X], 'completion': 'y'}", "a second one"}});
}

TEST_F(Columns, AMessageIsAlsoKeptAsItWasWritten) {
  const Json list = Must(ParseJson(Expand(
      "[{'role': 'developer', 'content': [{'type': 'text', 'text': 's'}]}, Q, {'role': 'assistant',"
      " 'tool_calls': [{'function': {'name': 'f', 'arguments': '{`now`:true}'}}], 'content': "
      "null}]")));
  const Row row = Must(Must(RowParser::Create({})).Parse({{"messages", list}}));
  EXPECT_EQ(CompactJson(std::get<Conversation>(row.content).written),
            CompactJson(Json::array({list[0], nullptr, list[2]})));
}

TEST_F(Columns, OpenAisPreferenceRowsGetAMappingThatKeepsTheirPrompt) {
  constexpr char kRow[] =
      "{'input': {'messages': [Q]}, 'preferred_output': [X], 'non_preferred_output': [X]}";
  ExpectRefused({{kRow, "{prompt: input.messages, completion: preferred_output}"}});
  options_.fields = {{"prompt", "input.messages"}, {"completion", "preferred_output"}};
  ExpectRead({{kRow, "u:q|[x]"}});
  options_.fields = {{"messages", "preferred_output"}};
  options_.system = "s";
  ExpectRefused({{kRow, "no user's message"}});
}

TEST_F(Columns, TheJobGivesASystemPromptToRowsWithNoneAndBuildsPrompts) {
  options_.system = "job";
  ExpectRead({{"{'prompt': 'q', 'completion': 'x', 'system': ''}", "s:job|u:q|[x]"},
              {"{'messages': [Q, X], 'system': 's'}", "s:s|u:q|[x]"}});
  options_.fields = {{"completion", "team"}};
  options_.prompt_format = "{{{The note}}} #{n}";
  ExpectRead({{"{'the note': '{n}', 'n': 7, 'team': 'x', 'context': 'c'}", "s:job|u:{{n}} #7|[x]"},
              {"{'the note': 'a', 'n': null, 'team': 'x'}", "s:job|u:{a} #|[x]"}});
  ExpectRefused({{"{'the note': 'a', 'team': 'x'}", R"(names the column "n")"}});
  const RowParser parser = Must(RowParser::Create(options_.fields, options_));
  EXPECT_TRUE(parser.Recognizes({"n", "Team", "The note"}));
  EXPECT_FALSE(parser.Recognizes({"n", "Team"}));
  for (const char* format : {"none", "{a", "a}", "{}", "{a{b}}"}) {
    EXPECT_THAT(PromptFormat::Parse(format), IsBadInput("data.prompt_format")) << format;
  }
  EXPECT_EQ(Must(PromptFormat::Parse("Route: {a}")).FillWith("b"), "Route: b");
  EXPECT_EQ(Must(PromptFormat::Parse("Route: {a}")).FillWith("Route: b"), "Route: b");
  EXPECT_EQ(Must(PromptFormat::Parse("{a}, {b}.")).FillWith("c"), "c");
}

// A value, and how Python prints it or, where `numpy`, how NumPy prints its lists.
std::pair<Json, std::string> RandomValue(std::mt19937& random, int depth, bool numpy) {
  constexpr std::pair<const char*, const char*> kPieces[] = {
      {"'", "\\'"},     {"\"", "\""},   {"\\", "\\\\"},       {"\n", "\\n"},
      {"é", "é"},       {"NaN", "NaN"}, {"\u00a0", "\\xa0"},  {"\U000e0001", "\\U000e0001"},
      {"None", "None"}, {"], ", "], "}, {"\u2028", "\\u2028"}};
  const unsigned kind = random() % (depth > 0 ? 6 : 4);
  if (kind == 0) return {nullptr, random() % 2 ? "None" : "nan"};
  if (kind == 1) return random() % 2 ? std::pair(Json(true), "True") : std::pair(Json(-2.0), "-2.");
  if (kind < 4) {
    std::string text, printed;
    while (random() % 4) {
      const auto& [piece, escaped] = kPieces[random() % std::size(kPieces)];
      text += piece;
      printed += escaped;
    }
    return {text, "'" + printed + "'"};
  }
  Json value = kind == 4 ? Json::array() : Json::object();
  std::vector<std::string> items;
  for (int i = random() % 4; i > 0; --i) {
    const auto [item, printed] = RandomValue(random, depth - 1, numpy);
    (kind == 4 ? value.emplace_back() : value[absl::StrCat(i)]) = item;
    items.push_back(kind == 4 ? printed : absl::StrFormat("'%d': %s", i, printed));
  }
  if (kind == 5) return {value, "{" + absl::StrJoin(items, ", ") + "}"};
  if (!numpy) return {value, "[" + absl::StrJoin(items, ", ") + "]"};
  return {value, "array([" + absl::StrJoin(items, "\n ") + "], dtype=object)"};
}

TEST(Cells, GiveBackWhatPythonPrintedAndSurviveDamage) {
  std::mt19937 random(4);
  for (int round = 0; round < 2000; ++round) {
    const auto [value, printed] = RandomValue(random, 3, round % 2);
    const std::string cell = "[" + printed + "]";
    ASSERT_EQ(CompactJson(Must(ParseCell(cell, "c"))), "[" + CompactJson(value) + "]") << cell;
    const Json row = {{"a", value}, {"b", nullptr}};
    ASSERT_TRUE(Must(ParseRow("{\"a\": " + CompactJson(value) + ", \"b\": NaN}")) == row) << cell;
    const std::string damaged = Mutate(cell, random);
    if (const auto parsed = ParseCell(damaged, "c"); !parsed.ok()) {
      ASSERT_THAT(parsed, IsBadInput("\"c\"")) << damaged;
    }
    if (const auto format = PromptFormat::Parse(damaged); !format.ok()) {
      ASSERT_THAT(format, IsBadInput("data.prompt_format")) << damaged;
    }
  }
}

}  // namespace
}  // namespace traind
