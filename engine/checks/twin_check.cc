#include "engine/checks/twin_check.h"

#include <exception>

#include "absl/strings/match.h"
#include "engine/checks/exercise.h"

namespace traind::engine {
namespace {

bool OnlyTrains(std::string_view op) {
  return op.ends_with("Backward") || op.ends_with("Norms") || op == "Dropout" ||
         op == "LogitGradient" || op == "AdamW" || op == "Adafactor";
}

}  // namespace

bool IsUsed(std::string_view op, const TwinShapes& shapes) {
  if (!shapes.forms.trains && OnlyTrains(op)) return false;
  if (op.starts_with("RmsNorm")) return shapes.forms.rms_norm;
  if (op.starts_with("LayerNorm")) return shapes.forms.layer_norm;
  if (absl::StrContains(op, "Attention") || op == "Rope") return shapes.forms.attends;
  if (op == "AddSinks") return shapes.forms.attends && shapes.forms.sinks;
  if (absl::StrContains(op, "ShortConv") || absl::StrContains(op, "DeltaRule")) {
    return shapes.delta_net.key_heads > 0;
  }
  if (op == "Scale") return shapes.forms.scales;
  if (op.starts_with("Route") || op == "SumRows") return shapes.forms.experts > 0;
  if (op == "Expand") return shapes.forms.packed;
  if (op == "RowGains" || op.starts_with("ScaleColumns")) return shapes.forms.dora;
  return true;
}

std::vector<TwinMismatch> CompareWithTwins(Device& device, const Ops& fused, const Ops& twins,
                                           const TwinShapes& shapes) {
  std::vector<TwinMismatch> mismatches;
  const auto compare = [&](const std::string& op, void (*exercise)(Exercise&)) {
    Exercise want(device, shapes, twins, twins);
    exercise(want);
    try {
      Exercise got(device, shapes, fused, twins);
      exercise(got);
      if (auto detail = got.Differences(want, want.tolerance)) {
        mismatches.push_back({op, *detail});
      }
    } catch (const std::exception& error) {
      mismatches.push_back({op, std::string("failed: ") + error.what()});
    }
  };
#define TRAIND_COMPARE(name, Args) \
  if (fused.name && IsUsed(#name, shapes)) compare(#name, Exercise##name);
  TRAIND_FOR_EACH_OP(TRAIND_COMPARE)
#undef TRAIND_COMPARE
  return mismatches;
}

}  // namespace traind::engine
