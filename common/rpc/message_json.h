#ifndef TRAIND_COMMON_RPC_MESSAGE_JSON_H_
#define TRAIND_COMMON_RPC_MESSAGE_JSON_H_

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace google::protobuf {
class Message;
}

namespace traind {

// A message as summary.json and --json show it, rather than in Protobuf's own manner: keys are the
// fields' names, 64-bit integers are numbers, times are Unix seconds, and enums lose their prefix
// and, but for a job's state, their capitals. Fields that are unset are left out.
nlohmann::ordered_json MessageJson(const google::protobuf::Message& message);

// The double that prints as the float does: 0.1, not 0.10000000149.
double Widen(float value);

// Such as "SUCCEEDED" for JOB_STATE_SUCCEEDED of the enum JobState.
std::string WithoutEnumPrefix(std::string_view type, std::string_view value);

}  // namespace traind

#endif  // TRAIND_COMMON_RPC_MESSAGE_JSON_H_
