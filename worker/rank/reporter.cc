#include "worker/rank/reporter.h"

#include <cstdio>
#include "absl/strings/str_cat.h"
#include "common/printable.h"
#include "common/rpc/timestamp.h"
#include "common/status_macros.h"
#include "engine/checks/check_reporter.h"
#include "worker/rank/prediction_text.h"
#include "worker/task/checkpoint_path.h"

namespace traind::rank {
namespace {

v1::Phase PhaseOf(engine::Phase phase) {
  switch (phase) {
    case engine::Phase::kAllocate:
      return v1::PHASE_ALLOCATE;
    case engine::Phase::kLoad:
      return v1::PHASE_LOAD;
    case engine::Phase::kCheck:
      return v1::PHASE_CHECK;
    case engine::Phase::kReference:
      return v1::PHASE_REFERENCE;
    case engine::Phase::kTrain:
      return v1::PHASE_TRAIN;
    case engine::Phase::kEvaluate:
      return v1::PHASE_EVALUATE;
    case engine::Phase::kPredict:
      return v1::PHASE_PREDICT;
    case engine::Phase::kExport:
      return v1::PHASE_EXPORT;
  }
  return v1::PHASE_UNSPECIFIED;
}

v1::CheckOutcome OutcomeOf(engine::Check::Outcome outcome) {
  if (outcome == engine::Check::Outcome::kPassed) return v1::CHECK_OUTCOME_PASSED;
  return outcome == engine::Check::Outcome::kWarned ? v1::CHECK_OUTCOME_WARNED
                                                    : v1::CHECK_OUTCOME_FAILED;
}

void FillRewards(const engine::Rewards& rewards, v1::Rewards& out) {
  if (rewards.chosen) out.set_chosen(*rewards.chosen);
  if (rewards.rejected) out.set_rejected(*rewards.rejected);
  if (rewards.margin) out.set_margin(*rewards.margin);
  if (rewards.accuracy) out.set_accuracy(*rewards.accuracy);
  if (rewards.chosen_loss) out.set_chosen_loss(*rewards.chosen_loss);
  if (rewards.kl) out.set_kl(*rewards.kl);
}

void FillStep(const engine::StepReport& report, v1::Step& step) {
  step.set_step(report.step);
  step.set_epoch(report.epoch);
  *step.mutable_time() = ToTimestamp(absl::Now());
  step.set_loss(report.loss);
  step.set_grad_norm(report.grad_norm);
  step.set_learning_rate(report.learning_rate);
  step.set_tokens(report.tokens);
  step.set_computed_tokens(report.computed_tokens);
  step.set_step_seconds(report.step_seconds);
  if (report.eval_loss) step.set_eval_loss(*report.eval_loss);
  step.set_token_accuracy(report.token_accuracy);
  if (report.eval_token_accuracy) step.set_eval_token_accuracy(*report.eval_token_accuracy);
  if (report.eval_exact_match) step.set_eval_exact_match(*report.eval_exact_match);
  if (report.rewards) FillRewards(*report.rewards, *step.mutable_rewards());
  if (report.eval_rewards) FillRewards(*report.eval_rewards, *step.mutable_eval_rewards());
  v1::Deltas& deltas = *step.mutable_deltas();
  for (const engine::ModuleDelta& delta : report.deltas) {
    deltas.add_a_delta(delta.a_delta);
    deltas.add_b_delta(delta.b_delta);
    deltas.add_adapter_norm(delta.adapter_norm);
    deltas.add_adapter_ratio(delta.adapter_ratio);
  }
}

void Fill(const engine::GuardAlarm& alarm, v1::Finding& finding) {
  v1::GuardAlarm& out = *finding.mutable_guard();
  out.set_name(alarm.name);
  out.set_layer(alarm.layer);
  out.set_module(alarm.module);
  out.set_message(alarm.message);
  out.set_stops_job(alarm.stops_job);
}

void FillEvaluation(const engine::Evaluation& evaluation, v1::Evaluation& out) {
  out.set_loss(evaluation.loss);
  out.set_token_accuracy(evaluation.token_accuracy);
  out.set_exact_match(evaluation.exact_match);
  if (evaluation.rewards) FillRewards(*evaluation.rewards, *out.mutable_rewards());
}

void Fill(const engine::Evaluation& baseline, v1::Finding& finding) {
  FillEvaluation(baseline, *finding.mutable_baseline());
}

// Without its text.
void Fill(const engine::SampleAnswer& answer, v1::Finding& finding) {
  finding.mutable_sample()->set_prompt(answer.prompt);
  finding.mutable_sample()->set_finished(answer.finished);
}

// ReportWrongRows does it.
void Fill(const engine::Prediction&, v1::Finding&) {}

void Fill(const engine::RunOutcome& outcome, v1::Finding& finding) {
  v1::RunOutcome& out = *finding.mutable_outcome();
  out.set_stopped_early(outcome.stopped_early);
  out.set_exported_step(outcome.exported_step);
  if (outcome.eval_loss) out.set_eval_loss(*outcome.eval_loss);
  if (outcome.eval_token_accuracy) out.set_eval_token_accuracy(*outcome.eval_token_accuracy);
  if (outcome.eval_exact_match) out.set_eval_exact_match(*outcome.eval_exact_match);
  if (outcome.eval_rewards) FillRewards(*outcome.eval_rewards, *out.mutable_eval_rewards());
}

void Fill(const engine::MergeOutcome& merge, v1::Finding& finding) {
  v1::MergeOutcome& out = merge.gguf_type ? *finding.mutable_gguf() : *finding.mutable_merge();
  out.set_dtype(merge.gguf_type ? NameOf(*merge.gguf_type) : NameOf(merge.dtype));
  out.set_update_lost(merge.update_lost);
  out.set_effect_lost(merge.effect_lost);
  out.set_base(merge.into_quantized ? "quantized" : "original");
}

}  // namespace

void Reporter::OnProgress(engine::Phase phase, int64_t done, int64_t total) {
  // Once training has begun, each step is its own report.
  const int64_t done_before = link_.order().run().checkpoint_step();
  if (rank_ != 0 || (phase == engine::Phase::kTrain && done > done_before)) return;
  if (auto update = throttle_.Pass(PhaseOf(phase), done, total)) link_.Post(*std::move(update));
}

void Reporter::OnCheck(const engine::Check& check) {
  v1::TaskUpdate update;
  update.mutable_check()->set_name(check.name);
  update.mutable_check()->set_outcome(OutcomeOf(check.outcome));
  update.mutable_check()->set_detail(PrintableLines(check.detail));
  link_.Post(std::move(update));
  if (check.name == engine::kExportCheck && check.outcome != engine::Check::Outcome::kFailed) {
    v1::RankMessage message;
    message.set_adapter_exported(true);
    link_.Send(std::move(message));
  }
}

void Reporter::OnWarning(const std::string& message) {
  v1::TaskUpdate update;
  update.set_warning(PrintableLines(message));
  link_.Post(std::move(update));
}

void Reporter::OnStep(const engine::StepReport& report) {
  ReportUsage(report);
  if (rank_ != 0) return;
  v1::TaskUpdate update;
  FillStep(report, *update.mutable_step());
  link_.Post(std::move(update));
}

const absl::StatusOr<TextCodec>& Reporter::Codec() {
  const v1::RankOrder& order = link_.order();
  if (!codec_) {
    codec_.emplace(
        TextCodec::Open({order.model_folder(), Path(order.output_folder()) / "adapter"}));
  }
  return *codec_;
}

absl::StatusOr<v1::Prediction> Reporter::Decode(const engine::Prediction& prediction) {
  const bool has_text = link_.order().run().prepared().preparation().eval().has_text();
  if (has_text) RETURN_IF_ERROR(Codec().status());
  return PredictionDecoder{Codec().ok() ? &*Codec() : nullptr, !has_text}.Decode(prediction);
}

void Reporter::OnFinding(const engine::Finding& finding) {
  if (std::holds_alternative<engine::Prediction>(finding.kind)) {
    return wrong_rows_.push_back(finding);
  }
  v1::TaskUpdate update;
  v1::Finding& out = *update.mutable_finding();
  out.set_step(finding.step);
  std::visit([&](const auto& kind) { Fill(kind, out); }, finding.kind);
  if (const auto* answer = std::get_if<engine::SampleAnswer>(&finding.kind)) {
    const absl::StatusOr<std::string> text =
        Codec().ok() ? Codec()->Decode(answer->tokens) : Codec().status();
    if (!text.ok()) {
      return OnWarning(
          absl::StrCat("a sample's answer cannot be shown: ", text.status().message()));
    }
    out.mutable_sample()->set_text(*text);
  }
  link_.Post(std::move(update));
}

void Reporter::ReportWrongRows() {
  for (const engine::Finding& finding : wrong_rows_) {
    absl::StatusOr<v1::Prediction> row = Decode(std::get<engine::Prediction>(finding.kind));
    if (!row.ok()) {
      return OnWarning(
          absl::StrCat("the rows that are still wrong cannot be shown: ", row.status().message()));
    }
    // Other tokens, or other reasoning, may have led to the right text.
    if (row->correct()) continue;
    Shorten(*row);
    v1::TaskUpdate update;
    update.mutable_finding()->set_step(finding.step);
    *update.mutable_finding()->mutable_wrong_row() = *std::move(row);
    link_.Post(std::move(update));
  }
}

void Reporter::OnEvaluation(const engine::Evaluation& evaluation) {
  v1::TaskUpdate update;
  FillEvaluation(evaluation, *update.mutable_evaluated()->mutable_teacher_forced());
  link_.Post(std::move(update));
}

absl::Status Reporter::OnPrediction(const engine::Prediction& prediction) {
  v1::TaskUpdate update;
  ASSIGN_OR_RETURN(*update.mutable_prediction(), Decode(prediction));
  if (!places_) places_.emplace(link_.order().answer_places());
  ASSIGN_OR_RETURN(const v1::RowPlace place, places_->Read(prediction.row));
  update.mutable_prediction()->set_file(place.file());
  update.mutable_prediction()->set_line(place.line() > 0 ? place.line() : place.row());
  link_.Post(std::move(update));
  return absl::OkStatus();
}

void Reporter::OnCheckpoint(const engine::StepReport& report, const absl::Status& written) {
  v1::RankMessage message;
  FillStep(report, *message.mutable_checkpointed());
  message.mutable_checkpointed()->clear_deltas();
  absl::Status status = written;
  const Path path = Path(link_.order().checkpoint_folder()) / absl::StrCat(report.step);
  const Path own = CheckpointPath(link_.order(), message.checkpointed());
  if (status.ok() && own != path && std::rename(path.c_str(), own.c_str()) != 0) {
    status = absl::ErrnoToStatus(errno, "cannot rename " + path.native());
  }
  if (!std::exchange(checkpoints_fail_, !status.ok()) && !status.ok()) {
    OnWarning(absl::StrCat("step ", report.step, " has no checkpoint: ", status.message()));
  }
  if (!status.ok()) return;
  link_.Send(std::move(message));
}

void Reporter::ReportUsage(const engine::StepReport& report) {
  wait_seconds_ += report.wait_seconds;
  const bool last = report.step == link_.order().run().prepared().preparation().total_steps();
  if (!last && absl::Now() - usage_time_ < absl::Seconds(1)) return;
  usage_time_ = absl::Now();
  v1::TaskUpdate update;
  v1::RankUsage& usage = *update.mutable_usage();
  usage.set_rank(rank_);
  usage.set_peak_host_bytes(report.peak_host_bytes);
  usage.set_peak_device_bytes(report.peak_device_bytes);
  usage.set_wait_seconds(wait_seconds_);
  link_.Post(std::move(update));
}

void Reporter::OnFinish(const engine::RankSummary& summary) {
  ReportWrongRows();
  v1::TaskUpdate update;
  v1::RankSummary& out = *update.mutable_rank_finished();
  out.set_rank(rank_);
  out.set_base_bytes(summary.base_bytes);
  out.set_planned_bytes(summary.planned_bytes);
  out.set_start_host_bytes(summary.start_host_bytes);
  out.set_load_peak_host_bytes(summary.load_peak_host_bytes);
  out.set_peak_host_bytes(summary.peak_host_bytes);
  out.set_peak_device_bytes(summary.peak_device_bytes);
  out.set_checkpoint_bytes_read(summary.checkpoint_bytes_read);
  out.set_device(summary.device);
  out.set_transport(summary.transport);
  out.set_transport_bytes_per_second(summary.transport_bytes_per_second);
  out.mutable_fallbacks()->Assign(summary.fallbacks.begin(), summary.fallbacks.end());
  for (const engine::OpTime& op : summary.profile) {
    v1::OpTime& time = *out.add_profile();
    time.set_name(op.name);
    time.set_calls(op.calls);
    time.set_seconds(op.seconds);
  }
  link_.Post(std::move(update));
}

}  // namespace traind::rank
