#ifndef TRAIND_JOB_REPORT_FINDINGS_H_
#define TRAIND_JOB_REPORT_FINDINGS_H_

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "traind/v1/job.pb.h"

// Ways to read what a run learned about itself.
namespace traind {

// One line for a log, or nothing where the finding is no news by itself.
std::string Describe(const v1::Finding& finding);

// The job's last finding of that kind, or an empty one.
const v1::Finding& LastFinding(const v1::Job& job, v1::Finding::KindCase kind);

struct Sample {
  std::string prompt;
  std::optional<v1::SampleAnswer> before, after;
};

// One for each of `train.sample_prompts`.
std::vector<Sample> SamplesOf(const v1::Job& job);

// A few evaluation rows that the exported adapter gets wrong.
std::vector<v1::Prediction> WrongRowsOf(const v1::Job& job);

// Those two, as summary.json has them.
nlohmann::ordered_json SamplesJson(const v1::Job& job);
nlohmann::ordered_json WrongRowsJson(const v1::Job& job);

}  // namespace traind

#endif  // TRAIND_JOB_REPORT_FINDINGS_H_
