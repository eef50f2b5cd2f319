// Pairs and labelled answers, from a file to its tokens.

#include <random>
#include <set>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "tests/support/mutate.h"
#include "tests/worker/data/prepare_fixture.h"
#include "worker/data/pairs.h"

namespace traind {
namespace {

using testing::AllOf;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

constexpr char kXOverY[] = "u:q|a:[x|] > u:q|a:[y|]";

class Preferences : public Prepare {
 protected:
  using Cases = std::initializer_list<std::pair<std::string, std::string>>;

  Preferences() {
    options_.row_kind = RowKind::kPair;
    Write("chat_template.jinja",
          "{% for t in tools or [] %}T:{{ t.function.name }};{% endfor %}"
          "{% if mood %}({{ mood }}){% endif %}"
          "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}<over>{% endfor %}"
          "{% if add_generation_prompt %}a:{% endif %}");
  }

  // Rows have ' for ", and a capital after $ for a message.
  static std::string Spelled(std::string_view rows) {
    const std::string text =
        absl::StrReplaceAll(rows, {{"$S", "{'role': 'system', 'content': 's'}"},
                                   {"$P", "{'role': 'user', 'content': 'p'}"},
                                   {"$Q", "{'role': 'user', 'content': 'q'}"},
                                   {"$W", "{'role': 'assistant', 'content': 'w'}"},
                                   {"$X", "{'role': 'assistant', 'content': 'x'}"},
                                   {"$Y", "{'role': 'assistant', 'content': 'y'}"}});
    return absl::StrReplaceAll(text, {{"'", "\""}, {"`", "'"}});
  }

  static std::string Pair(std::string_view prompt, std::string_view chosen,
                          std::string_view rejected) {
    return Spelled(absl::StrFormat("{'prompt': '%s', 'chosen': '%s', 'rejected': '%s'}\n", prompt,
                                   chosen, rejected));
  }

  // With | for the end of a turn, and a line for each row.
  std::string Read(std::string_view rows, const std::string& name = "train.jsonl") {
    request_.train = {FileOf(name, Spelled(rows))};
    const absl::StatusOr<PreparedData> data = PrepareData(request_, model_, options_, nullptr);
    if (!data.ok()) return data.status().ToString();
    data_ = *data;
    report_ = data_.train;
    return absl::StrReplaceAll(absl::StrJoin(ShowFile(request_.train_tokens), "\n"),
                               {{"<over>", "|"}});
  }

  void ExpectRead(Cases cases) {
    for (const auto& [row, shown] : cases) EXPECT_EQ(Read(row), shown) << row;
  }

