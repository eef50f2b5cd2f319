#include "worker/data/prepare.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "tests/support/mutate.h"
#include "tests/support/testing.h"
#include "worker/data/text_codec.h"
#include "worker/data/token_file.h"

namespace traind {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr int kBos = 0, kEos = 1, kOver = 2;
constexpr char kTemplate[] =
    "{{ bos_token }}{% for m in messages %}{{ m.role[0] }}:{{ m.content }}<over>;{% endfor %}"
    "{% if add_generation_prompt %}a:{% endif %}";
constexpr char kPair[] = R"({"prompt": "Hi", "completion": "Yo"})"
                         "\n";

// Each printable character is a token whose id is its code. It asks to truncate, which we ignore.
std::string TokenizerJson() {
  std::string vocabulary = R"("<s>": 0, "</s>": 1, "<over>": 2)", added;
  for (int c = ' '; c <= '~'; ++c) absl::StrAppendFormat(&vocabulary, R"(, "\u%04x": %d)", c, c);
  for (const auto& [id, text] : {std::pair(kBos, "<s>"), {kEos, "</s>"}, {kOver, "<over>"}}) {
    absl::StrAppendFormat(&added, R"(%s{"id": %d, "content": "%s", "special": true, "lstrip": false,
        "rstrip": false, "normalized": false, "single_word": false})",
                          id > 0 ? "," : "", id, text);
  }
  return absl::StrFormat(R"({"added_tokens": [%s], "decoder": {"type": "Fuse"},
      "truncation": {"max_length": 3, "strategy": "LongestFirst", "stride": 0},
      "post_processor": {"type": "TemplateProcessing", "pair": [],
        "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
        "special_tokens": {"<s>": {"id": "<s>", "ids": [0], "tokens": ["<s>"]}}},
      "model": {"type": "BPE", "vocab": {%s}, "merges": []}})",
                         added, vocabulary);
}

std::string Repeat(const std::string& text, int times) {
  std::string repeated;
  for (int i = 0; i < times; ++i) repeated += text;
  return repeated;
}

class Prepare : public testing::Test {
 protected:
  Prepare() {
    Write("tokenizer.json", TokenizerJson());
    Write("tokenizer_config.json", R"({"bos_token": {"content": "<s>"}, "eos_token": "</s>",
        "pad_token": null, "model_max_length": 1000000000000000019884624838656,
        "chat_template": "{{ raise_exception('the file must win') }}"})");
    Write("chat_template.jinja", kTemplate);
  }

  void Write(const Path& name, const std::string& text) {
    EXPECT_OK(Must(File::Create(folder_ / name)).Append(text));
  }

  absl::StatusOr<DataReport> Run(const std::string& rows, const ProgressFn& progress = nullptr) {
    Write("rows", rows);
    return PrepareData(folder_ / "rows", "train.jsonl", model_, options_, folder_ / "tokens",
                       progress);
  }

  // Each row's text, with what is trained in brackets.
  std::vector<std::string> Show(const std::string& rows) {
    report_ = Must(Run(rows));
    const TokenFile file = Must(TokenFile::Open(folder_ / "tokens"));
    std::vector<std::string> shown(file.size());
    for (int64_t row = 0; row < file.size(); ++row) {
      const auto [ids, labels] = Must(file.Read(row));
      const auto trained = [&](size_t i) { return i < ids.size() && labels[i] != kUntrained; };
      for (size_t i = 0; i < ids.size(); ++i) {
        if (trained(i) && !trained(i - 1)) shown[row] += '[';
        shown[row] +=
            ids[i] <= kOver ? std::array{"<s>", "</s>", "<over>"}[ids[i]] : std::string(1, ids[i]);
        if (trained(i) && !trained(i + 1)) shown[row] += ']';
      }
    }
    return shown;
  }

  TempFolder folder_;
  ModelConfig model_{.vocab_size = 127, .max_positions = 4096};
  DataOptions options_{.model_folder = folder_.path()};
  DataReport report_;
};

