#include "worker/data/prepare.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/status_macros.h"
#include "plan/token_file.h"
#include "tests/support/mutate.h"
#include "tests/support/testing.h"
#include "tests/worker/data/prepare_fixture.h"
#include "worker/data/report/template_names.h"
#include "worker/data/text/text_codec.h"
#include "worker/data/text/tokenizer_export.h"

namespace traind {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr char kPair[] = R"({"prompt": "Hi", "completion": "Yo"})"
                         "\n";

std::string Repeat(const std::string& text, int times) {
  std::string repeated;
  for (int i = 0; i < times; ++i) repeated += text;
  return repeated;
}

MATCHER_P2(IsUnread, name, rows, "") { return arg.name() == name && arg.rows() == rows; }

TEST_F(Prepare, AnAnswerAndItsEndOfTurnAreTrainedAndNothingAfter) {
  EXPECT_THAT(Show(kPair), ElementsAre("<s>u:Hi<over>;a:[Yo<over>];"));
  EXPECT_EQ(std::tuple(report_.rows(), report_.tokens(), report_.trained_tokens()),
            std::tuple(1, 13, 3));
  EXPECT_THAT(report_.reading(), HasSubstr("a user and an assistant turn"));
}

TEST_F(Prepare, WithoutATemplateThereIsOneBosAndATrainedEnd) {
  options_.use_template = false;
  EXPECT_THAT(Show(kPair + std::string(R"({"text": "<s>abcd</s>"})")),
              ElementsAre("<s>Hi[Yo</s>]", "[<s>abcd</s>]"));
}

TEST_F(Prepare, AnswersInAPromptOrOfWeightZeroAreOnlyContext) {
  const std::string turns =
      R"({"role": "user", "content": "q"}, {"role": "assistant", "content": "x")";
  EXPECT_THAT(Show(R"({"completion": [{"role": "assistant", "content": "y"}], "prompt": [)" +
                   turns + "}]}\n" +  //
                   R"({"messages": [)" + turns + R"(, "weight": 0}, )" + turns + "}]}"),
              ElementsAre("<s>u:q<over>;a:x<over>;a:[y<over>];",
                          "<s>u:q<over>;a:x<over>;u:q<over>;a:[x<over>];"));
}

TEST_F(Prepare, NamedFieldsOutrankTheUsualOnes) {
  options_.fields = {{"prompt", "q"}, {"completion", "a"}};
  EXPECT_THAT(Show(R"({"q": "1", "a": "2", "messages": []})"),
              ElementsAre(HasSubstr("a:[2<over>]")));
  EXPECT_THAT(Run(kPair), IsBadInput(R"(line 1: data.fields names the column "a")"));
  options_.fields = {{"question", "prompt"}};
  EXPECT_THAT(Run(kPair), IsBadInput(R"(data.fields has the key "question")"));
}

TEST_F(Prepare, TokenIdsNeedNoTokenizer) {
  std::filesystem::remove(folder_ / "tokenizer.json");
  EXPECT_THAT(Show(R"({"input_ids": [65, 66, 67], "labels": [-100, -100, 67]})"),
              ElementsAre("AB[C]"));
  EXPECT_FALSE(report_.has_text());
  EXPECT_THAT(Run(kPair), IsBadInput("has no tokenizer.json"));
}

TEST_F(Prepare, TheTemplateSeesTheJobsTimeRatherThanTheClock) {
  options_.custom_templates["default"] = "{{ strftime_now('%Y-%m-%d') }}" + std::string(kTemplate);
  options_.now = 86'400;
  EXPECT_THAT(Show(kPair), ElementsAre(testing::StartsWith("1970-01-02<s>")));
}

TEST_F(Prepare, ABadRowIsNamedByItsLineWithItsCause) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"prompt": "a", "completion": "b")", "not valid JSON at column"},
      {"{\"text\": \"caf\xe9\"}", "UTF-8"},
      {R"([{"text": "a"}])", "expected a JSON object"},
      {R"({"question": "a", "answer": "b"})", "data.fields"},
      {R"({"text": {"a": 4}})", "must be a string"},
      {R"({"messages": [{"role": "user", "content": "a"}]})", "no token to train"},
      {R"({"input_ids": [1, 2], "labels": [1, -100]})", "no token to train"},
      {R"({"messages": [{"role": "narrator", "content": "a"}]})", R"("narrator")"},
      {R"({"messages": [{"role": "user", "content": null}]})", "no content"},
      {R"({"messages": [{"role": "user", "content": [{"type": "image"}]}]})", "only text"},
      {R"({"prompt": "a", "completion": "b", "tools": [{"name": "fly"}]})", R"(the tool "fly")"},
      {R"({"input_ids": [1, 127]})", "token id 127"},
      {R"({"input_ids": [1, 4294967297]})", "no token id"},
      {R"({"input_ids": [1, 2], "labels": [1, -1]})", "label -1"},
      {R"({"input_ids": [1, 2], "labels": [1]})", "2 ids and 1 labels"},
      {R"({"input_ids": [1, 2, 3], "attention_mask": [1, 0, 1]})", "padding"},
  };
  for (const auto& [row, cause] : cases) {
    const auto report = Run(absl::StrCat(kPair, "\n", row, "\n", kPair, "also bad\n"));
    EXPECT_THAT(report, IsBadInput("train.jsonl: line 3: ")) << row;
    EXPECT_THAT(report, IsBadInput(cause)) << row;
  }
}

