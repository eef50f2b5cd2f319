#ifndef TRAIND_CLIENT_VIEWS_PREVIEW_H_
#define TRAIND_CLIENT_VIEWS_PREVIEW_H_

#include <string>

#include "client/views/wording.h"

namespace traind::views {

// Says how PreviewText marks trained tokens on this screen.
std::string PreviewLegend(const Screen& screen);
// Shows the row's text, or its ids where it has none. Of a pair it shows both sides.
std::string PreviewText(const v1::PreviewRow& row, int64_t number, const Screen& screen);
std::string PreviewJsonLine(const v1::PreviewRow& row);

}  // namespace traind::views

#endif  // TRAIND_CLIENT_VIEWS_PREVIEW_H_
