#ifndef TRAIND_JOB_SPEC_OBJECTIVE_KEYS_H_
#define TRAIND_JOB_SPEC_OBJECTIVE_KEYS_H_

#include <string_view>
#include <vector>

#include "job/spec/job_spec.h"

// The keys whose meaning or default depends on `train.objective`.
namespace traind {

// Whether the key is a term of some objective's loss, as `train.beta` is.
bool IsObjectiveKey(std::string_view name);

// Fills those that the job's objective has, the learning rate and a sweep's metric.
void FillObjectiveDefaults(v1::JobSpec& spec);

// Keys that the objective would ignore, and values that it cannot work with.
std::vector<SpecProblem> CheckObjective(const v1::JobSpec& spec);

}  // namespace traind

#endif  // TRAIND_JOB_SPEC_OBJECTIVE_KEYS_H_