TEST_F(Prepare, OverlongRowsAreDroppedAndNamedUpToFivePercent) {
  options_.max_length = 13;
  options_.overlong = Overlong::kDrop;
  const std::string overlong = R"({"prompt": "Hi", "completion": "Yo!"})"
                               "\n";
  EXPECT_EQ(Show(overlong + Repeat(kPair, 19)).size(), 19);
  EXPECT_EQ(report_.dropped_rows(), 1);
  EXPECT_THAT(data_.warnings, ElementsAre(HasSubstr("data.max_length (13) (line 1)")));
  EXPECT_THAT(Run(overlong + Repeat(kPair, 18)), IsBadInput("more than 5%"));
  options_.overlong = Overlong::kFail;
  EXPECT_THAT(Run(kPair + overlong), IsBadInput("line 2: it has 14 tokens"));
}

TEST_F(Prepare, UnderTheModelsContextNoRowIsDroppedAndTextIsStillCut) {
  options_.max_length = 3000;
  options_.max_length_is_context = true;
  const auto row = [](const char* start, int size) {
    return absl::StrCat("{", start, ": \"", std::string(size, 'x'), "\"}\n");
  };
  const char* pair = R"("prompt": "Hi", "completion")";
  EXPECT_EQ(Must(Run(row(pair, 2500))).longest_row(), 2511);
  EXPECT_EQ(Must(Run(row(R"("text")", 2500))).longest_row(), 2048);
  const auto refused = Run(Repeat(row(pair, 3000), 25) + row(pair, 3100));
  EXPECT_THAT(refused, IsBadInput("line 1: it has 3011 tokens, more than the model's context"));
  EXPECT_THAT(refused, IsBadInput("the longest has 3111 tokens"));
}

TEST_F(Prepare, EachSequenceOfAPackedRowIsJudgedAlone) {
  options_.max_length = 2;
  EXPECT_THAT(Show(R"({"input_ids": [65, 66, 67, 68, 69], "seq_lengths": [2, 2, 1]})"),
              ElementsAre("[AB]", "[CD]"));
  EXPECT_THAT(Run(R"({"input_ids": [65, 66, 67, 68, 69], "seq_lengths": [2, 3]})"),
              IsBadInput("it has 3 tokens"));
}

