#include "worker/agent/prepare/lora_choice.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "common/status_macros.h"
#include "job/requests.h"
#include "job/spec/job_spec.h"
#include "model/adapters/target_names.h"
#include "model/json.h"
#include "worker/data/text/tokenizer.h"

namespace traind::agent {
namespace {

using NamedTokens = google::protobuf::RepeatedPtrField<v1::NamedToken>;

absl::Status Differs(std::string_view key, const v1::LoraSpec& spec) {
  return BadInput("lora.", key, " differs from that of the adapter in ", spec.init_from(),
                  "; remove the key, since the adapter supplies it");
}

// The adapter's alpha has any rsLoRA scaling in it.
absl::Status AdoptScale(const LoraConfig& adapter, v1::LoraSpec& spec) {
  if (spec.has_r() && spec.r() != adapter.r) return Differs("r", spec);
  const double factor = spec.use_rslora() ? std::sqrt(static_cast<double>(adapter.r)) : 1;
  if (spec.has_alpha() && std::abs(spec.alpha() * factor / adapter.alpha - 1) > 1e-12) {
    return Differs("alpha", spec);
  }
  spec.set_r(adapter.r);
  spec.set_alpha(adapter.alpha);
  spec.set_use_rslora(false);
  return absl::OkStatus();
}

// Trainers differ on whether all-linear has the experts and the routers, so there the adapter
// decides.
bool Agree(const ModelConfig& model, const v1::LoraSpec& spec, std::vector<ModuleId> given,
           std::vector<ModuleId> adapted) {
  if (std::ranges::count(spec.target_modules(), kAllLinear) == 0) return given == adapted;
  const auto is_named = [&](ModuleId id) { return std::ranges::binary_search(given, id); };
  std::erase_if(adapted, [&](ModuleId id) { return IsRouter(id.module) && !is_named(id); });
  if (std::ranges::none_of(adapted, IsStack, &ModuleId::module)) {
    DropUnnamedStacks(model, {spec.target_modules().begin(), spec.target_modules().end()}, given);
  }
  return given == adapted;
}

absl::Status AdoptTargets(const LoraConfig& adapter, const ModelConfig& model,
                          v1::PreparedJob& job) {
  v1::LoraSpec& spec = *job.mutable_spec()->mutable_lora();
  const std::vector<std::string> names = TargetNames(model, adapter.targets);
  const bool named = !spec.target_modules().empty();
  if (!named) spec.mutable_target_modules()->Assign(names.begin(), names.end());
  ASSIGN_OR_RETURN(const LoraConfig given, LoraConfigOf(spec, model));
  if (!Agree(model, spec, given.targets, adapter.targets)) {
    return Differs(named ? "target_modules" : "layers", spec);
  }
  if (!std::ranges::includes(adapter.targets, given.targets)) {
    job.add_warnings(
        "lora.init_from has no adapters on the experts, so they stay frozen, though all-linear "
        "includes them");
  }
  spec.mutable_target_modules()->Assign(names.begin(), names.end());
  for (const auto& [id, rank] : adapter.own_ranks) {
    v1::OwnRank& own = *job.add_own_ranks();
    own.set_module(PathOf(model, id));
    own.set_r(rank.r);
    own.set_alpha(rank.alpha);
  }
  return absl::OkStatus();
}

absl::StatusOr<int32_t> IdOf(const std::string& token, const ModelConfig& model,
                             const absl::StatusOr<Tokenizer>& tokenizer) {
  int32_t id = 0;
  if (!std::ranges::all_of(token, absl::ascii_isdigit) || !absl::SimpleAtoi(token, &id)) {
    RETURN_IF_ERROR(tokenizer.status());
    ASSIGN_OR_RETURN(const std::vector<Token> pieces, tokenizer->Encode(token, Framing::kBare));
    if (pieces.size() != 1) {
      return BadInput(Quote(token), " is ", pieces.size(),
                      " tokens to the model's tokenizer, not one; check its spelling, or give an "
                      "id. The vocabulary is never extended");
    }
    id = pieces[0].id;
  }
  if (id < model.vocab_size) return id;
  return BadInput("the model has no token ", id, "; its ids are 0 to ", model.vocab_size - 1);
}

absl::Status NameTokens(const v1::LoraSpec& spec, const ModelFolder& model, const Path& adapter,
                        NamedTokens& named) {
  if (spec.trainable_tokens().empty()) return absl::OkStatus();
  // Ids need none.
  const absl::StatusOr<Tokenizer> tokenizer = Tokenizer::Open({model.path, adapter});
  std::set<int32_t> ids;
  for (const std::string& token : spec.trainable_tokens()) {
    ASSIGN_OR_RETURN(const int32_t id, IdOf(token, model.config, tokenizer));
    ids.insert(id);
  }
  for (const int32_t id : ids) {
    v1::NamedToken& token = *named.Add();
    token.set_id(id);
    if (tokenizer.ok()) token.set_text(tokenizer->Decode({&id, 1}).value_or(""));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<LoraConfig> ResolveLora(const InitialAdapter& initial, const ModelFolder& model,
                                       v1::PreparedJob& job) {
  v1::LoraSpec& spec = *job.mutable_spec()->mutable_lora();
  if (LearnsPreferences(job.spec())) {
    if (spec.dropout() > 0) {
      job.add_warnings(
          "lora.dropout is off for preferences, as in TRL, since its noise would count as reward");
    }
    spec.set_dropout(0);
  }
  std::vector<int32_t> saved_tokens;
  if (spec.has_init_from()) {
    ASSIGN_OR_RETURN(const LoraConfig adapter, initial.Read(model.config));
    if (!spec.has_dropout()) spec.set_dropout(adapter.dropout);
    if (spec.has_use_dora() && spec.use_dora() != adapter.use_dora) {
      return BadInput("lora.use_dora differs from that of the adapter in ", spec.init_from(),
                      ", and an adapter cannot change its kind; remove the key, or merge that "
                      "adapter and train on the result as model.source");
    }
    spec.set_use_dora(adapter.use_dora);
    RETURN_IF_ERROR(AdoptScale(adapter, spec));
    RETURN_IF_ERROR(AdoptTargets(adapter, model.config, job));
    saved_tokens = adapter.tokens;
  }
  if (spec.trainable_tokens().empty()) {
    for (const int32_t id : saved_tokens) spec.add_trainable_tokens(absl::StrCat(id));
  }
  RETURN_IF_ERROR(At("lora.trainable_tokens",
                     NameTokens(spec, model, initial.folder(),
                                *job.mutable_preparation()->mutable_trainable_tokens())));
  ASSIGN_OR_RETURN(LoraConfig lora, LoraConfigOf(job, model.config));
  if (std::ranges::includes(lora.tokens, saved_tokens)) return lora;
  return Differs("trainable_tokens", spec);
}

}  // namespace traind::agent