TEST_F(Prepare, AnAnswerAndItsEndOfTurnAreTrainedAndNothingAfter) {
  EXPECT_THAT(Show(kPair), ElementsAre("<s>u:Hi<over>;a:[Yo<over>];"));
  EXPECT_EQ(std::tie(report_.rows, report_.tokens, report_.trained_tokens), std::tuple(1, 13, 3));
  EXPECT_THAT(report_.reading, HasSubstr("a user and an assistant turn"));
}

TEST_F(Prepare, WithoutATemplateThereIsOneBosAndATrainedEnd) {
  options_.use_template = false;
  EXPECT_THAT(Show(kPair + std::string(R"({"text": "<s>abcd</s>"})")),
              ElementsAre("<s>Hi[Yo</s>]", "[<s>abcd</s>]"));
}

TEST_F(Prepare, AnswersInAPromptOrOfWeightZeroAreOnlyContext) {
  const std::string turns =
      R"({"role": "user", "content": "q"}, {"role": "assistant", "content": "x")";
  EXPECT_THAT(Show(R"({"completion": "y", "prompt": [)" + turns + "}]}\n" +  //
                   R"({"messages": [)" + turns + R"(, "weight": 0}, )" + turns + "}]}"),
              ElementsAre("<s>u:q<over>;a:x<over>;a:[y<over>];",
                          "<s>u:q<over>;a:x<over>;u:q<over>;a:[x<over>];"));
}

TEST_F(Prepare, NamedFieldsOutrankTheUsualOnes) {
  options_.fields = {{"prompt", "q"}, {"completion", "a"}};
  EXPECT_THAT(Show(R"({"q": "1", "a": "2", "messages": []})"),
              ElementsAre(HasSubstr("a:[2<over>]")));
  EXPECT_THAT(Run(kPair), IsBadInput(R"(line 1: "a" is missing)"));
  options_.fields = {{"question", "prompt"}};
  EXPECT_THAT(Run(kPair), IsBadInput(R"(data.fields has the key "question")"));
}

TEST_F(Prepare, TokenIdsNeedNoTokenizer) {
  std::filesystem::remove(folder_ / "tokenizer.json");
  EXPECT_THAT(Show(R"({"input_ids": [65, 66, 67], "labels": [-100, -100, 67]})"),
              ElementsAre("AB[C]"));
  EXPECT_FALSE(report_.has_text);
  EXPECT_THAT(Run(kPair), IsBadInput("has no tokenizer.json"));
}

TEST_F(Prepare, TheTemplateSeesTheJobsTimeRatherThanTheClock) {
  options_.custom_template = "{{ strftime_now('%Y-%m-%d') }}" + std::string(kTemplate);
  options_.now = 86'400;
  EXPECT_THAT(Show(kPair), ElementsAre(testing::StartsWith("1970-01-02<s>")));
}

TEST_F(Prepare, ABadRowIsNamedByItsLineWithItsCause) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"prompt": "a", "completion": "b")", "not valid JSON at column"},
      {"{\"text\": \"caf\xe9\"}", "UTF-8"},
      {R"({"question": "a", "answer": "b"})", "data.fields"},
      {R"({"prompt": "a", "completion": 4})", "must be a string"},
      {R"({"messages": [{"role": "narrator", "content": "a"}]})",
       R"(message 1: role is "narrator")"},
      {R"({"messages": [{"role": "user", "content": null}]})", "no content"},
      {R"({"messages": [{"role": "user", "content": [{"type": "image"}]}]})", "only text"},
      {R"({"prompt": "a", "completion": "b", "tools": [{"name": "fly"}]})", R"(the tool "fly")"},
      {R"({"input_ids": [1, 127]})", "token id 127"},
      {R"({"input_ids": [1, 4294967297]})", "no token id"},
      {R"({"input_ids": [1, 2], "labels": [1, -1]})", "label -1"},
      {R"({"input_ids": [1, 2], "labels": [1]})", "2 ids and 1 labels"},
      {R"({"input_ids": [1, 2], "attention_mask": [1, 0]})", "padding"},
  };
  for (const auto& [row, cause] : cases) {
    const auto report = Run(absl::StrCat(kPair, "\n", row, "\n", kPair, "also bad\n"));
    EXPECT_THAT(report, IsBadInput("train.jsonl: line 3: ")) << row;
    EXPECT_THAT(report, IsBadInput(cause)) << row;
  }
}