TEST_F(Prepare, UnreadColumnsAreCountedAndASettingThatNoRowUsesIsRefused) {
  options_.custom_templates["default"] = absl::StrCat("{{ messages[0].tone }}", kTemplate);
  const auto chat = [](const char* keys) {
    return absl::StrCat(R"({"id": 1, "completion": "x", "prompt": [{"role": "user", )", keys,
                        R"(, "content": "q"}]})", "\n");
  };
  EXPECT_THAT(Must(Run(chat(R"("tone": "dry")") + chat(R"("at": 3)"))).unread(),
              ElementsAre(IsUnread("id", 2), IsUnread("messages[].at", 1)));
  EXPECT_THAT(Run(kPair + chat(R"("context": "c")")), IsBadInput("line 2: a message has the key"));
  options_.fields = {{"tools", "fns"}};
  EXPECT_THAT(Run(kPair), IsBadInput("data.fields has {tools: fns}"));
  EXPECT_OK(Run(kPair + std::string(R"({"prompt": "q", "completion": "x", "fns": []})")));
  options_.fields = {};
  options_.system = "Be brief.";
  EXPECT_THAT(Run(R"({"text": "a"})"), IsBadInput("data.system"));
}

TEST_F(Prepare, AMissingMappingOrTemplateIsSaidOnceWithNoAdviceToSkip) {
  options_.use_template = false;
  const std::pair<std::string, const char*> cases[] = {
      {R"({"q": "a", "r": "b"})"
       "\n"
       R"({"q": "a", "r": null})"
       "\n",
       "map its own names"},
      {R"({"text": "a"})"
       "\n"
       R"({"system": "s", "prompt": "a", "completion": "b"})"
       "\n",
       "need a chat template"}};
  for (const auto& [rows, cause] : cases) {
    const std::string message(Run(Repeat(rows, 30)).status().message());
    EXPECT_THAT(message, HasSubstr(cause));
    EXPECT_EQ(message.find(cause), message.rfind(cause)) << message;
    EXPECT_THAT(message, testing::Not(HasSubstr("skip")));
  }
}

TEST_F(Prepare, SkippingNeverCoversAMissingOrUnusableTemplate) {
  options_.skip_bad_rows = true;
  const std::string text = "{\"text\": \"a\"}\n";
  options_.custom_templates["default"] =
      "{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}";
  EXPECT_THAT(Run(text + kPair), IsBadInput("line 2: the chat template ends a turn with"));
  options_.custom_templates.clear();
  std::filesystem::remove(folder_ / "chat_template.jinja");
  Write("tokenizer_config.json", R"({"eos_token": "</s>"})");
  for (const char* row : {kPair, R"({"instruction": "a", "output": "b"})",
                          R"({"system": "s", "prompt": "a", "completion": "b"})"}) {
    EXPECT_THAT(Run(text + row), IsBadInput("set data.template to")) << row;
  }
}

TEST_F(Prepare, AMisspeltColumnIsSaidOnce) {
  options_.fields = {{"prompt", "prompt"}, {"completion", "anser"}};
  for (const bool skips : {false, true}) {
    options_.skip_bad_rows = skips;
    const std::string message(Run(Repeat(kPair, 30)).status().message());
    EXPECT_THAT(message, HasSubstr(R"(data.fields names the column "anser", which is absent)"));
    EXPECT_THAT(message, testing::Not(HasSubstr("also")));
  }
}

TEST_F(Prepare, BlankTextsAreDroppedUpToHalfOfTheRows) {
  const std::string rows = R"({"text": " \n"} {"text": "a"} {"text": null} {"text": "b"} )";
  const std::string lines = absl::StrReplaceAll(rows, {{"} ", "}\n"}});
  EXPECT_THAT(Show(lines), ElementsAre("[<s>a</s>]", "[<s>b</s>]"));
  EXPECT_EQ(std::tuple(report_.dropped_rows(), report_.skipped_rows()), std::tuple(2, 0));
  EXPECT_THAT(Run(lines + R"({"text": ""})"), IsBadInput("blank in 3 of its 5 rows"));
}

