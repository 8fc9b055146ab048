// aggrex plugins: what can be loaded, and one plugin's fields.
#include <cstdio>
#include <map>
#include <memory>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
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

std::vector<FieldHelp> FieldsOf(const Factory& factory) {
  return factory.config ? DescribeFields(*factory.config) : std::vector<FieldHelp>();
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
  for (const FieldHelp& field : FieldsOf(*factory)) {
    absl::StrAppend(&text, "\n  ", field.name, " (", field.type,
                    field.default_value.empty() ? "" : ", default ", field.default_value,
                    ")\n      ", field.help, "\n");
  }
  return absl::StrCat(text, "\nLibrary: ", registry.LibraryOf(name), "\n");
}

std::string Markdown(std::string_view text) {
  return absl::StrReplaceAll(text, {{"|", "\\|"}, {"*", "\\*"}, {"<", "&lt;"}});
}

// docs/reference.md, for the plugins that load.
std::string ReferencePage(Registry& registry) {
  std::map<Kind, std::string> sections;
  for (const std::string& name : registry.Names()) {
    const StatusOr<const Factory*> factory = registry.Find(name);
    if (!factory.ok()) continue;
    std::string& section = sections[(*factory)->kind];
    absl::StrAppend(&section, "\n### `", name, "`\n\n", Markdown((*factory)->help), "\n");
    std::string_view head = "\n| Field | Type | Default | Meaning |\n|---|---|---|---|\n";
    for (const FieldHelp& field : FieldsOf(**factory)) {
      absl::StrAppend(&section, std::exchange(head, ""), "| `", field.name, "` | ",
                      Markdown(field.type), " | ", Markdown(field.default_value), " | ",
                      Markdown(field.help), " |\n");
    }
  }
  std::string text =
      "# Plugins and their fields\n\n`aggrex plugins --markdown` writes this page.\n";
  for (const auto& [kind, section] : sections)
    absl::StrAppend(&text, "\n## ", Heading(kind), "\n", section);
  return text;
}

Command DescribePlugins() {
  const auto name = std::make_shared<std::string>();
  const auto markdown = std::make_shared<bool>();
  return {"plugins",
          "List the plugins, or show one plugin's fields and defaults",
          {{"NAME", name.get(), "A plugin"},
           {"--markdown", markdown.get(), "Show every plugin's fields, as Markdown"}},
          [name, markdown](Registry& registry) {
            const auto all = *markdown ? ReferencePage : ListAll;
            AGGREX_ASSIGN(const std::string text,
                          name->empty() ? all(registry) : DescribeOne(registry, *name));
            std::fputs(Printable(text).c_str(), stdout);
            return OkStatus();
          }};
}

const bool kPluginsAdded = AddCommand(DescribePlugins());

}  // namespace
}  // namespace aggrex::cli
