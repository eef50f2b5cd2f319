#include <algorithm>
#include <random>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "job/scoring/documents.h"
#include "job/scoring/scorer.h"
#include "job/scoring/values.h"
#include "tests/support/mutate.h"
#include "tests/support/testing.h"

namespace traind::scoring {
namespace {

using nlohmann::json;
using Random = std::mt19937;

v1::Prediction Answer(const std::string& expected, const std::string& predicted,
                      bool cut_off = false) {
  v1::Prediction answer;
  answer.set_expected(expected);
  answer.set_predicted(predicted);
  answer.set_cut_off(cut_off);
  answer.set_correct(expected == predicted && !cut_off);
  return answer;
}

v1::PredictionScores ScoresOf(const std::vector<v1::Prediction>& rows) {
  Scorer scorer;
  for (const v1::Prediction& row : rows) scorer.Add(row);
  return scorer.scores();
}

TEST(ScorerTest, LabelsAreCountedAsDefinedInAnyOrder) {
  const std::string kTexts[] = {"billing", "Billing", " billing", "", "登录", "no idea"};
  for (int seed = 0; seed < 200; ++seed) {
    Random random(seed);
    std::vector<v1::Prediction> rows;
    for (int count = 1 + random() % 40; count > 0; --count) {
      const std::string& expected = kTexts[random() % 5];
      rows.push_back(
          Answer(expected, random() % 2 ? expected : kTexts[random() % 6], random() % 9 == 0));
    }
    const auto count = [&](auto holds) -> double { return std::ranges::count_if(rows, holds); };
    const v1::PredictionScores scores = ScoresOf(rows);
    EXPECT_EQ(scores.exact_match(), count(&v1::Prediction::correct) / rows.size());
    EXPECT_EQ(scores.cut_off(), count(&v1::Prediction::cut_off));
    std::set<std::string> labels;
    for (const v1::LabelScore& label : scores.labels()) {
      const std::string& text = *labels.insert(label.label()).first;
      const double right =
          count([&](auto& row) { return row.correct() && row.expected() == text; });
      const double said =
          count([&](auto& row) { return !row.cut_off() && row.predicted() == text; });
      EXPECT_EQ(label.count(), count([&](auto& row) { return row.expected() == text; }));
      EXPECT_EQ(label.predicted(), said);
      EXPECT_EQ(label.recall(), right / label.count());
      EXPECT_EQ(label.has_precision() ? label.precision() : -1, said > 0 ? right / said : -1);
    }
    EXPECT_EQ(count([&](auto& row) { return labels.contains(row.expected()); }), rows.size());
    EXPECT_EQ(scores.not_a_label(),
              count([&](auto& row) { return row.cut_off() || !labels.contains(row.predicted()); }));
    std::ranges::shuffle(rows, random);
    EXPECT_EQ(ScoresOf(rows).SerializeAsString(), scores.SerializeAsString());
  }
}

TEST(ScorerTest, AnswersThatDoNotRepeatOrAreManyAreNoLabels) {
  const auto labels = [](int distinct, int each, const std::string& text) {
    std::vector<v1::Prediction> rows;
    for (int i = 0; i < distinct * each; ++i)
      rows.push_back(Answer(absl::StrCat(text, i / each), ""));
    return ScoresOf(rows).labels_size();
  };
  EXPECT_EQ(labels(3, 1, "word"), 3);
  EXPECT_EQ(labels(3, 1, "a whole sentence, which is no label"), 0);
  EXPECT_EQ(labels(77, 1, "word"), 0);
  EXPECT_EQ(labels(77, 2, "word"), 77);
  EXPECT_EQ(labels(201, 2, "word"), 0);
}

TEST(ScorerTest, EveryAnswerOfARowIsScoredAndTheRowOnce) {
  v1::Prediction row = Answer("Done.", "No.");
  *row.add_answers() = Answer(R"({"a": 1, "b": 2})", R"({"b":2.0,"a":1})");
  *row.add_answers() = Answer("Done.", "No.");
  const v1::PredictionScores scores = ScoresOf(
      {row, Answer("[1]", "[2]"), Answer("[1]", "```json\n[1]\n```"), Answer("[1]", "[1]")});
  EXPECT_EQ(scores.exact_match(), 0.25);
  EXPECT_EQ(scores.answers(), 5);
  EXPECT_EQ(scores.json().count(), 4);
  EXPECT_EQ(scores.json().parsed(), 0.75);
  EXPECT_EQ(scores.json().equal(), 0.5);
  EXPECT_FALSE(scores.has_tool_calls());
}

json RandomValue(Random& random, int depth) {
  const char* kWords[] = {"Paris", "a, b: {c}", "two\nlines", "say \"hi\"", "é"};
  const int kind = random() % (depth > 0 ? 6 : 4);
  if (kind == 0) return kWords[random() % 5];
  if (kind == 1) return static_cast<int>(random() % 100) - 50;
  if (kind == 2) return random() % 2 == 0;
  if (kind == 3) return random() % 8 + 0.5;
  json value = kind == 4 ? json::array() : json::object();
  for (int count = random() % 3; count > 0; --count) {
    (kind == 4 ? value.emplace_back() : value[absl::StrCat("k", count)]) =
        RandomValue(random, depth - 1);
  }
  return value;
}

std::string GemmaText(const json& value) {
  if (value.is_string()) return "<|\"|>" + value.get<std::string>() + "<|\"|>";
  if (!value.is_structured()) return value.dump();
  std::vector<std::string> items;
  for (const auto& [key, item] : value.items()) {
    items.push_back((value.is_object() ? key + ":" : "") + GemmaText(item));
  }
  const std::string joined = absl::StrJoin(items, ",");
  return value.is_object() ? "{" + joined + "}" : "[" + joined + "]";
}

// One call as each family writes it. tests/e2e/test_eval.py has the templates' own text.
std::vector<std::string> Written(const std::string& name, const json& arguments, int indent) {
  const std::string text = arguments.dump(indent), id = absl::StrCat("abcdefgh", indent + 1);
  const std::string object = json{{"name", name}, {"arguments", arguments}}.dump(indent);
  std::string tags;
  for (const auto& [key, value] : arguments.items()) {
    absl::StrAppend(&tags, "<parameter=", key, ">\n",
                    value.is_string() ? value.get<std::string>() : value.dump(indent),
                    "\n</parameter>\n");
  }
  return {"Let me see.\n<tool_call>\n" + object + "\n</tool_call>",
          "<tool_call>\n<function=" + name + ">\n" + tags + "</function>\n</tool_call>",
          "<|tool_call>call:" + name + GemmaText(arguments) + "<tool_call|>",
          "[TOOL_CALLS] [" + object + "]",
          "[TOOL_CALLS]" + name + "[CALL_ID]" + id + "[ARGS]" + text,
          " to=functions." + name + "<|channel|>commentary json<|message|>" + text,
          "<|channel|>commentary to=functions." + name + " <|constrain|>json<|message|>" + text,
          "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>" + name +
              "\n```json\n" + text + "\n```<｜tool▁call▁end｜>",
          json{{"name", name}, {"parameters", arguments}}.dump(indent),
          "<|python_tag|>" + object};
}

TEST(ValuesTest, EachFormOfACallGivesItsValueAndNoDamageThrows) {
  int refused = 0;
  for (int seed = 0; seed < 60; ++seed) {
    Random random(seed);
    json arguments = json::object();
    for (int i = random() % 4; i > 0; --i) arguments[absl::StrCat("p", i)] = RandomValue(random, 2);
    for (const std::string& text : Written("get_weather", arguments, seed % 3 - 1)) {
      const std::optional<Parsed> parsed = ParseToolCalls(text);
      ASSERT_TRUE(parsed) << text;
      EXPECT_EQ(parsed->value, json::array({json::array({"get_weather", arguments})})) << text;
      EXPECT_FALSE(ParseToolCalls(text.substr(0, random() % text.size()))) << text;
      for (int i = 0; i < 5; ++i) refused += !ParseToolCalls(Mutate(text, random));
    }
  }
  EXPECT_GT(refused, 0);
}

TEST(ValuesTest, CallsAreEqualOnlyInOneFormAndOrder) {
  const std::string f = Written("f", {{"n", 1}}, -1)[0], g = Written("g", {{"n", 1}}, -1)[0];
  const v1::ValueScore score =
      ScoresOf({Answer(f + g, Written("f", {{"n", 1.0}}, 2)[0] + g), Answer(f + g, g + f),
                Answer(f, Written("f", {{"n", "1"}}, -1)[0]),
                Answer(f, Written("f", {{"n", 1}}, -1)[1]), Answer(f, f + "<tool_call>{"),
                Answer("No call.", f)})
          .tool_calls();
  EXPECT_EQ(score.count(), 5);
  EXPECT_EQ(score.parsed(), 0.6);
  EXPECT_EQ(score.equal(), 0.2);
  EXPECT_EQ(ParseToolCalls(R"(<|python_tag|>search.call(q="a, b", n="1"))")->value,
            json::parse(R"([["search", {"q": "a, b", "n": "1"}]])"));
  EXPECT_FALSE(ParseJsonAnswer(std::string(100'000, '[') + std::string(100'000, ']')));
}

TEST(DocumentsTest, ALineKeepsItsTextAndHasNothingForATerminal) {
  const std::string text = "登录 \x1b[2J \x7f \u009b \u2028 \u202e\u202c\n\"";
  const std::string line = PredictionLine(Answer(text, "x"));
  EXPECT_EQ(json::parse(line)["expected"], text);
  EXPECT_THAT(line, testing::HasSubstr(R"(登录 \u001b[2J \u007f \u009b \u2028 \u202e\u202c\n\")"));
}

}  // namespace
}  // namespace traind::scoring
