#include "job/scoring/values.h"

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "model/json.h"

namespace traind::scoring {

std::optional<nlohmann::json> ParseValue(std::string_view text) {
  constexpr int64_t kMostKeys = 100'000;
  // The parser would take a null byte for the end of the text.
  if (text.find('\0') != text.npos || !CheckJsonLimits(text, kMostKeys).ok()) return std::nullopt;
  nlohmann::json value = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (value.is_discarded()) return std::nullopt;
  return std::optional<nlohmann::json>(std::in_place, std::move(value));
}

std::optional<Parsed> ParseJsonAnswer(std::string_view answer) {
  answer = absl::StripAsciiWhitespace(answer);
  const bool fenced = absl::ConsumePrefix(&answer, "```");
  if (fenced && !absl::ConsumeSuffix(&answer, "```")) return std::nullopt;
  std::optional<nlohmann::json> value =
      ParseValue(fenced ? absl::StripPrefix(answer, "json") : answer);
  if (!value || !value->is_structured()) return std::nullopt;
  return Parsed{fenced ? "fenced" : "bare", *std::move(value)};
}

}  // namespace traind::scoring
