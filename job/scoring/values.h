#ifndef TRAIND_JOB_SCORING_VALUES_H_
#define TRAIND_JOB_SCORING_VALUES_H_

#include <nlohmann/json.hpp>
#include <optional>
#include <string_view>

// Answers as values, in which the order of keys and the spacing do not count.
namespace traind::scoring {

// Nothing unless `text` is one JSON value of a reasonable size.
std::optional<nlohmann::json> ParseValue(std::string_view text);

struct Parsed {
  bool operator==(const Parsed&) const = default;

  // How it was written. A program that reads one form would not read another.
  std::string_view form;
  nlohmann::json value;
};

// An answer that is a JSON object or array, bare or as a fenced block of code.
std::optional<Parsed> ParseJsonAnswer(std::string_view answer);

// An answer's calls, in any family's form, as a list of [name, arguments]. Their ids and any text
// before them are left out. Nothing if there is none, or if one is malformed.
std::optional<Parsed> ParseToolCalls(std::string_view answer);

}  // namespace traind::scoring

#endif  // TRAIND_JOB_SCORING_VALUES_H_
