#include "client/trainctl/data_mapping.h"

#include <nlohmann/json.hpp>

#include "absl/strings/str_replace.h"
#include "common/rpc/message_json.h"
#include "common/status_macros.h"
#include "job/file/yaml_spec.h"

namespace traind::trainctl {

absl::StatusOr<std::string> DataMappingAsJson(const std::string& key, const std::string& yaml) {
  constexpr char kLeastJob[] = "{model: {source: a/b}, data: {train: rows}, output: {dir: out}}";
  const std::string name = "data." + key;
  const std::string assignment = name + "=" + yaml;
  v1::JobSpec spec;
  job_file::Findings findings("");
  const absl::Status read = job_file::ReadSpec(kLeastJob, {assignment}, spec, findings);
  if (read.ok())
    return MessageJson(spec.data()).value(key, nlohmann::ordered_json::object()).dump();
  const std::string place = "--set " + job_file::Quote(assignment) + ": ";
  return BadInput(absl::StrReplaceAll(read.message(), {{place, ""}, {name, "it"}}));
}

}  // namespace traind::trainctl
