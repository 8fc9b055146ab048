// aggrex plugins: what can be loaded, and one plugin's fields.
#include <cstdio>
#include <map>
#include <memory>

#include "absl/strings/str_format.h"
#include "core/config_text.h"
#include "core/text.h"
#include "tools/command.h"

namespace aggrex::cli {
namespace {

std::string_view Heading(Kind kind) {
  constexpr std::string_view kHeadings[] = {"Stages before a reducer",
                                            "Codecs",
                                            "Reducers",
                                            "Server steps",
                                            "Presets",
                                            "Executors",
                                            "File formats"};
  return kHeadings[static_cast<int>(kind)];
}

std::string ListAll(Registry& registry) {
  std::map<Kind, std::string> lines;
  std::string broken;
  for (const std::string& name : registry.Names()) {
    const StatusOr<const Factory*> factory = registry.Find(name);
    if (factory.ok()) {
      absl::StrAppendFormat(&lines[(*factory)->kind], "  %-18s%s\n", name, (*factory)->help);
    } else {
      absl::StrAppend(&broken, "  ", factory.status().message(), "\n");
    }
  }
  std::string text;
  for (const auto& [kind, listed] : lines)
    absl::StrAppend(&text, Heading(kind), "\n", listed, "\n");
  if (!broken.empty()) absl::StrAppend(&text, "Not loadable\n", broken, "\n");
  return text + "`aggrex plugins NAME` shows a plugin's fields.\n";
}

StatusOr<std::string> DescribeOne(Registry& registry, const std::string& name) {
  AGGREX_ASSIGN(const Factory* factory, registry.Find(name));
  std::string text = absl::StrCat(name, ": ", factory->help, "\n");
  for (const FieldHelp& field :
       factory->config ? DescribeFields(*factory->config) : std::vector<FieldHelp>()) {
    absl::StrAppend(&text, "\n  ", field.name, " (", field.type,
                    field.default_value.empty() ? "" : ", default ", field.default_value,
                    ")\n      ", field.help, "\n");
  }
  return absl::StrCat(text, "\nLibrary: ", registry.LibraryOf(name), "\n");
}

Command Describe() {
  const auto name = std::make_shared<std::string>();
  return {"plugins",
          "List the plugins, or show one plugin's fields and defaults",
          {{"NAME", name.get(), "A plugin"}},
          [name](Registry& registry) {
            AGGREX_ASSIGN(const std::string text,
                          name->empty() ? ListAll(registry) : DescribeOne(registry, *name));
            std::fputs(Printable(text).c_str(), stdout);
            return OkStatus();
          }};
}

const bool kAdded = AddCommand(Describe());

}  // namespace
}  // namespace aggrex::cli