TEST_F(Prepare, WhatOnlyATemplateCouldReadIsPrintedListedOrRefused) {
  options_.custom_templates["default"] = absl::StrCat(
      "{{ mood }} documents {% for tool in [] %}{{ tool.name }}{% endfor %}", kTemplate);
  const auto row = [](const char* arguments, const char* keys = "") {
    return absl::StrCat(R"({"prompt": "q", "completion": [{"role": "assistant", )", keys,
                        R"("content": "x"}], "chat_template_kwargs": {)", arguments, "}}\n");
  };
  const std::string sound =
      row(R"("mood": "dry", "think": false, "documents": [], "rules": "")", R"("name": "Al", )");
  EXPECT_THAT(Must(Run(sound)).unread(), ElementsAre(IsUnread("chat_template_kwargs.think", 1),
                                                     IsUnread("messages[].name", 1)));
  EXPECT_THAT(Run(row("", R"json("function_calls": "f()", )json")), IsBadInput("function_calls"));
  EXPECT_THAT(Run(row(R"("rules": "Be a pirate.")")), IsBadInput("{rules: none}"));
  const std::string documents = sound + row(R"("documents": [{"text": "d"}])");
  EXPECT_THAT(Run(documents), IsBadInput(R"(line 2: it sets the variable "documents")"));
  options_.fields = {{"documents", "none"}};
  EXPECT_OK(Run(documents));
}

TEST(TemplateNames, VariablesAreTheBareWordsWithinTags) {
  const std::string source = R"(a {# {{ b }} #}{{ {'c\'}}': {"d": e}} ~ f.g }} h {%- if i %}j)";
  EXPECT_THAT(VariablesOf(source), ElementsAre("e", "f", "i", "if"));
  EXPECT_THAT(VariablesOf("{{ a1[0] }}"), ElementsAre("a1"));
  std::mt19937 random(8);
  for (int round = 0; round < 1000; ++round) {
    const std::string damaged = Mutate(source, random);
    for (const std::string_view name : VariablesOf(damaged)) {
      ASSERT_THAT(std::string(name), testing::MatchesRegex("[A-Za-z0-9_]+"));
    }
  }
}

TEST_F(Prepare, ARowThatTruncationLeavesWithNoLabelIsRefused) {
  options_.max_length = 10;
  options_.overlong = Overlong::kTruncate;
  const std::string long_prompt = R"({"prompt": "Hello", "completion": "Yo"})";
  EXPECT_THAT(Show(kPair), ElementsAre("<s>u:Hi<over>;a:[Y]"));
  EXPECT_THAT(data_.warnings, ElementsAre(HasSubstr("1 row truncated")));
  EXPECT_THAT(Run(kPair + long_prompt), IsBadInput("line 2: truncation leaves it no token"));
  EXPECT_THAT(Run("\n\n"), IsBadInput("has no rows"));
}

TEST_F(Prepare, AHugeRowIsTruncatedOrRefusedByItsStart) {
  options_.max_length = 4;
  options_.overlong = Overlong::kTruncate;
  options_.use_template = false;
  const auto row = [](size_t size) {
    return R"({"prompt": "q", "completion": ")" + std::string(size, 'x') + "\"}";
  };
  EXPECT_THAT(Show(row(4'000'000)), ElementsAre("<s>q[xx]"));
  EXPECT_THAT(Run(row(17'000'000)), IsBadInput("line 1: longer than the limit of 16 MiB"));
}

TEST_F(Prepare, TheFirstTwentyBadRowsAreListedAtOnceOrSkipped) {
  const std::string rows = Repeat(kPair + std::string("{\"prompt\": \"a\"}\n[1]\n"), 15);
  const std::string message(Run(rows).status().message());
  EXPECT_EQ(std::ranges::count(message, '\n'), 2);
  EXPECT_THAT(message, testing::StartsWith("train.jsonl: line 2: "));
  EXPECT_THAT(message, HasSubstr("line 3: expected a JSON object, not [1] (also lines 6, 9, "));
  EXPECT_THAT(message,
              testing::EndsWith(
                  "30)\nthose are the first 20 bad rows; mend them, or set data.on_error to skip"));

  options_.skip_bad_rows = true;
  EXPECT_EQ(Show(rows).size(), 15);
  EXPECT_EQ(std::tuple(report_.skipped_rows(), report_.files(0).rows()), std::tuple(30, 45));
  ASSERT_EQ(report_.bad_rows().size(), 20);
  EXPECT_EQ(report_.bad_rows(19).place(), "train.jsonl:30");
  EXPECT_THAT(data_.warnings, ElementsAre(HasSubstr("30 rows skipped")));
  EXPECT_THAT(Run("{}\n"), IsBadInput("no row is left"));
}

