#include "model/adapters/card_sections.h"

#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "model/model_files.h"

namespace traind {

std::string ReadModelCard(const Path& folder) {
  return ReadModelText(folder / "README.md", kMiB).value_or("");
}

Json CardSection(std::string_view card, std::string_view title) {
  const std::string opening = absl::StrCat("\n## ", title, "\n\n```json\n");
  const size_t heading = card.find(opening);
  if (heading == std::string_view::npos) return nullptr;
  card.remove_prefix(heading + opening.size());
  return ParseJsonObject(card.substr(0, card.find("\n```"))).value_or(Json());
}

}  // namespace traind
