#ifndef TRAIND_CLIENT_VIEWS_EVALUATION_H_
#define TRAIND_CLIENT_VIEWS_EVALUATION_H_

#include <string>

#include "client/views/wording.h"

// An evaluation job's results, as far as it has any.
namespace traind::views {

// Such as "the base", or "the adapter in out/adapter".
std::string Evaluated(const v1::JobSpec& spec);
// What was evaluated, on how many rows, and its scores.
void AddEvaluation(const v1::Job& job, Facts& facts);
// After an empty line. Empty where the answers are no labels.
std::string LabelTable(const v1::Job& job, const Screen& screen);

}  // namespace traind::views

#endif  // TRAIND_CLIENT_VIEWS_EVALUATION_H_