  void ExpectRefused(Cases cases) {
    for (const auto& [row, cause] : cases) {
      EXPECT_THAT(Run(Spelled(row)), AllOf(IsBadInput("train.jsonl: line 1: "), IsBadInput(cause)))
          << row;
    }
  }
};

TEST_F(Preferences, EveryFormOfAPairGivesTheSameTokens) {
  for (const char* row :
       {"{'prompt': 'q', 'chosen': 'x', 'rejected': 'y'}",
        "{'prompt': [$Q], 'chosen': [$X], 'rejected': [$Y]}",
        "{'prompt': [$Q], 'chosen': 'x', 'rejected': $Y}",
        "{'chosen': [$Q, $X], 'rejected': [$Q, $Y]}",
        "{'chosen': [$Q, $X], 'rejected': [{'role': 'user', 'content': 'q '}, $Y]}",
        "{'prompt': 'q', 'chosen': [$Q, $X], 'rejected': [$Q, $Y], 'messages': [$Q, $X]}",
        "{'prompt_id': 'a', 'chosen': [$Q, $X], 'rejected': [$Q, $Y], 'score_chosen': 8.5}",
        ("{'input': {'messages': [$Q], 'tools': []}, 'preferred_output': [$X], "
         "'non_preferred_output': [$Y]}"),
        "{'messages': [$Q], 'chosen': $X, 'rejected': $Y}",
        ("{'conversations': [{'from': 'human', 'value': 'q'}], 'chosen': {'from': 'gpt', 'value': "
         "'x'}, 'rejected': {'from': 'gpt', 'value': 'y'}}"),
        "{'chosen': [{'from': 'human', 'value': 'q'}, $X], 'rejected': [$Q, $Y], 'question': 'q'}",
        "{'instruction': 'q', 'input': '', 'chosen': 'x', 'rejected': 'y'}",
        "{'instruction': 'q', 'output': ['x', 'y']}",
        "{'instruction': 'q', 'chosen_response': 'x', 'rejected_response': 'y'}",
        "{'system': '', 'question': 'q', 'chosen': 'x', 'rejected': 'y'}",
        "{'Input': 'q', 'Chosen': 'x', 'REJECTED': 'y'}"}) {
    EXPECT_EQ(Read(row), kXOverY) << row;
    EXPECT_THAT(data_.warnings, IsEmpty()) << row;
  }
  EXPECT_EQ(Read("My pairs\nPrompt;Chosen;Rejected\nq;x;y\n", "a.csv"), kXOverY);
  EXPECT_EQ(Read("prompt\tchosen\trejected\nq\t[{`role`: `user`, `content`: `q`}, {`role`: "
                 "`assistant`, `content`: `x`}]\t"
                 "[{`role`: `user`, `content`: `q`}, {`role`: `assistant`, `content`: `y`}]\n",
                 "a.tsv"),
            kXOverY);
}

TEST_F(Preferences, EarlierAnswersAndSettingsBelongToThePromptOfBothSides) {
  const auto both = [](const std::string& prompt) {
    return prompt + "a:[x|] > " + prompt + "a:[y|]";
  };
  ExpectRead(
      {{"{'chosen': [$S, $P, $W, $Q, $X], 'rejected': [$S, $P, $W, $Q, $Y]}",
        both("s:s|u:p|a:w|u:q|")},
       {"{'prompt': 'p', 'chosen': [$P, $W, $Q, $X], 'rejected': [$P, $W, $Q, $Y]}",
        both("u:p|a:w|u:q|")},
       {"{'prompt': [$S, $Q], 'chosen': [$Q, $X], 'rejected': [$Y]}", both("s:s|u:q|")},
       {"{'instruction': 'q', 'history': [['p', 'w']], 'system': 's', 'chosen': 'x', 'rejected': "
        "'y'}",
        both("s:s|u:p|a:w|u:q|")},
       {"{'conversations': [$Q], 'tools': [{'name': 'f'}], 'chosen': $X, 'rejected': $Y}",
        both("T:f;u:q|")},
       {"{'input': {'messages': [$Q], 'tools': [{'function': {'name': 'f'}}]}, 'preferred_output': "
        "[$X], 'non_preferred_output': [$Y]}",
        both("T:f;u:q|")},
       {"{'prompt': 'q', 'chosen': 'x', 'rejected': 'y', 'chat_template_kwargs': {'mood': 'm'}}",
        both("(m)u:q|")}});
  options_.system = "job";
  options_.fields = {{"prompt", "ask"}, {"chosen", "rejected"}, {"rejected", "b.0"}};
  ExpectRead({{"{'ask': 'q', 'rejected': 'x', 'b': ['y']}", both("s:job|u:q|")}});
  options_.fields = {};
  options_.prompt_format = "#{n}";
  ExpectRead({{"{'n': 7, 'chosen': 'x', 'rejected': 'y'}", both("s:job|u:#7|")}});
}

TEST_F(Preferences, TwoTextsArePartedWhereTheyDifferAndNeverFramed) {
  ExpectRead({{"{'chosen': 'It is x.', 'rejected': 'It is y.', 'id': 'a'}",
               "<s>It is[ x.</s>] > <s>It is[ y.</s>]"},
              {"{'chosen': 'abc', 'rejected': 'abcd'}", "<s>ab[c</s>] > <s>ab[cd</s>]"}});
  ExpectRefused({{"{'chosen': 'x', 'rejected': 'y'}", "{prompt: COLUMN}"},
                 {"{'ticket': 'Where is it?', 'chosen': 'Dear Al, x', 'rejected': 'Dear Al, y'}",
                  "{prompt: ticket}"},
                 {"{'prompt': '', 'chosen': 'Dear Al, x', 'rejected': 'Dear Al, y'}", "is blank"}});
}

TEST_F(Preferences, TokenIdsAreTakenAsTheyStandWithNoTokenizer) {
  std::filesystem::remove(folder_ / "tokenizer.json");
  constexpr char kIds[] = "{'prompt_ids': [97], 'chosen_ids': [98, 99], 'rejected_ids': [98]}";
  ExpectRead({{kIds, "a[bc] > a[b]"}});
  EXPECT_EQ(
      std::tuple(report_.rows(), report_.tokens(), report_.trained_tokens(), report_.longest_row()),
      std::tuple(1, 5, 3, 3));
  ExpectRefused(
      {{"{'prompt_ids': [], 'chosen_ids': [5], 'rejected_ids': [6]}", "has no ids"},
       {"{'chosen_ids': [5], 'rejected_ids': [6]}", "\"prompt_ids\" is missing"},
       {"{'prompt_ids': [4], 'chosen_ids': [5], 'rejected_ids': []}", "\"rejected_ids\" is blank"},
       {"{'prompt_ids': [4], 'chosen_ids': [5, -100], 'rejected_ids': [6]}", "token id -100"},
       {"{'prompt_ids': [4], 'chosen_ids': [5], 'rejected_ids': [127]}", "token id 127"}});
  options_.row_kind = RowKind::kLabelled;
  ExpectRead({{kIds, "a[bc]\nBAD a[b]"},
              {"{'prompt_ids': [97], 'completion_ids': [98], 'label': false}", "BAD a[b]"}});
}

TEST_F(Preferences, SidesThatDoNotShareTheirPromptAreRefused) {
  ExpectRefused(
      {{"{'chosen': [$Q, $X], 'rejected': [$P, $Y]}", "differ in message 1"},
       {"{'chosen': [$S, $Q, $X], 'rejected': [$Q, $Y]}", "differ in message 1"},
       {"{'chosen': [$P, $X, $Q, $W], 'rejected': [$P, $Y, $Q, $W]}", "differ in message 2"},
       {"{'chosen': [$Q, $X], 'rejected': [$Q, $X, $P, $Y]}", "differ in message 2"},
       {"{'prompt': 'p', 'chosen': [$Q, $X], 'rejected': [$Q, $Y]}", "{prompt: none}"},
       {"{'prompt': 'q', 'chosen': [$Q, $X], 'rejected': [$P, $Y]}",
        "\"rejected\" is a whole chat"},
       {"{'question': 'p', 'chosen': [$Q, $X], 'rejected': [$Q, $Y]}",
        "\"question\" would not reach"},
       {"{'chosen': [$Q, $X], 'rejected': [$Q, $X, $P]}", "rejected chat ends with a user"},
       {"{'messages': [$Q, $X], 'chosen': $X, 'rejected': $Y}", "the prompt ends with an answer"},
       {"{'chosen': [$X], 'rejected': [$Y]}", "no user's message"},
       {"{'prompt': 'q', 'chosen': 'x', 'rejected': ''}", "\"rejected\" is blank"},
       {"{'prompt': 'q', 'chosen': 'x'}", "\"rejected\" is missing"},
       {"{'prompt': 'q', 'chosen': 'x', 'rejected': [{'role': 'assistant', 'content': 'y', "
        "'weight': 0}]}",
        "with the rejected answer: the last answer is masked"},
       {"{'prompt': ['p', 'q'], 'chosen': ['w', 'x'], 'rejected': ['x', 'y']}", "whole table"}});
  options_.fields = {{"prompt", "none"}};
  ExpectRead({{"{'prompt': 'p', 'chosen': [$Q, $X], 'rejected': [$Q, $Y]}", kXOverY}});
}

TEST_F(Preferences, RowsAndKeysOfAnotherObjectiveAreRefusedWithTheOneToSet) {
  const std::string pair = Pair("q", "x", "y"), plain = "{'prompt': 'q', 'completion': 'x'}";
  const std::string bad = "{'prompt': 'q', 'completion': 'x', 'label': false}";
  ExpectRefused({{plain, "train.objective to sft"}, {bad, "train.objective to kto"}});
  options_.fields = {{"completion", "chosen"}};
  EXPECT_THAT(Run(pair), IsBadInput("name a pair's as chosen and rejected"));
  options_.fields = {};
  options_.row_kind = RowKind::kLabelled;
  ExpectRefused(
      {{plain, "{label: COLUMN}"}, {"{'text': 't', 'label': 1}", "a labelled answer needs"}});
  options_.row_kind = RowKind::kAnswer;
  ExpectRefused(
      {{pair, "train.objective to dpo"},
       {bad, "train.objective to kto"},
       {"{'prompt_ids': [4], 'chosen_ids': [5], 'rejected_ids': [6]}", "train.objective to dpo"},
       {"{'prompt_ids': [4], 'completion_ids': [5], 'label': true}", "train.objective to kto"}});
  options_.fields = {{"prompt", "ask"}};
  ExpectRefused({{"{'ask': 'q', 'chosen': 'x', 'rejected': 'y'}", "train.objective to dpo"}});
  options_.fields = {{"chosen", "a"}};
  EXPECT_THAT(Run(pair), IsBadInput("train.objective to dpo"));
}

TEST_F(Preferences, SupervisedRowsThatMayBePreferencesAreTrainedWithAWarning) {
  options_.row_kind = RowKind::kAnswer;
  ExpectRead({{"{'messages': [$Q, $X], 'chosen': [$Q, $X], 'rejected': [$Q, $Y]}", "u:q|a:[x|]"}});
  EXPECT_THAT(data_.warnings, ElementsAre(HasSubstr("train.objective to dpo")));
  const std::string rows =
      "{'messages': [$Q, $X], 'label': 1}\n{'messages': [$Q, $Y], 'label': 0}\n";
  ExpectRead({{rows, "u:q|a:[x|]\nu:q|a:[y|]"}});
  EXPECT_THAT(data_.warnings,
              ElementsAre(AllOf(HasSubstr("train.objective to kto"), HasSubstr("(line 2)"))));
  ExpectRead({{rows + "{'messages': [$Q, $W], 'label': 2}", "u:q|a:[x|]\nu:q|a:[y|]\nu:q|a:[w|]"}});
  EXPECT_THAT(data_.warnings, IsEmpty());
  options_.fields = {{"prompt", "text"}, {"completion", "label"}};
  ExpectRead({{"{'text': 'q', 'label': false}", "u:q|a:[false|]"}});
  EXPECT_THAT(data_.warnings, IsEmpty());
}

TEST_F(Preferences, LabelsAreReadAsPeopleTypeThem) {
  options_.row_kind = RowKind::kLabelled;
  const auto row = [](std::string_view label) {
    return absl::StrCat("{'prompt': 'q', 'completion': 'x', 'label': ", label, "}");
  };
  for (const char* good : {"true", "1", "1.0", "'TRUE'", "'1'", "' Yes'", "'good'"})
    ExpectRead({{row(good), "u:q|a:[x|]"}});
  for (const char* bad :
       {"false", "0", "'False'", "'0.0'", "'no'", "'BAD '", "'Thumbs Down'", "'👎'"})
    ExpectRead({{row(bad), "BAD u:q|a:[x|]"}});
  for (const char* other : {"2", "-1", "0.5", "null", "''", "'maybe'"})
    ExpectRefused({{row(other), "must be true or false"}});
  ExpectRead({{"{'messages': [$P, $W, $Q, $X], 'label': false}", "BAD u:p|a:w|u:q|a:[x|]"},
              {"{'conversations': [$Q, $X], 'kto_tag': true}", "u:q|a:[x|]"},
              {"{'instruction': 'q', 'output': 'x', 'kto_tag': false}", "BAD u:q|a:[x|]"},
              {Pair("q", "x", "y"), "u:q|a:[x|]\nBAD u:q|a:[y|]"}});
  EXPECT_EQ(std::tuple(report_.rows(), report_.undesirable_rows(), report_.split_rows()),
            std::tuple(2, 1, 1));
  ExpectRefused({{"{'messages': [$Q, $X, $P], 'label': true}", "has no answer to score"}});
  options_.fields = {{"prompt", "ask"}, {"completion", "reply"}, {"label", "Liked?"}};
  EXPECT_EQ(Read("ask,reply,Liked?\nq,x,No\n", "a.csv"), "BAD u:q|a:[x|]");
}

TEST_F(Preferences, EqualAnswersAreLeftOutAndNamedUnlessMostAreEqual) {
  const std::string sound = Pair("q", "x", "y"), tied = Pair("q", "x", "x");
  EXPECT_EQ(Read(sound + tied), kXOverY);
  EXPECT_EQ(report_.tied_pairs(), 1);
  EXPECT_THAT(data_.warnings,
              ElementsAre(AllOf(HasSubstr("train.jsonl: 1 row left out"), HasSubstr("(line 2)"))));
  EXPECT_THAT(Run(tied + sound + tied), AllOf(IsBadInput("(lines 1, 3)"), IsBadInput("Over half")));
  options_.row_kind = RowKind::kLabelled;
  EXPECT_EQ(Read(tied + sound), "u:q|a:[x|]\nBAD u:q|a:[y|]");
}

TEST_F(Preferences, EitherSideMakesAPairTooLong) {
  options_.max_length = 9;
  const std::string sound = Pair("q", "x", "y"), longer = Pair("q", "x", "yyyyy");
  ExpectRefused({{longer, "it has 12 tokens"}});
  options_.overlong = Overlong::kDrop;
  std::string rows = longer;
  for (int row = 0; row < 20; ++row) rows += sound;
  Read(rows);
  EXPECT_EQ(std::tuple(report_.rows(), report_.dropped_rows(), report_.duplicate_rows()),
            std::tuple(20, 1, 19));
  options_.overlong = Overlong::kTruncate;
  EXPECT_EQ(Read(Pair("q", "wwwx", "wwwy") + Pair("q", "xxxx", "yyyyy")),
            "u:q|a:[xxx] > u:q|a:[yyy]");
  EXPECT_EQ(std::tuple(report_.tied_pairs(), report_.truncated_rows(), report_.truncated_tokens()),
            std::tuple(1, 1, 5));
  EXPECT_THAT(data_.warnings,
              Contains(HasSubstr("same once truncated to data.max_length (9) (line 1)")));
  EXPECT_THAT(Run(Pair("q", "wwwx", "wwwy")), IsBadInput("raise data.max_length"));
  ExpectRefused({{Pair("qqqq", "x", "y"), "truncation leaves it no token"},
                 {Pair(std::string(100000, 'q'), "x", "y"), "truncation leaves it no token"}});
  options_.skip_bad_rows = true;
  EXPECT_EQ(Read(Pair("qqqq", "x", "y") + sound), kXOverY);
  EXPECT_EQ(report_.skipped_rows(), 1);
}

TEST_F(Preferences, LabelsOnAnotherScaleAreNeverSkipped) {
  options_.row_kind = RowKind::kLabelled;
  options_.skip_bad_rows = true;
  EXPECT_THAT(Run(Spelled("{'prompt': 'p', 'completion': 'x', 'label': 1}\n"
                          "{'prompt': 'q', 'completion': 'y', 'label': 5}\n")),
              IsBadInput("must be true or false"));
}

std::string Transcript(std::string_view question, std::string_view answer) {
  return absl::StrCat("\\n\\nHuman: ", question, "\\n\\nAssistant: ", answer);
}

std::string TranscriptPair(const std::string& chosen, const std::string& rejected) {
  return absl::StrCat(R"({"chosen": ")", chosen, R"(", "rejected": ")", rejected, "\"}\n");
}

TEST_F(Preferences, TranscriptsOfDifferentQuestionsAreRefused) {
  options_.use_template = false;
  EXPECT_THAT(Run(TranscriptPair(Transcript("what", "x"), Transcript("who", "y"))),
              IsBadInput("do not share their prompt"));
  // An answer may run on into made-up turns.
  EXPECT_OK(Run(TranscriptPair(Transcript("q", "x"), Transcript("q", "y" + Transcript("p", "w")))));
}

TEST_F(Preferences, TranscriptsOfOneQuestionAreHeldOutTogetherHoweverTheirAnswersOpen) {
  options_.use_template = false;
  std::string rows;
  for (int row = 0; row < 60; ++row) {
    const std::string question = absl::StrCat(row % 20), opening(row / 20, 'w');
    rows +=
        TranscriptPair(Transcript(question, opening + "x"), Transcript(question, opening + "y"));
  }
  request_.eval_fraction = 0.25;
  ASSERT_OK(Run(rows));
  std::set<std::string> questions;
  for (const std::string& row : ShowFile(request_.eval_tokens)) {
    questions.insert(row.substr(0, row.find("Assistant")));
  }
  EXPECT_EQ(questions.size(), 5);
}

TEST_F(Preferences, RowsWithOnePromptAreHeldOutTogether) {
  std::string rows;
  for (int row = 0; row < 60; ++row)
    rows += Pair(absl::StrCat(row % 20), absl::StrCat("x", row), "y");
  request_.eval_fraction = 0.25;
  std::vector<int64_t> pieces;
  request_.on_eval_row = [&](const SourceRow& row) {
    pieces.push_back(row.pieces);
    return absl::OkStatus();
  };
  for (const auto& [kind, each] : {std::pair(RowKind::kPair, 1), {RowKind::kLabelled, 2}}) {
    options_.row_kind = kind;
    pieces.clear();
    ASSERT_OK(Run(rows));
    EXPECT_EQ(pieces, std::vector<int64_t>(15, each));
    std::set<std::string> prompts;
    for (const std::string& row : ShowFile(request_.eval_tokens)) {
      prompts.insert(row.substr(row.find("u:"), row.find('[') - row.find("u:")));
    }
    EXPECT_EQ(prompts.size(), 5);
  }
  EXPECT_EQ(std::tuple(data_.train.undesirable_rows(), data_.eval->undesirable_rows()),
            std::tuple(45, 15));
  EXPECT_THAT(Run(Pair("q", "x", "y") + Pair("q", "w", "y")), IsBadInput("two different prompts"));
}

TEST_F(Preferences, APairIsACopyOnlyIfBothItsSidesAre) {
  const std::string rows = Pair("q", "x", "y") + Pair("q", "x", "w");
  request_.eval = {FileOf("eval.jsonl", rows + Pair("q", "x", "z") + Pair("q", "y", "x"))};
  ASSERT_OK(Run(rows));
  EXPECT_EQ(
      std::tuple(data_.train.duplicate_rows(), data_.eval->overlapping_rows(), data_.eval->rows()),
      std::tuple(0, 2, 2));
}

TEST(MakePair, ATokenThatSpansThePromptsEndMovesTheStartOfBothAnswers) {
  const Example pair =
      MakePair({{1, 2, 3}, {kUntrained, kUntrained, 3}}, {{1, 4, 5}, {kUntrained, 4, 5}});
  EXPECT_THAT(pair.labels, ElementsAre(kUntrained, 2, 3));
  EXPECT_THAT(pair.rejected_labels, ElementsAre(kUntrained, 4, 5));
}

TEST_F(Preferences, WhateverIsKeptOfDamagedRowsHasAPromptAndAnswersThatDiffer) {
  const char* rows[] = {
      "{'prompt': 'q', 'chosen': [$Q, $X], 'rejected': [$Q, $Y], 'messages': [$Q, $X]}",
      "{'chosen': [$S, $P, $W, $Q, $X], 'rejected': [$S, $P, $W, $Q, $Y]}",
      "{'input': {'messages': [$Q]}, 'preferred_output': [$X], 'non_preferred_output': [$Y]}",
      "{'chosen': 'a b c', 'rejected': 'a b d'}",
      "{'instruction': 'q', 'output': ['x', 'y'], 'history': [['p', 'w']]}",
      "{'prompt_ids': [4, 5], 'chosen_ids': [6], 'rejected_ids': [7, 8]}"};
  std::mt19937 random(19);
  std::string file = Pair("q", "x", "y");
  for (int round = 0; round < 3000; ++round) {
    std::string row = Mutate(Spelled(rows[round % std::size(rows)]), random);
    std::erase_if(row, [](char c) { return c < ' ' || c > '~'; });
    file += row + "\n";
  }
  options_.skip_bad_rows = true;
  ASSERT_OK(Run(file));
  const TokenFile tokens = Must(TokenFile::Open(request_.train_tokens));
  EXPECT_GT(tokens.size(), 100);
  for (int64_t index = 0; index < tokens.size(); ++index) {
    const Example pair = Must(tokens.Read(index));
    const int64_t prompt = pair.PromptLength();
    ASSERT_TRUE(pair.is_pair() && prompt > 0 && prompt == pair.Rejected().PromptLength());
    ASSERT_TRUE(IsTiedWithin(pair, prompt) && pair.ids != pair.rejected_ids);
    ASSERT_TRUE(pair.CountTrained() > 0 && pair.Rejected().CountTrained() > 0);
  }
}

}  // namespace
}  // namespace traind
