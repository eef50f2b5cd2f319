#include "server/outputs/tensorboard.h"

#include <google/protobuf/unknown_field_set.h>

#include <bit>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/rpc/timestamp.h"
#include "job/report/layer_deltas.h"
#include "job/report/rewards.h"
#include "job/report/scores.h"

namespace traind::server {
namespace {

// A message built by field numbers, since these few are all that we need of TensorBoard's protos.
using Fields = google::protobuf::UnknownFieldSet;

constexpr int kEventWallTime = 1;
constexpr int kEventStep = 2;
constexpr int kEventFileVersion = 3;
constexpr int kEventSummary = 5;
constexpr int kSummaryValue = 1;
constexpr int kValueTag = 1;
// A float. The other form, a tensor, could hold a double, but fewer readers take it as a scalar.
constexpr int kValueSimpleValue = 2;

std::string Serialize(const Fields& fields) {
  std::string bytes;
  static_cast<void>(fields.SerializeToString(&bytes));  // It fails only past 2 GiB.
  return bytes;
}

template <typename Integer>
std::string LittleEndian(Integer value) {
  static_assert(std::endian::native == std::endian::little);
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string WithChecksum(const std::string& bytes) {
  constexpr uint32_t kMask = 0xa282ead8;
  const auto checksum = static_cast<uint32_t>(absl::ComputeCrc32c(bytes));
  return bytes + LittleEndian<uint32_t>(std::rotr(checksum, 15) + kMask);
}

std::string Record(const google::protobuf::Timestamp& time, Fields& event) {
  const double seconds = static_cast<double>(absl::ToUnixMicros(FromTimestamp(time))) / 1e6;
  event.AddFixed64(kEventWallTime, std::bit_cast<uint64_t>(seconds));
  const std::string bytes = Serialize(event);
  return WithChecksum(LittleEndian<uint64_t>(bytes.size())) + WithChecksum(bytes);
}

void AddScalar(std::string_view tag, double number, Fields& summary) {
  Fields value;
  value.AddLengthDelimited(kValueTag, tag);
  value.AddFixed32(kValueSimpleValue, std::bit_cast<uint32_t>(static_cast<float>(number)));
  summary.AddLengthDelimited(kSummaryValue, Serialize(value));
}

void AddRewardScalars(std::string_view group, const v1::Rewards& rewards, Fields& summary) {
  for (const auto& [figure, value] : ListRewards(rewards)) {
    AddScalar(absl::StrCat(group, figure.name), value, summary);
  }
}

void AddEvaluation(const Scores& scores, Fields& summary) {
  AddScalar("eval/loss", scores.loss, summary);
  if (scores.token_accuracy) AddScalar("eval/token_accuracy", *scores.token_accuracy, summary);
  if (scores.exact_match) AddScalar("eval/exact_match", *scores.exact_match, summary);
  AddRewardScalars("eval/", scores.rewards, summary);
}

void AddMetrics(const v1::Step& step, Fields& summary) {
  AddScalar("train/loss", step.loss(), summary);
  AddScalar("train/grad_norm", step.grad_norm(), summary);
  AddScalar("train/learning_rate", step.learning_rate(), summary);
  AddScalar("train/epoch", step.epoch(), summary);
  AddScalar("train/tokens", static_cast<double>(step.tokens()), summary);
  if (step.has_computed_tokens()) {
    AddScalar("train/computed_tokens", static_cast<double>(step.computed_tokens()), summary);
  }
  AddScalar("train/step_seconds", step.step_seconds(), summary);
  if (step.has_token_accuracy()) AddScalar("train/token_accuracy", step.token_accuracy(), summary);
  AddRewardScalars("train/", step.rewards(), summary);
  if (const std::optional<Scores> scores = ScoresOf(step)) AddEvaluation(*scores, summary);
}

void AddLayers(const v1::Step& step, const v1::Preparation& preparation, Fields& summary) {
  for (const report::LayerDelta& layer : report::ByLayer(step.deltas(), preparation)) {
    AddScalar(absl::StrFormat("layer_delta/%03d", layer.layer), layer.delta, summary);
    AddScalar(absl::StrFormat("layer_ratio/%03d", layer.layer), layer.ratio, summary);
  }
}

std::string SummaryRecord(const google::protobuf::Timestamp& time, int64_t step,
                          const Fields& summary) {
  Fields event;
  event.AddVarint(kEventStep, step);
  event.AddLengthDelimited(kEventSummary, Serialize(summary));
  return Record(time, event);
}

}  // namespace

std::string EventFileName(const v1::Job& job) {
  return absl::StrCat("tensorboard/events.out.tfevents.", job.create_time().seconds(), ".",
                      job.id());
}

std::string EventFileHeader(const v1::Job& job) {
  Fields event;
  event.AddLengthDelimited(kEventFileVersion, std::string_view("brain.Event:2"));
  return Record(job.create_time(), event);
}

std::string BaselineRecord(const v1::Job& job) {
  const std::optional<Scores> before = ScoresBefore(job);
  if (!before || job.attempts().empty()) return "";
  Fields summary;
  AddEvaluation(*before, summary);
  return SummaryRecord(job.attempts(0).start_time(), 0, summary);
}

std::string EventRecord(const v1::Step& step, const v1::Preparation& preparation,
                        bool with_layers) {
  Fields summary;
  AddMetrics(step, summary);
  if (with_layers) AddLayers(step, preparation, summary);
  return SummaryRecord(step.time(), step.step(), summary);
}

}  // namespace traind::server
