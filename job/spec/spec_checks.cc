#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/status_macros.h"
#include "job/spec/dataset_uri.h"
#include "job/spec/job_spec.h"
#include "job/spec/objective_keys.h"
#include "job/spec/s3_uri.h"
#include "job/spec/sweep.h"

namespace traind {
namespace {

constexpr int kMaxTextBytes = 4096;
constexpr size_t kMaxLabelBytes = 128;
constexpr int kMaxArgumentLevels = 16;

std::string Quote(std::string_view text) {
  return absl::StrCat("\"", absl::Utf8SafeCHexEscape(text.substr(0, 128)), "\"");
}

absl::Status CheckNumber(const JobKey& key, const std::string& text) {
  double value = 0;
  if (!absl::SimpleAtod(text, &value) || !std::isfinite(value)) {
    return BadInput("must be a finite number, not ", text);
  }
  const bool above = key.setting.range().starts_with('(');
  const bool below = key.setting.range().ends_with(')');
  const bool too_low = above ? value <= key.low : value < key.low;
  const bool too_high = below ? value >= key.high : value > key.high;
  if (!too_low && !too_high) return absl::OkStatus();
  // A fraction may have been taken for a percentage or a count, so it gets its whole range.
  const bool fraction = key.field->cpp_type() == JobKey::Field::CPPTYPE_DOUBLE;
  std::vector<std::string> rules;
  if (std::isfinite(key.low) && (fraction || too_low)) {
    rules.push_back(absl::StrFormat("%s %.15g", above ? "above" : "at least", key.low));
  }
  if (std::isfinite(key.high) && (fraction || too_high)) {
    rules.push_back(absl::StrFormat("%s %.15g", below ? "below" : "at most", key.high));
  }
  const std::string& example = key.setting.example();
  return BadInput("must be ", absl::StrJoin(rules, " and "), example.empty() ? "" : ", as in ",
                  example, ", not ", text);
}

absl::Status CheckText(const v1::Setting& setting, const std::string& text) {
  const int limit = setting.has_max_bytes() ? setting.max_bytes() : kMaxTextBytes;
  if (text.empty()) {
    return BadInput("must not be empty", setting.required().empty() ? "; remove it instead" : "");
  }
  if (std::ssize(text) > limit) return BadInput("must be at most ", limit, " bytes long");
  if (setting.format() != v1::Setting::FORMAT_PROSE &&
      std::ranges::any_of(text, absl::ascii_iscntrl)) {
    return BadInput("must not hold control characters");
  }
  if (setting.format() == v1::Setting::FORMAT_FILES) {
    if (IsHubUri(text)) return DatasetUri::Parse(text).status();
    if (text.starts_with("https://huggingface.co/datasets/")) {
      return BadInput("is a web address; write OWNER/NAME:SPLIT or hf://datasets/OWNER/NAME/FILE");
    }
  }
  if (!IsS3Uri(text) || (!setting.path() && !setting.s3())) return absl::OkStatus();
  if (!setting.s3()) return BadInput("cannot be read from object storage; name a local path");
  ASSIGN_OR_RETURN(const S3Uri uri, S3Uri::Parse(text));
  if (setting.format() == v1::Setting::FORMAT_FILES && (uri.key.empty() || text.ends_with('/'))) {
    return BadInput("must name one object, and not a folder");
  }
  return absl::OkStatus();
}

absl::Status CheckValue(const JobKey& key, const std::string& text) {
  if (key.field->cpp_type() == JobKey::Field::CPPTYPE_BOOL) return absl::OkStatus();
  if (key.field->cpp_type() != JobKey::Field::CPPTYPE_STRING && !key.field->is_map()) {
    return CheckNumber(key, text);
  }
  if (key.setting.format() == v1::Setting::FORMAT_BYTE_SIZE) return ParseByteSize(text).status();
  if (key.setting.format() == v1::Setting::FORMAT_DURATION) return ParseDuration(text).status();
  if (key.choices.empty()) return CheckText(key.setting, text);
  if (std::ranges::count(key.choices, absl::AsciiStrToLower(text)) > 0) return absl::OkStatus();
  return BadInput("must be one of: ", key.setting.choices(), "; not ", Quote(text));
}

// Protobuf reads only 100 levels, and a spec travels within other messages.
bool IsShallow(const google::protobuf::Value& value, int levels) {
  const auto within = [&](const auto& inner) { return IsShallow(inner, levels - 1); };
  return levels > 0 && std::ranges::all_of(value.list_value().values(), within) &&
         std::ranges::all_of(value.struct_value().fields(),
                             [&](const auto& entry) { return within(entry.second); });
}

absl::Status CheckVariables(const google::protobuf::Message& variables) {
  const auto in_name = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
  for (const auto& [name, value] :
       google::protobuf::DynamicCastMessage<google::protobuf::Struct>(variables).fields()) {
    if (!IsShallow(value, kMaxArgumentLevels)) {
      return BadInput("must have at most ", kMaxArgumentLevels, " levels");
    }
    if (name.empty() || !std::ranges::all_of(name, in_name)) {
      return BadInput("must name variables, as in {enable_thinking: false}, not ", Quote(name));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckKey(const JobKey& key, const v1::JobSpec& spec) {
  const google::protobuf::Message& keys = key.SectionIn(spec);
  if (key.field->message_type() == google::protobuf::Struct::descriptor()) {
    return CheckVariables(keys.GetReflection()->GetMessage(keys, key.field));
  }
  const v1::Setting& setting = key.setting;
  const std::vector<std::string> texts = key.TextsIn(spec);
  if (texts.empty()) {
    return setting.required().empty() ? absl::OkStatus()
                                      : BadInput("is required: ", setting.required());
  }
  if (setting.has_max_items() && std::ssize(texts) > setting.max_items()) {
    return BadInput("must have at most ", setting.max_items(), " entries");
  }
  if (key.files != nullptr && texts[0] != keys.GetReflection()->GetString(keys, key.field)) {
    return BadInput("must be the first of ", key.name, "_files");
  }
  for (int index = 0; const std::string& text : texts) {
    if (setting.format() == v1::Setting::FORMAT_LABELS) {
      const auto& label = keys.GetReflection()->GetRepeatedMessage(keys, key.field, index++);
      const auto* name = key.field->message_type()->map_key();
      RETURN_IF_ERROR(CheckLabel(label.GetReflection()->GetString(label, name), text));
    } else {
      RETURN_IF_ERROR(CheckValue(key, text));
    }
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<SpecProblem> CheckSpec(const v1::JobSpec& spec) {
  std::vector<SpecProblem> problems;
  const auto require = [&](bool holds, const std::string& field, std::string_view message) {
    if (!holds && std::ranges::count(problems, field, &SpecProblem::field) == 0) {
      problems.push_back({field, std::string(message)});
    }
  };
  // First, since these two name the key that was meant.
  require(!spec.output().has_uri() || IsS3Uri(spec.output().uri()), "output.uri",
          "must have the form s3://BUCKET/FOLDER; a local folder is output.dir");
  require(!IsS3Uri(spec.output().dir()), "output.dir",
          "must be a local folder; an s3:// URI is output.uri");
  // A plan needs only the rows' length. The coordinator refuses all other work that has no rows.
  const bool lacks_rows = TrainFiles(spec).empty();
  for (const JobKey& key : JobKeys()) {
    if (key.name == "data.train" && lacks_rows) {
      require(
          spec.data().has_max_length(), key.name,
          "is required: a file of rows; validate --devices can plan from data.max_length alone");
      continue;
    }
    const absl::Status status = CheckKey(key, spec);
    require(status.ok(), key.name, status.message());
  }

  require(!spec.data().has_eval() || !spec.data().has_eval_fraction(), "data.eval_fraction",
          "cannot be set beside data.eval; keep one of them");
  require(
      !spec.has_evaluation() || HasEvaluation(spec), "data.eval",
      "is not set, so the job has no evaluation rows; name a file of rows that were not trained "
      "on, or train with data.eval_fraction");
  require(MaxAnswerTokens(spec).value_or(1) >= 1, "evaluation.max_tokens", "must be at least 1");
  require(!MaxAnswerTokens(spec) || !LearnsPreferences(spec), "evaluation.max_tokens",
          "means nothing to an evaluation of preferences, which generates nothing; remove "
          "--max-new-tokens");
  const v1::ResourceSpec& resources = spec.resources();
  require(resources.ranks() <= 0 || resources.min_ranks() <= resources.ranks(),
          "resources.min_ranks",
          absl::StrCat("must be at most ", resources.ranks(), ", not ", resources.min_ranks()));
  for (const auto& [key, needs_evaluation] :
       {std::pair{"train.early_stopping_patience", spec.train().has_early_stopping_patience()},
        {"train.keep_best", spec.train().keep_best()},
        {"sweep.metric",
         spec.sweep().has_metric() && !absl::EqualsIgnoreCase(spec.sweep().metric(), "loss")},
        {"sweep.halving", spec.sweep().halving()}}) {
    require(!needs_evaluation || HasEvaluation(spec), key,
            "goes by evaluation rows; set data.eval or data.eval_fraction");
  }
  for (const auto& [field, message] : CheckObjective(spec)) require(false, field, message);
  return problems.empty() && spec.has_sweep() ? CheckSweep(spec) : problems;
}

absl::StatusOr<int64_t> ParseByteSize(std::string_view text) {
  constexpr std::pair<std::string_view, double> kUnits[] = {
      {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"TiB", 0x1p40}, {"KB", 1e3},
      {"MB", 1e6},     {"GB", 1e9},     {"TB", 1e12},    {"B", 1}};
  for (const auto& [unit, scale] : kUnits) {
    double count = 0;
    if (absl::EndsWithIgnoreCase(text, unit) &&
        absl::SimpleAtod(text.substr(0, text.size() - unit.size()), &count) && count * scale >= 1 &&
        count * scale <= 0x1p50) {
      return static_cast<int64_t>(count * scale);
    }
  }
  return BadInput("must be a size with a unit, such as 20GiB or 512MiB, not ", Quote(text));
}

absl::StatusOr<absl::Duration> ParseDuration(std::string_view text) {
  std::string packed = absl::AsciiStrToLower(text);
  std::erase(packed, ' ');
  // Abseil knows every unit but the day.
  const size_t day = packed.find('d');
  const std::string rest = packed.substr(day + 1);
  double days = 0;
  absl::Duration time;
  const bool read = !absl::StrContains(packed, '-') &&
                    (day == packed.npos || absl::SimpleAtod(packed.substr(0, day), &days)) &&
                    (rest.empty() || absl::ParseDuration(rest, &time));
  time += absl::Hours(24) * days;
  if (read && time >= absl::Seconds(1) && time < absl::InfiniteDuration()) return time;
  return BadInput("must be a second or more, with a unit, such as 90m, 12h or 2d; not ",
                  Quote(text));
}

absl::Status CheckLabel(std::string_view name, std::string_view value) {
  const auto plain = [](char c) { return absl::ascii_isalnum(c) || absl::StrContains("._-/", c); };
  if (name.empty() || name.size() > kMaxLabelBytes || !std::ranges::all_of(name, plain)) {
    return BadInput("must have names of 1 to ", kMaxLabelBytes,
                    " letters, digits and . _ - /, not ", Quote(name));
  }
  if (value.size() > kMaxLabelBytes || std::ranges::any_of(value, absl::ascii_iscntrl)) {
    return BadInput("must have values of at most ", kMaxLabelBytes,
                    " bytes with no control characters, unlike that of ", name);
  }
  return absl::OkStatus();
}

}  // namespace traind
