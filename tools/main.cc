// Parses the command line and turns a command's status into the exit status.
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "CLI/CLI.hpp"
#include "absl/strings/numbers.h"
#include "core/text.h"
#include "tools/command.h"

namespace aggrex::cli {
namespace {

std::vector<Command>& Commands() {
  static std::vector<Command> commands;
  return commands;
}

struct Bind {
  CLI::App& app;
  const Option& option;

  CLI::Option* operator()(bool* flag) const {
    return app.add_flag(option.names, *flag, option.help);
  }
  CLI::Option* operator()(std::string* text) const {
    auto keep = [text, names = option.names](const CLI::results_t& values) {
      // An unset shell variable must not pass for an option that was left out.
      if (values[0].empty()) throw CLI::ValidationError(names, "the value is empty");
      *text = values[0];
      return true;
    };
    return app.add_option(option.names, CLI::callback_t(keep), option.help)->type_name("TEXT");
  }
  CLI::Option* operator()(std::vector<std::string>* list) const {
    auto keep = [list](const CLI::results_t& values) {
      *list = values;
      return true;
    };
    CLI::Option* added = app.add_option(option.names, CLI::callback_t(keep), option.help)
                             ->type_name("TEXT")
                             ->take_all();
    // An option takes one value per use, and leaves the next word to the positional arguments.
    return option.names.starts_with('-') ? added : added->expected(1, -1)->allow_extra_args();
  }
  CLI::Option* operator()(std::optional<uint64_t>* number) const {
    auto keep = [number](const CLI::results_t& values) {
      return absl::SimpleAtoi(values[0], &number->emplace());
    };
    return app.add_option(option.names, CLI::callback_t(keep), option.help)->type_name("N");
  }
};

int Exit(const Status& status) {
  if (status.ok()) return 0;
  // Without a message, another process of the job tells of the error.
  if (!status.message().empty())
    std::fprintf(stderr, "aggrex: %s\n", Printable(status.message()).c_str());
  return IsBadUsage(status) ? 2 : 1;
}

int Main(int argc, char** argv) {
  // Under `bazel run`, paths mean what they mean in the user's shell.
  if (const char* folder = std::getenv("BUILD_WORKING_DIRECTORY"); folder && chdir(folder) != 0) {
    return Exit(Failure("cannot enter ", Quote(folder)));
  }
  // The same zone as without it, but the C library then looks at that file once, and not for each
  // member of a zip archive.
  setenv("TZ", ":/etc/localtime", /*replace=*/0);
  CLI::App app("Combines the model updates of federated learning clients.", "aggrex");
  app.set_version_flag("--version", "aggrex " AGGREX_VERSION);
  app.require_subcommand(0, 1);
  std::ranges::sort(Commands(), {}, &Command::name);
  for (const Command& command : Commands()) {
    CLI::App& subcommand = *app.add_subcommand(command.name, command.help);
    for (const Option& option : command.options) {
      std::visit(Bind{subcommand, option}, option.target)->required(option.required);
    }
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    return Exit(BadUsage(error.what(), "\nRun with --help for the usage."));
  }
  for (const Command& command : Commands()) {
    if (!app.got_subcommand(command.name)) continue;
    Registry registry;
    return Exit(command.run(registry));
  }
  std::fputs(app.help().c_str(), stderr);
  return 2;
}

}  // namespace

bool AddCommand(Command command) {
  Commands().push_back(std::move(command));
  return true;
}

}  // namespace aggrex::cli

int main(int argc, char** argv) { return aggrex::cli::Main(argc, argv); }
