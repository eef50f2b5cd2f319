#ifndef TRAIND_JOB_SCORING_DOCUMENTS_H_
#define TRAIND_JOB_SCORING_DOCUMENTS_H_

#include <nlohmann/json_fwd.hpp>
#include <string>

#include "traind/v1/reports.pb.h"

// An evaluation's results as JSON, alike from the coordinator and from trainctl.
namespace traind::scoring {

inline constexpr char kPredictionsFile[] = "predictions.jsonl";

// With its line break. It has no character that a terminal would act on.
std::string PredictionLine(const v1::Prediction& prediction);
// What is not known yet is null.
nlohmann::ordered_json ResultJson(const v1::EvaluationResult& result);

}  // namespace traind::scoring

#endif  // TRAIND_JOB_SCORING_DOCUMENTS_H_