TEST_F(Prepare, SkippingHidesNeitherACutOffFileNorABrokenTokenizer) {
  const std::string cut_off = kPair + std::string("{}\n{\"text\": \"a");
  EXPECT_THAT(Run(cut_off), IsBadInput("line 2: "));
  options_.skip_bad_rows = true;
  EXPECT_THAT(Run(cut_off), IsBadInput("train.jsonl: line 3: the file is cut off"));
  Write("tokenizer.json", "{}");
  EXPECT_THAT(Run(R"({"input_ids": [1, 2]})" + ("\n" + std::string(kPair))),
              IsBadInput("is not a tokenizer"));
}

TEST_F(Prepare, FilesAreReadInOrderAndWarningsNameTheirs) {
  request_.train = {FileOf("b.csv", "text\none\n"), FileOf("none.jsonl", ""),
                    FileOf("a.json", R"([{"text": "two"},)"
                                     "\n"
                                     R"({"text": []}])")};
  options_.skip_bad_rows = true;
  data_ = Must(PrepareData(request_, model_, options_, nullptr));
  const v1::DataReport& report = data_.train;
  EXPECT_THAT(ShowFile(request_.train_tokens), ElementsAre("[<s>one</s>]", "[<s>two</s>]"));
  EXPECT_THAT(data_.warnings, ElementsAre(HasSubstr("a.json:2"), "none.jsonl has no rows"));
  EXPECT_EQ(std::tuple(report.files(2).format(), report.files(2).rows()), std::tuple("JSON", 2));
}

TEST_F(Prepare, TheReportCountsLengthsDuplicatesOverlapAndWhatIsCut) {
  options_.max_length = 30;
  options_.overlong = Overlong::kTruncate;
  const auto row = [](int length) {
    return R"({"prompt": "Hi", "completion": ")" + std::string(length - 11, 'x') + "\"}\n";
  };
  request_.eval = {FileOf("eval.jsonl", row(12) + row(14))};
  const v1::DataReport report = Must(Run(Repeat(row(12), 3) + row(13) + row(37)));
  EXPECT_EQ(std::tuple(report.duplicate_rows(), report.truncated_tokens()), std::tuple(2, 7));
  ASSERT_EQ(report.lengths().size(), 10);
  const auto bucket = [&](int index) {
    const v1::LengthBucket& found = report.lengths(index);
    return std::tuple(found.min_tokens(), found.max_tokens(), found.rows());
  };
  EXPECT_THAT(bucket(0), testing::FieldsAre(12, 12, 3));
  EXPECT_THAT(bucket(1), testing::FieldsAre(13, 14, 1));
  EXPECT_THAT(bucket(9), testing::FieldsAre(29, 30, 1));
  EXPECT_EQ(data_.eval->overlapping_rows(), 1);
  EXPECT_THAT(data_.warnings,
              ElementsAre(HasSubstr("1 row truncated"), HasSubstr("1 of the 2 evaluation rows")));
  EXPECT_THAT(ShowFile(request_.eval_tokens), ElementsAre(HasSubstr("[xxx<over>]")));
  EXPECT_THAT(data_.added_tokens, ElementsAre(std::pair(kBos, "<s>"), std::pair(kOver, "<over>")));
}

TEST_F(Prepare, AnEvaluationOfTrainingRowsAloneMustBeAskedFor) {
  request_.eval = {FileOf("eval.jsonl", kPair)};
  EXPECT_THAT(Run(kPair), IsBadInput("data.eval_overlap"));
  options_.drop_eval_overlap = false;
  ASSERT_OK(Run(kPair));
  EXPECT_EQ(std::tuple(data_.eval->rows(), data_.eval->overlapping_rows()), std::tuple(1, 1));
}

