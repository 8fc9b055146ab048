// Describes a subcommand, so that only main.cc compiles the flag parser.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/registry.h"

namespace aggrex::cli {

struct Option {
  std::string names;  // "-o,--output", or "INPUT" for a positional argument.
  std::variant<bool*, std::string*, std::vector<std::string>*, std::optional<uint64_t>*> target;
  std::string help;
  bool required = false;
};

// `run` owns what the options point to.
struct Command {
  std::string name;
  std::string help;
  std::vector<Option> options;
  std::function<Status(Registry&)> run;
};

// A *_command.cc file offers its commands with `const bool kNameAdded = AddCommand(...)`.
bool AddCommand(Command command);

}  // namespace aggrex::cli
