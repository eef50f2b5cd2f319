#include <google/protobuf/util/json_util.h>

#include <iostream>

#include "common/status_macros.h"
#include "traind/v1/rank.pb.h"
#include "worker/engine/engine.h"
#include "worker/rank/commands.h"

namespace traind::rank {

absl::Status PrintDevices() {
  ASSIGN_OR_RETURN(const std::vector<engine::GpuInfo> gpus, engine::ListGpus());
  v1::GpuList list;
  for (const engine::GpuInfo& info : gpus) {
    v1::Gpu& gpu = *list.add_gpus();
    gpu.set_name(info.name);
    gpu.set_free_bytes(info.free_bytes);
    gpu.set_total_bytes(info.total_bytes);
  }
  google::protobuf::util::JsonPrintOptions style;
  style.always_print_fields_with_no_presence = true;
  style.preserve_proto_field_names = true;
  std::string json;
  RETURN_IF_ERROR(google::protobuf::util::MessageToJsonString(list, &json, style));
  std::cout << json << "\n";
  return absl::OkStatus();
}

}  // namespace traind::rank
