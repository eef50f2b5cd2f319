#ifndef TRAIND_CLIENT_VIEWS_DELTAS_H_
#define TRAIND_CLIENT_VIEWS_DELTAS_H_

#include <string>

#include "client/views/wording.h"

namespace traind::views {

// Whether the step has every measure for each of the adapted modules.
bool HasDeltas(const v1::Step& step, const v1::Preparation& preparation);

// `measure` is one of the fields of v1::Deltas.
std::string DeltaHeatMap(const v1::Step& step, const v1::Preparation& preparation,
                         const std::string& measure, const Screen& screen);

// The step's lines of deltas.jsonl.
std::string DeltaJsonLines(const v1::Step& step, const v1::Preparation& preparation);

}  // namespace traind::views

#endif  // TRAIND_CLIENT_VIEWS_DELTAS_H_
