#include "worker/agent/prepare/label_balance.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace traind::agent {
namespace {

// KTO's authors advise that the good answers weigh from 1 to 4/3 times as much as the bad.
constexpr double kLargestImbalance = 1.5;

// Null where there are both kinds.
const char* MissingKind(const v1::DataReport& data) {
  if (data.undesirable_rows() == 0) return "bad";
  return data.undesirable_rows() == data.rows() ? "good" : nullptr;
}

void WarnOfWeights(v1::PreparedJob& job) {
  const v1::TrainSpec& train = job.spec().train();
  const int64_t bad = job.preparation().train().undesirable_rows();
  const int64_t good = job.preparation().train().rows() - bad;
  const double good_weight = static_cast<double>(good) * train.desirable_weight();
  const double bad_weight = static_cast<double>(bad) * train.undesirable_weight();
  const auto [light, heavy] = std::minmax(good_weight, bad_weight);
  if (light == 0 || heavy <= kLargestImbalance * light) return;
  const bool good_is_light = good_weight < bad_weight;
  job.add_warnings(absl::StrFormat(
      "data.train has %d good and %d bad answers, and the %s ones weigh %.1f times as much in the "
      "loss; set train.%s to %.3g to even them out",
      good, bad, good_is_light ? "bad" : "good", heavy / light,
      good_is_light ? "desirable_weight" : "undesirable_weight",
      heavy / static_cast<double>(good_is_light ? good : bad)));
}

}  // namespace

void WarnOfLabelBalance(v1::PreparedJob& job) {
  const v1::Preparation& preparation = job.preparation();
  if (!preparation.train().has_undesirable_rows()) return;
  if (const char* kind = preparation.has_eval() ? MissingKind(preparation.eval()) : nullptr) {
    job.add_warnings(absl::StrCat("no evaluation row is labelled ", kind,
                                  ", so the evaluation has ",
                                  "no reward margin or accuracy; give it rows of both kinds"));
  }
  if (job.spec().has_evaluation()) return;
  if (const char* kind = MissingKind(preparation.train())) {
    job.add_warnings(
        absl::StrCat("no training row is labelled ", kind, ", and kto learns from the ",
                     "contrast of good and bad answers; check the labels, or add some"));
  } else {
    WarnOfWeights(job);
  }
}

}  // namespace traind::agent