TEST_F(Prepare, OverlongRowsAreDroppedAndNamedUpToFivePercent) {
  options_.max_length = 13;
  const std::string overlong = R"({"prompt": "Hi", "completion": "Yo!"})"
                               "\n";
  EXPECT_EQ(Show(overlong + Repeat(kPair, 19)).size(), 19);
  EXPECT_EQ(report_.dropped_rows, 1);
  EXPECT_THAT(report_.warnings, ElementsAre(HasSubstr("data.max_length (13) (line 1)")));
  EXPECT_THAT(Run(overlong + Repeat(kPair, 18)), IsBadInput("more than 5%"));
  options_.overlong = Overlong::kFail;
  EXPECT_THAT(Run(kPair + overlong), IsBadInput("line 2: it has 14 tokens"));
}

TEST_F(Prepare, ARowThatTruncationLeavesWithNoLabelIsDroppedAndNamed) {
  options_.max_length = 10;
  options_.overlong = Overlong::kTruncate;
  const std::string long_prompt = R"({"prompt": "Hello", "completion": "Yo"})";
  EXPECT_THAT(Show(kPair + long_prompt), ElementsAre("<s>u:Hi<over>;a:[Y]"));
  EXPECT_EQ(std::tie(report_.truncated_rows, report_.dropped_rows), std::tuple(1, 1));
  EXPECT_THAT(report_.warnings, ElementsAre(HasSubstr("(line 2)"), HasSubstr("truncated")));
  EXPECT_THAT(Run(long_prompt), IsBadInput("no row is left"));
  EXPECT_THAT(Run("\n\n"), IsBadInput("has no rows"));
}

TEST_F(Prepare, AHugeRowIsTruncatedOrRefusedByItsStart) {
  options_.max_length = 4;
  options_.overlong = Overlong::kTruncate;
  const auto row = [](size_t size) {
    return R"({"prompt": "", "completion": ")" + std::string(size, 'x') + "\"}";
  };
  options_.use_template = false;
  EXPECT_THAT(Show(row(4'000'000)), ElementsAre("<s>[xxx]"));
  EXPECT_THAT(Run(row(17'000'000)), IsBadInput("line 1: longer than the limit of 16 MiB"));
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
  options_.custom_template =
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
  const auto codec = Must(TextCodec::Open(folder_.path(), ""));
  EXPECT_EQ(Must(codec->Decode(Must(codec->EncodePrompt("Hi")))), "<s>u:Hi<over>;a:");
  EXPECT_THAT(codec->StopTokens(), ElementsAre(65, kEos, kOver));
}

TEST_F(Prepare, AnExportCarriesTheTemplateThatTheJobUsed) {
  const auto prompt_after = [&](bool use_template, const std::optional<std::string>& custom) {
    const TempFolder adapter;
    EXPECT_OK(ExportTokenizer(folder_.path(), use_template, custom, adapter.path()));
    const auto codec = Must(TextCodec::Open(folder_.path(), adapter.path()));
    return Must(codec->Decode(Must(codec->EncodePrompt("Hi"))));
  };
  EXPECT_EQ(prompt_after(true, std::nullopt), "<s>u:Hi<over>;a:");
  EXPECT_EQ(prompt_after(true, absl::StrCat("\xef\xbb\xbf!", kTemplate)), "!<s>u:Hi<over>;a:");
  EXPECT_EQ(prompt_after(false, std::nullopt), "<s>Hi");
}

}  // namespace
}  // namespace traind
