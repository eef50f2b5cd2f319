#ifndef TRAIND_CLIENT_VIEWS_COMPARISON_H_
#define TRAIND_CLIENT_VIEWS_COMPARISON_H_

#include <string>
#include <vector>

#include "client/views/wording.h"
#include "job/report/comparison.h"

namespace traind::views {

// The table of the runs, and the curves of the first nine, each drawn with the digit of its rank.
std::string Comparison(const std::vector<report::Run>& ranked, Metric metric, const Screen& screen);

}  // namespace traind::views

#endif  // TRAIND_CLIENT_VIEWS_COMPARISON_H_