TEST_F(Prepare, AShareIsHeldOutWhateverTheOrderAndEqualRowsStayTogether) {
  std::mt19937 random(9);
  std::vector<std::string> rows;
  for (int i = 0; i < 200; ++i) {
    rows.push_back(absl::StrCat(R"({"id": )", i, R"(, "text": ")", random() % 120, "\"}\n"));
  }
  std::vector<std::string> all = Show(absl::StrJoin(rows, ""));
  request_.eval_fraction = 0.1;
  std::vector<std::string> train = Show(absl::StrJoin(rows, ""));
  const std::vector<std::string> held = ShowFile(request_.eval_tokens);
  EXPECT_EQ(std::tuple(report_.rows(), data_.eval->rows()), std::tuple(180, 20));
  EXPECT_GT(data_.eval->duplicate_rows(), 0);
  std::erase_if(all, [&](const std::string& row) { return std::ranges::count(held, row) > 0; });
  EXPECT_EQ(train, all);

  std::ranges::shuffle(rows, random);
  ASSERT_OK(Run(absl::StrJoin(rows, "")));
  EXPECT_THAT(ShowFile(request_.eval_tokens), testing::UnorderedElementsAreArray(held));
}

TEST_F(Prepare, EachEvaluationRowIsTracedToItsLineWhateverIsSkippedOrSplit) {
  options_.skip_bad_rows = true;
  options_.max_length = 12;
  for (int seed = 0; seed < 8; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    // By file and line: the row's number and its text.
    std::map<std::pair<std::string, int64_t>, std::pair<int64_t, std::string>> written;
    DataRequest request{.train_tokens = folder_ / "rest", .eval_tokens = folder_ / "held"};
    for (const std::string name : {"a.jsonl", "b.jsonl"}) {
      std::string text;
      for (int64_t row = 1, line = 1; row <= 40; ++row, ++line) {
        for (; random() % 4 == 0; ++line) text += "\n";
        const std::string json =
            row > 1 && random() % 10 == 0
                ? R"({"prompt": "?"})"
                : absl::StrCat(R"({"text": ")", Repeat("x ", random() % 12), random() % 50, "\"}");
        written[{name, line}] = {row, json};
        text += json + "\n";
      }
      request.train.push_back(FileOf(name, text));
    }
    std::string held;
    int64_t pieces = 0;
    request.eval_fraction = 0.3;
    request.on_eval_row = [&](const SourceRow& row) {
      EXPECT_EQ((written[{std::string(row.file), row.line}]),
                std::pair(row.row, std::string(row.json)));
      absl::StrAppend(&held, row.json, "\n");
      pieces += row.pieces;
      return absl::OkStatus();
    };
    const PreparedData data = Must(PrepareData(request, model_, options_, nullptr));
    EXPECT_EQ(pieces, data.eval->rows());
    EXPECT_GT(data.train.split_rows(), 0);
    // Pieces of different texts may be equal, and those that are trained on are not evaluated.
    EXPECT_THAT(ShowFile(request.eval_tokens), testing::IsSubsetOf(Show(held)));
  }
}

TEST_F(Prepare, NeitherSideOfASplitIsEverEmpty) {
  for (const double fraction : {0.001, 0.999}) {
    request_.eval_fraction = fraction;
    EXPECT_EQ(Must(Run(Repeat(kPair + std::string("{\"text\": \"a\"}\n"), 3))).rows(), 3);
    EXPECT_THAT(Run(Repeat(kPair, 5)), IsBadInput("at least two different rows"));
  }
}

TEST_F(Prepare, RowsKeepTheirOrderAcrossBatchesAndThreads) {
  std::string rows;
  for (int i = 0; i < 3000; ++i) absl::StrAppendFormat(&rows, "{\"text\": \"%d\"}%900s\n", i, "");
  const std::vector<std::string> shown = Show(rows);
  ASSERT_EQ(shown.size(), 3000);
  for (int i = 0; i < 3000; ++i) ASSERT_EQ(shown[i], absl::StrCat("[<s>", i, "</s>]"));
  EXPECT_TRUE(absl::IsCancelled(
      Run(rows, [](int64_t, int64_t) { return absl::CancelledError(); }).status()));
}

