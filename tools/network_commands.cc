// Hands the network commands over to libexec/aggrex-net.
#include "tools/network_commands.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "core/descriptor.h"
#include "core/text.h"
#include "tools/command.h"

namespace aggrex::cli {
namespace {

// Returns only if that fails.
Status HandOver(char** argv) {
  const std::filesystem::path plugins = Registry::DefaultFolders().back();
  const std::string program = plugins.parent_path().parent_path() / "libexec/aggrex-net";
  execv(program.c_str(), argv);
  const std::string cause = SystemCause();
  return Failure(argv[1], " needs ", Quote(program), ": ", cause, ". The Python package leaves it ",
                 "out; install aggrex with `./bazelw run //tools:install -- PREFIX`");
}

// Only the other program knows their options, so this runs before main parses any. glibc gives
// constructors the arguments of main.
[[gnu::constructor]] void AddNetworkCommands(int argc, char** argv) {
  for (const NetworkCommand& command : {kServe, kPull, kSubmit, kStatus, kCertify}) {
    if (argc > 1 && std::string_view(argv[1]) == command.name) {
      std::fputs(absl::StrCat("aggrex: ", HandOver(argv).message(), "\n").c_str(), stderr);
      std::exit(1);
    }
    AddCommand({command.name, command.help, {}, [command](Registry&) {
                  return BadUsage(command.name, " must be the first argument");
                }});
  }
}

}  // namespace
}  // namespace aggrex::cli
