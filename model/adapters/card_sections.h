#ifndef TRAIND_MODEL_ADAPTERS_CARD_SECTIONS_H_
#define TRAIND_MODEL_ADAPTERS_CARD_SECTIONS_H_

#include <string>
#include <string_view>

#include "common/file.h"
#include "model/json.h"

namespace traind {

// The folder's README.md. Empty where it cannot be read.
std::string ReadModelCard(const Path& folder);

// The object that a job's model card has under this heading. Null in any other card.
Json CardSection(std::string_view card, std::string_view title);

}  // namespace traind

#endif  // TRAIND_MODEL_ADAPTERS_CARD_SECTIONS_H_
