#ifndef TRAIND_CLIENT_TRAINCTL_SYNTAX_H_
#define TRAIND_CLIENT_TRAINCTL_SYNTAX_H_

#include <optional>
#include <string>
#include <vector>

// The command line's grammar as plain data, for shell completion.
namespace traind::trainctl {

struct ValueSyntax {
  enum Kind { kText, kFile, kFolder, kChoice } kind = kText;
  std::vector<std::string> choices;
};

struct FlagSyntax {
  // With its dashes.
  std::string name;
  std::string help;
  std::optional<ValueSyntax> value;
};

struct CommandSyntax {
  std::string name;
  std::string help;
  std::vector<FlagSyntax> flags;
  std::optional<ValueSyntax> positional;
  std::vector<CommandSyntax> verbs;
};

// Read from the parser that ParseArguments uses.
CommandSyntax Syntax();

}  // namespace traind::trainctl

#endif  // TRAIND_CLIENT_TRAINCTL_SYNTAX_H_
