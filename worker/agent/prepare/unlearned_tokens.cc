#include "worker/agent/prepare/unlearned_tokens.h"

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "common/status_macros.h"
#include "job/requests.h"
#include "model/json.h"
#include "model/unlearned_rows.h"
#include "model/weights/checkpoint.h"
#include "plan/token_file.h"
#include "worker/agent/prepare/prepare_rows.h"
#include "worker/data/text/tokenizer.h"

namespace traind::agent {
namespace {

using Ids = std::set<int32_t>;

absl::StatusOr<Ids> FindInTable(TaskContext& context, const ModelConfig& model,
                                TensorSource& weights, bool of_head, std::span<const int32_t> ids) {
  const std::string name = of_head ? WeightName(model, HeadOf(model)) : EmbeddingName(model);
  const auto read = [&](std::span<const RowRange> ranges, RowVisitor visit) -> absl::Status {
    std::vector<uint16_t> piece;
    for (const RowRange range : ranges) {
      RETURN_IF_ERROR(context.CheckStop());
      context.watchdog.Advance();
      piece.resize(range.count * model.hidden_size);
      RETURN_IF_ERROR(weights.Read(name, range.first * model.hidden_size, std::ssize(piece),
                                   DType::kBf16, piece.data()));
      visit(range, piece.data(), DType::kBf16);
    }
    return absl::OkStatus();
  };
  ASSIGN_OR_RETURN(const RowSurvey survey, SurveyRows(model, of_head, ids, read));
  Ids found;
  for (const auto& [id, fault] : survey.faults) found.insert(id);
  return found;
}

using RowPart = std::span<const int32_t> (*)(const Example&);

std::span<const int32_t> Inputs(const Example& row) { return row.ids; }
std::span<const int32_t> Targets(const Example& row) { return std::span(row.labels).subspan(1); }
// ORPO's supervised loss covers the prompt too.
std::span<const int32_t> AllButFirst(const Example& row) { return std::span(row.ids).subspan(1); }

// Those of `ids` that are in that part of no training row.
absl::StatusOr<Ids> AbsentFrom(RowPart part, Ids ids, TaskContext& context) {
  ASSIGN_OR_RETURN(const TokenFile rows, TokenFile::Open(context.folder / kTrainTokens));
  for (int64_t row = 0; row < rows.size() && !ids.empty(); ++row) {
    RETURN_IF_ERROR(context.CheckStop());
    context.watchdog.Advance();
    ASSIGN_OR_RETURN(const Example example, rows.Read(row));
    for (const int32_t id : part(example)) ids.erase(id);
    if (!example.is_pair()) continue;
    const Example rejected = example.Rejected();
    for (const int32_t id : part(rejected)) ids.erase(id);
  }
  return ids;
}

// Rows of ids were read without the tokenizer, which the model may lack.
absl::Status ListAddedTokens(TaskContext& context, const ModelFolder& model, v1::PreparedJob& job) {
  const absl::StatusOr<Tokenizer> tokenizer =
      Tokenizer::Open({model.path, context.InitialAdapterFolder()});
  if (!tokenizer.ok()) return absl::OkStatus();
  Ids added;
  for (int32_t id = 0; id < model.config.vocab_size; ++id) {
    if (tokenizer->IsAdded(id)) added.insert(id);
  }
  // Among ids, padding need not stand for anything, and transformers leaves its row at zero.
  ASSIGN_OR_RETURN(const Json config, ParseJsonObject(model.config_json));
  const Json* padding = FindField(config, "pad_token_id");
  if (padding != nullptr && padding->is_number_integer()) added.erase(padding->get<int32_t>());
  ASSIGN_OR_RETURN(const Ids unused, AbsentFrom(Inputs, added, context));
  for (const int32_t id : added) {
    if (unused.contains(id)) continue;
    v1::NamedToken& token = *job.add_trained_special_tokens();
    token.set_id(id);
    ASSIGN_OR_RETURN(*token.mutable_text(), tokenizer->Decode({&id, 1}));
  }
  return absl::OkStatus();
}

// PEFT cannot give a head both an adapter and trained rows, and the adapter alone moves a row too
// slowly.
absl::Status RefuseAdaptedHead(const v1::NamedToken& token) {
  return BadInput(
      "the base never learned the token ", Quote(token.text()),
      ", and its row of lm_head cannot be trained while lm_head has an adapter; leave lm_head out "
      "of lora.target_modules, or start from the model's instruct version. To go on without "
      "that row, set lora.train_unlearned_tokens to false");
}

void AddTrainable(const Ids& ids, v1::PreparedJob& job) {
  auto& trainable = *job.mutable_preparation()->mutable_trainable_tokens();
  std::map<int32_t, v1::NamedToken> by_id;
  for (const v1::NamedToken& token : trainable) by_id[token.id()] = token;
  for (const v1::NamedToken& token : job.trained_special_tokens()) {
    if (!ids.contains(token.id()) || !by_id.emplace(token.id(), token).second) continue;
    job.mutable_spec()->mutable_lora()->add_trainable_tokens(absl::StrCat(token.id()));
  }
  trainable.Clear();
  for (const auto& [id, token] : by_id) *trainable.Add() = token;
}

}  // namespace

absl::Status AddUnlearnedTokens(TaskContext& context, const ModelFolder& model,
                                v1::PreparedJob& job) {
  if (!job.spec().lora().train_unlearned_tokens()) return absl::OkStatus();
  if (!job.preparation().train().has_text() && job.trained_special_tokens().empty()) {
    RETURN_IF_ERROR(ListAddedTokens(context, model, job));
  }
  const ModelConfig& config = model.config;
  std::vector<int32_t> ids;
  for (const v1::NamedToken& token : job.trained_special_tokens()) ids.push_back(token.id());
  if (ids.empty()) return absl::OkStatus();
  const auto weights = OpenCheckpoint(model.path, config);
  if (!weights.ok()) return context.task.prepare().dry_run() ? absl::OkStatus() : weights.status();

  ASSIGN_OR_RETURN(Ids found, FindInTable(context, config, **weights, /*of_head=*/false, ids));
  Ids in_head = found, harmless;
  if (!config.tied) {
    ASSIGN_OR_RETURN(in_head, FindInTable(context, config, **weights, /*of_head=*/true, ids));
    // A sound model has no row of the head for a token that it only reads, such as its first.
    const bool is_orpo = absl::EqualsIgnoreCase(job.spec().train().objective(), "orpo");
    ASSIGN_OR_RETURN(harmless, AbsentFrom(is_orpo ? AllButFirst : Targets, in_head, context));
    std::erase_if(in_head, [&](int32_t id) { return harmless.contains(id); });
    found.insert(in_head.begin(), in_head.end());
  }
  ASSIGN_OR_RETURN(const LoraConfig lora, LoraConfigOf(job.spec().lora(), config));
  const bool head_adapted = lora.targets.back().module == Module::kHead;
  // The run's check looks at those that stay listed.
  for (const v1::NamedToken& token : std::exchange(*job.mutable_trained_special_tokens(), {})) {
    const int32_t id = token.id();
    if (head_adapted && in_head.contains(id)) {
      // A sweep blames a refusal during tokenising on the rows, and so on every trial.
      RETURN_IF_ERROR(context.ReportProgress(v1::PHASE_CHECK, 0, 0));
      return RefuseAdaptedHead(token);
    }
    if (found.contains(id) || !harmless.contains(id)) *job.add_trained_special_tokens() = token;
  }
  AddTrainable(found, job);
  return absl::OkStatus();
}

}  // namespace traind::agent