TEST_F(Prepare, WhateverMessagesSayExactlyTheAnswersAreTrained) {
  std::mt19937 random(6);
  std::string rows;
  std::vector<std::string> expected;
  for (int row = 0; row < 300; ++row) {
    std::string messages, shown = "<s>";
    for (int turn = 0, turns = 2 + random() % 6; turn < turns; ++turn) {
      std::string text;
      while (random() % 4) text += std::array{"a:", "u:", "<over>", ";", " ", "x"}[random() % 6];
      // At the very end it would be the message's frame.
      if (text.find("<over>") != text.npos) text += "x";
      absl::StrAppendFormat(&messages, R"(%s{"role": "%s", "content": "%s"})", turn ? "," : "",
                            turn % 2 ? "assistant" : "user", text);
      shown += turn % 2 ? "a:[" + text + "<over>];" : "u:" + text + "<over>;";
    }
    rows += R"({"messages": [)" + messages + "]}\n";
    expected.push_back(shown);
  }
  EXPECT_EQ(Show(rows), expected);
}

TEST_F(Prepare, ADamagedRowIsReadOrRefusedButNeverCrashes) {
  options_.custom_templates["default"] =
      "{% for m in messages %}{{ m.content }}{{ m.tool_calls | tojson }}<over>{% endfor %}";
  const std::string rows[] = {
      R"({"input_ids": [1, 22, 103], "labels": [-100, 22, 103]})",
      R"({"messages": [{"role": "user", "content": [{"text": "q"}]}, {"role": "assistant",)"
      R"( "tool_calls": [{"function": {"name": "f", "arguments": "{\"k\": [1]}"}}]}], "tools": "[]"})"};
  std::mt19937 random(7);
  for (int round = 0; round < 1000; ++round) {
    if (const auto report = Run(Mutate(rows[round % 2], random)); !report.ok()) {
      ASSERT_THAT(report, IsBadInput("train.jsonl"));
    }
  }
}

TEST_F(Prepare, GenerationFramesAPromptAsTrainingDidAndStopsOnItsEndOfTurn) {
  Write("generation_config.json", R"({"eos_token_id": [65, 1]})");
  const auto codec = Must(TextCodec::Open(folder_.path()));
  EXPECT_EQ(Must(codec.Decode(Must(codec.EncodePrompt("Hi")))), "<s>u:Hi<over>;a:");
  EXPECT_EQ(Must(codec.Decode(Must(codec.EncodePrompt("Hi", "S")))), "<s>s:S<over>;u:Hi<over>;a:");
  EXPECT_THAT(codec.StopTokens(), ElementsAre(65, kEos, kOver));
}

TEST_F(Prepare, AnAdaptersTemplateIsUsedWithTheModelsTokenizer) {
  const std::string source = absl::StrCat("!", kTemplate);
  const std::string json = absl::StrCat(R"({"chat_template": ")", source, "\"}");
  for (const auto& [name, text] : {std::pair("chat_template.jinja", source),
                                   {"chat_template.json", json},
                                   {"tokenizer_config.json", json}}) {
    const TempFolder adapter;
    ASSERT_OK(WriteFile(adapter / name, text));
    const auto codec = Must(TextCodec::Open({folder_.path(), adapter.path()}));
    EXPECT_EQ(Must(codec.Decode(Must(codec.EncodePrompt("Hi")))), "!<s>u:Hi<over>;a:") << name;
  }
}

TEST_F(Prepare, AnExportCarriesTheTemplateThatTheJobUsed) {
  const auto prompt_after = [&](const std::optional<ChatTemplates>& templates) {
    const TempFolder adapter;
    EXPECT_OK(ExportTokenizer({folder_.path(), templates}, adapter.path()));
    const auto codec = Must(TextCodec::Open({folder_.path(), adapter.path()}));
    return Must(codec.Decode(Must(codec.EncodePrompt("Hi"))));
  };
  EXPECT_EQ(prompt_after(std::nullopt), "<s>u:Hi<over>;a:");
  const ChatTemplates custom = {{kDefaultTemplate, absl::StrCat("\xef\xbb\xbf!", kTemplate)}};
  EXPECT_EQ(prompt_after(custom), "!<s>u:Hi<over>;a:");
  EXPECT_EQ(prompt_after(ChatTemplates()), "<s>Hi");
}

}  // namespace
}  // namespace traind
