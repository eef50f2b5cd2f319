#include "client/views/wording.h"

#include <algorithm>
#include <map>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/rpc/message_json.h"
#include "job/report/rewards.h"
#include "job/spec/dataset_uri.h"
#include "job/spec/objective_keys.h"

namespace traind::views {
namespace {

// A line for each of a key's first few hub datasets, which have their commits by now.
std::string DatasetLines(const std::string& first,
                         const google::protobuf::RepeatedPtrField<std::string>& all) {
  constexpr size_t kShown = 4;
  std::vector<std::string> names(all.begin(), all.end());
  if (names.empty()) names = {first};
  std::erase_if(names, [](const std::string& name) { return !IsHubUri(name); });
  std::string lines;
  for (size_t index = 0; index < std::min(names.size(), kShown); ++index) {
    absl::StrAppend(&lines, "\n", Printable(names[index]));
  }
  return names.size() > kShown ? absl::StrCat(lines, "\nand ", names.size() - kShown, " more")
                               : lines;
}

}  // namespace

std::string Elapsed(const v1::Job& job, absl::Time now) {
  const absl::Time end = job.has_end_time() ? FromTimestamp(job.end_time()) : now;
  return FormatSeconds(
      std::max(0.0, absl::ToDoubleSeconds(end - FromTimestamp(job.create_time()))));
}

std::string StateName(v1::JobState state, const Screen& screen) {
  const Style style = state == v1::JOB_STATE_SUCCEEDED   ? Style::kGreen
                      : state == v1::JOB_STATE_FAILED    ? Style::kRed
                      : state == v1::JOB_STATE_CANCELLED ? Style::kYellow
                                                         : Style::kCyan;
  return screen.Paint(style, WithoutEnumPrefix("JobState", v1::JobState_Name(state)));
}

std::string LiveTitle(const v1::Job& job, absl::Time now, const Screen& screen) {
  return absl::StrCat(screen.Paint(Style::kBold, terminal::Clip(Printable(job.spec().name()), 40)),
                      "  ", Printable(job.id()), "  ", StateName(job.state(), screen), "  ",
                      Elapsed(job, now));
}

std::string PhaseName(v1::Phase phase) {
  switch (phase) {
    case v1::PHASE_DOWNLOAD:
      return "downloading the model or data";
    case v1::PHASE_TOKENIZE:
      return "tokenizing the data";
    case v1::PHASE_START:
      return "starting the ranks";
    case v1::PHASE_ALLOCATE:
      return "allocating memory";
    case v1::PHASE_LOAD:
      return "loading the weights";
    case v1::PHASE_CHECK:
      return "running the checks";
    case v1::PHASE_REFERENCE:
      return "scoring the rows with the reference";
    case v1::PHASE_TRAIN:
      return "training";
    case v1::PHASE_EVALUATE:
      return "measuring the loss";
    case v1::PHASE_PREDICT:
      return "answering the rows";
    case v1::PHASE_EXPORT:
      return "exporting";
    case v1::PHASE_UPLOAD:
      return "storing the results";
    default:
      return "preparing";
  }
}

std::string Layout(const v1::Plan& plan) {
  return absl::StrCat(
      Plural(plan.ranks_size(), "rank"),
      plan.device() == v1::DEVICE_KIND_CUDA ? " on GPU, " : " on CPU, ", Printable(plan.sharding()),
      ", ", Printable(plan.quantization().empty() ? plan.base_dtype() : plan.quantization()),
      " base, ", Printable(plan.activation_dtype()), " activations",
      plan.offload_base() || plan.offload_activations() ? ", offloaded" : "");
}

std::string DataCounts(const v1::DataReport& data) {
  std::string text =
      absl::StrFormat("%s, %s (%.0f%% trained), longest %s", Plural(data.rows(), "row"),
                      Plural(data.tokens(), "token"),
                      100.0 * data.trained_tokens() / std::max<int64_t>(data.tokens(), 1),
                      FormatCount(data.longest_row()));
  if (data.has_undesirable_rows())
    absl::StrAppend(&text, ", ", data.undesirable_rows(), " labelled bad");
  if (data.tied_pairs() > 0) absl::StrAppend(&text, ", ", data.tied_pairs(), " left out as ties");
  if (data.dropped_rows() > 0) absl::StrAppend(&text, ", ", data.dropped_rows(), " dropped");
  if (data.truncated_rows() > 0) absl::StrAppend(&text, ", ", data.truncated_rows(), " truncated");
  if (data.skipped_rows() > 0) absl::StrAppend(&text, ", ", data.skipped_rows(), " skipped");
  return text;
}

std::string StepLine(const v1::Step& step, int64_t total_steps) {
  const double rate = step.step_seconds() > 0 ? step.tokens() / step.step_seconds() : 0;
  std::string line =
      absl::StrFormat("step %d/%d  loss %.4f", step.step(), total_steps, step.loss());
  if (step.has_rewards()) absl::StrAppend(&line, "  ", RewardsText(step.rewards(), "  "));
  if (step.has_eval_loss()) absl::StrAppendFormat(&line, "  eval loss %.4f", step.eval_loss());
  if (step.has_eval_rewards()) {
    absl::StrAppend(&line, "  eval ", RewardsText(step.eval_rewards(), "  eval "));
  } else if (step.has_eval_exact_match()) {
    absl::StrAppendFormat(&line, "  eval exact match %.1f%%", 100 * step.eval_exact_match());
  }
  absl::StrAppendFormat(&line, "  grad norm %.3g  lr %.2e  %s tokens/s", step.grad_norm(),
                        step.learning_rate(), FormatCount(static_cast<int64_t>(rate)));
  if (step.has_token_accuracy() && !step.has_rewards()) {
    absl::StrAppendFormat(&line, "  token accuracy %.1f%%", 100 * step.token_accuracy());
  }
  return line;
}

std::string Labels(const google::protobuf::Map<std::string, std::string>& labels) {
  const std::map<std::string, std::string> ordered(labels.begin(), labels.end());
  return Printable(absl::StrJoin(ordered, " ", absl::PairFormatter("=")));
}

std::string OutcomeName(v1::CheckOutcome outcome, const Screen& screen) {
  return outcome == v1::CHECK_OUTCOME_PASSED   ? screen.Paint(Style::kGreen, "passed")
         : outcome == v1::CHECK_OUTCOME_WARNED ? screen.Paint(Style::kYellow, "WARNED")
                                               : screen.Paint(Style::kRed, "FAILED");
}

std::string CheckLine(const v1::Check& check, const Screen& screen) {
  return absl::StrCat(OutcomeName(check.outcome(), screen), " ", Printable(check.name()),
                      check.detail().empty() ? "" : ": ", Printable(check.detail()));
}

std::string WarningLine(std::string_view warning, const Screen& screen) {
  return absl::StrCat(screen.Paint(Style::kYellow, "warning:"), " ", Printable(warning), "\n");
}

std::string ObjectiveText(const v1::JobSpec& spec) {
  if (!LearnsPreferences(spec)) return "";
  std::string text = spec.train().objective();
  for (const JobKey& key : JobKeys()) {
    if (!IsObjectiveKey(key.name)) continue;
    for (const std::string& value : key.TextsIn(spec)) {
      if (double number = 0; absl::SimpleAtod(value, &number))
        absl::StrAppend(&text, ", ", key.field->name(), " ", number);
    }
  }
  return Printable(text);
}

void AddPreparation(const v1::JobSpec& spec, const v1::Preparation& preparation, Facts& facts) {
  const std::string source = Printable(spec.model().source());
  if (preparation.total_steps() == 0 && preparation.model_type().empty()) {
    facts.Add("model", source);
    return;
  }
  facts.Add("model", absl::StrCat(source, "\n", Printable(preparation.model_type()), ", ",
                                  Plural(preparation.model_layers(), "layer"), ", ",
                                  Plural(preparation.model_parameters(), "parameter")));
  facts.Add("objective", ObjectiveText(spec));
  const v1::LoraSpec& lora = spec.lora();
  facts.Add("adapter",
            absl::StrCat("r ", lora.r(), ", alpha ", lora.alpha(),
                         lora.use_rslora() ? ", rsLoRA, " : ", ", lora.use_dora() ? "DoRA, " : "",
                         Printable(absl::StrJoin(lora.target_modules(), " ")),
                         lora.layers().empty() ? "" : " in " + Plural(lora.layers_size(), "layer"),
                         ", ", Plural(preparation.adapter_parameters(), "parameter")));
  std::vector<std::string> tokens;
  for (const v1::NamedToken& token : preparation.trainable_tokens()) {
    if (tokens.size() == 8) {
      tokens.push_back(absl::StrCat("and ", preparation.trainable_tokens_size() - 8, " more"));
      break;
    }
    tokens.push_back(token.text().empty() ? absl::StrCat(token.id()) : Printable(token.text()));
  }
  if (!tokens.empty()) facts.Add("tokens", "trains the rows of " + absl::StrJoin(tokens, " "));
  if (!preparation.has_train()) {
    facts.Add("train", absl::StrCat("no data; assumed: each step has ",
                                    Plural(spec.train().global_batch_size(), "row"), " of ",
                                    Plural(spec.data().max_length(), "token")));
    return;
  }
  const v1::DataSpec& data = spec.data();
  facts.Add("train",
            DataCounts(preparation.train()) + DatasetLines(data.train(), data.train_files()));
  if (preparation.has_eval()) {
    facts.Add("eval",
              DataCounts(preparation.eval()) + DatasetLines(data.eval(), data.eval_files()));
  }
  facts.Add("read as", Printable(preparation.train().reading()));
  facts.Add("steps", absl::StrCat(FormatCount(preparation.total_steps()), ", each of ",
                                  Plural(spec.train().global_batch_size(), "row"), "; ",
                                  FormatCount(preparation.steps_per_epoch()), " to an epoch"));
}

}  // namespace traind::views
