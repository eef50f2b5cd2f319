#ifndef TRAIND_TESTS_WORKER_DATA_PREPARE_FIXTURE_H_
#define TRAIND_TESTS_WORKER_DATA_PREPARE_FIXTURE_H_

#include <array>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "plan/token_file.h"
#include "tests/support/testing.h"
#include "worker/data/prepare.h"

namespace traind {

inline constexpr int kBos = 0, kEos = 1, kOver = 2;
inline constexpr char kTemplate[] =
    "{{ bos_token }}{% for m in messages %}{{ m.role[0] }}:{{ m.content }}<over>;{% endfor %}"
    "{% if add_generation_prompt %}a:{% endif %}";

// Each printable character is a token whose id is its code. It asks to truncate, which we ignore.
inline std::string TokenizerJson() {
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

// Prepares files for a model with that tokenizer and template.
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

  absl::StatusOr<v1::DataReport> Run(const std::string& rows,
                                     const ProgressFn& progress = nullptr) {
    request_.train = {FileOf("train.jsonl", rows)};
    ASSIGN_OR_RETURN(data_, PrepareData(request_, model_, options_, progress));
    return data_.train;
  }

  DataFile FileOf(const std::string& name, const std::string& rows) {
    Write(name, rows);
    return {folder_ / name, name, std::ssize(rows)};
  }

  // Each row's text, with what is trained in brackets.
  std::vector<std::string> Show(const std::string& rows) {
    report_ = Must(Run(rows));
    return ShowFile(request_.train_tokens);
  }

  // A pair's sides have " > " between them, and a bad answer has "BAD " before it.
  static std::vector<std::string> ShowFile(const Path& path) {
    const TokenFile file = Must(TokenFile::Open(path));
    std::vector<std::string> shown;
    for (int64_t index = 0; index < file.size(); ++index) {
      const Example row = Must(file.Read(index));
      shown.push_back(absl::StrCat(row.desirable ? "" : "BAD ", ShowSide(row),
                                   row.is_pair() ? " > " + ShowSide(row.Rejected()) : ""));
    }
    return shown;
  }

  static std::string ShowSide(const Example& side) {
    const std::vector<int32_t>& ids = side.ids;
    const auto trained = [&](size_t i) { return i < ids.size() && side.labels[i] != kUntrained; };
    std::string shown;
    for (size_t i = 0; i < ids.size(); ++i) {
      if (trained(i) && !trained(i - 1)) shown += '[';
      shown +=
          ids[i] <= kOver ? std::array{"<s>", "</s>", "<over>"}[ids[i]] : std::string(1, ids[i]);
      if (trained(i) && !trained(i + 1)) shown += ']';
    }
    return shown;
  }

  TempFolder folder_;
  ModelConfig model_{.vocab_size = 127, .max_positions = 4096};
  DataOptions options_{.model_folder = folder_.path()};
  DataRequest request_{.train_tokens = folder_ / "tokens", .eval_tokens = folder_ / "held"};
  PreparedData data_;
  v1::DataReport report_;
};

}  // namespace traind

#endif  // TRAIND_TESTS_WORKER_DATA_PREPARE_FIXTURE_H_
