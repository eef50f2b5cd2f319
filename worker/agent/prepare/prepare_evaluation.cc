#include "worker/agent/prepare/prepare_evaluation.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "common/status_macros.h"
#include "job/spec/job_spec.h"
#include "model/adapters/card_sections.h"
#include "plan/answers.h"
#include "worker/agent/prepare/job_templates.h"
#include "worker/agent/prepare/prepare_rows.h"
#include "worker/data/text/tokenizer.h"

namespace traind::agent {
namespace {

// Those that the job trains under, and so exports.
absl::StatusOr<ChatTemplates> TemplatesOnBase(TaskContext& context, const Path& model_folder) {
  if (context.task.spec().data().template_() == "none") return ChatTemplates();
  ASSIGN_OR_RETURN(const ChatTemplates custom, ResolveTemplates(context, model_folder));
  return custom.empty() ? ReadChatTemplates(model_folder) : custom;
}

bool AddsNoTokens(const TextFolders& folders) {
  const auto base = Tokenizer::Open(folders.model), own = Tokenizer::Open(folders);
  return base.ok() && own.ok() && base->added_tokens() == own->added_tokens();
}

// Whether the job seems to hold out the rows that the card's did. Other wording lengthens the rows
// of both sides alike, and other rows hardly ever do.
bool SplitsAlike(const Json& card, const v1::Preparation& own) {
  const auto growth = [&](const char* side, const v1::DataReport& report) {
    const Json* noted = FindField(card, side);
    const int64_t tokens = noted ? JsonFields(*noted).Integer("tokens", 0, 0, INT64_MAX) : 0;
    return static_cast<double>(report.tokens() - tokens) / static_cast<double>(report.rows());
  };
  return growth("train", own.train()) == growth("eval", own.eval());
}

}  // namespace

// What cannot be read here is reported when the rows are.
Path AdapterTextFolder(TaskContext& context, const Path& model_folder, v1::PreparedJob& job) {
  const Path adapter = context.InitialAdapterFolder();
  const v1::JobSpec& spec = context.task.spec();
  if (adapter.empty() || !spec.has_evaluation() || spec.evaluation().continued()) return adapter;
  const auto adapters = ReadChatTemplates({model_folder, adapter});
  const auto jobs = TemplatesOnBase(context, model_folder);
  if (!adapters.ok() || !jobs.ok()) return adapter;
  if (*adapters == *jobs) return AddsNoTokens({model_folder, adapter}) ? Path() : adapter;
  if (*adapters != ReadChatTemplates(model_folder).value_or(ChatTemplates())) {
    job.add_warnings(
        absl::StrCat("the adapter was trained under another chat template than this job; the rows "
                     "are read under ",
                     spec.data().template_() == "auto" ? "the adapter's" : "data.template"));
  }
  return adapter;
}

absl::Status LabelAnswers(DataRequest request, const ModelConfig& model, DataOptions options,
                          const PreparedData& trained, const ProgressFn& progress,
                          v1::PreparedJob& job) {
  request.train_tokens += ".answers";
  request.eval_tokens.replace_filename(kAnswerTokens);
  request.on_eval_row = nullptr;
  options.train_on = TrainOn::kAnswers;
  const absl::StatusOr<PreparedData> data = PrepareData(request, model, options, progress);
  if (!absl::IsInvalidArgument(data.status())) RETURN_IF_ERROR(data.status());
  if (data.ok() && data->train.rows() == trained.train.rows() &&
      data->eval->rows() == trained.eval->rows()) {
    job.mutable_answer_tokens()->set_name(kAnswerTokens);
  } else {
    job.add_warnings(
        "data.train_on is all, and the rows cannot all be parted into prompts and answers, so each "
        "is continued from its middle, as plain text is");
  }
  return absl::OkStatus();
}

void WarnOfTrainedRows(const Path& adapter, v1::PreparedJob& job) {
  if (adapter.empty()) return;
  const Json card = CardSection(ReadModelCard(adapter), "Data");
  const Json* trained = FindField(card, "train");
  const Json* files = trained != nullptr ? FindField(*trained, "files") : nullptr;
  if (files == nullptr) return;
  std::multiset<std::string> names, hashes, own_hashes;
  for (const Json& file : *files) {
    names.insert(JsonFields(file).Text("name", ""));
    hashes.insert(JsonFields(file).Text("sha256", ""));
  }
  const v1::DataReport& train = job.preparation().train();
  for (const v1::DataFile& file : train.files()) own_hashes.insert(file.sha256());
  const int64_t rows = JsonFields(*trained).Integer("rows", 0, 0, INT64_MAX);
  const bool holds_out = job.spec().data().has_eval_fraction();
  // The evaluation rows have been compared with these very rows.
  if (hashes == own_hashes && rows == train.rows() &&
      (!holds_out || SplitsAlike(card, job.preparation())))
    return;
  for (const v1::DataFile& file : (holds_out ? train : job.preparation().eval()).files()) {
    // A file that has been edited keeps only its name.
    if (!hashes.contains(file.sha256()) && !names.contains(Path(file.name()).filename())) continue;
    return job.add_warnings(absl::StrCat(
        "the adapter may have been trained on some evaluation rows, which flatters its scores: "
        "they come from ",
        file.name(),
        ", and its job read another version or another part of that. Use the data that its "
        "README.md records, or give new rows as data.eval"));
  }
}

absl::Status MeasureAnswers(const Path& folder, const ModelConfig& model, v1::PreparedJob& job) {
  // Nothing is generated for them.
  if (LearnsPreferences(job.spec())) return absl::OkStatus();
  ASSIGN_OR_RETURN(
      const TokenFile rows,
      TokenFile::Open(folder / (job.has_answer_tokens() ? kAnswerTokens : kEvalTokens)));
  const AnswerRules rules{{job.stop_tokens().begin(), job.stop_tokens().end()},
                          MaxAnswerTokens(job.spec()),
                          model.max_positions};
  for (int64_t row = 0; row < rows.size(); ++row) {
    ASSIGN_OR_RETURN(const Example example, rows.Read(row));
    for (const ExpectedAnswer& answer : AnswersOf(example, rules)) {
      job.set_answers(job.answers() + 1);
      job.set_answer_positions(
          std::max(job.answer_positions(), answer.prompt_tokens + answer.room));
    }
  }
  return absl::OkStatus();
}

}  // namespace traind::agent
