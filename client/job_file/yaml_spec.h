#ifndef TRAIND_CLIENT_JOB_FILE_YAML_SPEC_H_
#define TRAIND_CLIENT_JOB_FILE_YAML_SPEC_H_

#include <string>

#include "client/job_file/findings.h"
#include "traind/v1/job_spec.pb.h"

namespace traind::client {

// Both set the keys that they are given, by reflection, and leave the rest. A null unsets a key.

void MergeYaml(const std::string& text, const std::string& file, v1::JobSpec& spec,
               Findings& findings);

// `assignment` is "KEY=VALUE". The value is plain text, unless it starts with a bracket, a brace or
// a quote, which makes it YAML.
void MergeOverride(const std::string& assignment, v1::JobSpec& spec, Findings& findings);

}  // namespace traind::client

#endif  // TRAIND_CLIENT_JOB_FILE_YAML_SPEC_H_
