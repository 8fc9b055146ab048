// Finds plugins by name, and loads each library when one of its names is first asked for.
#pragma once

#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "core/plugin.h"

namespace aggrex {

// Thread-safe. Libraries stay loaded, and factories live as long as the registry.
class Registry {
 public:
  // The folders in AGGREX_PLUGIN_PATH and the install's own; never the working directory.
  static std::vector<std::string> DefaultFolders();
  explicit Registry(const std::vector<std::string>& folders = DefaultFolders());

  // BadUsage for a name that no library offers, or more than one, or one of another version.
  StatusOr<const Factory*> Find(std::string_view name);
  bool Has(std::string_view name);
  // Sorted.
  std::vector<std::string> Names();
  // The file that offers `name`.
  std::string LibraryOf(std::string_view name);

  // Adds factories that are linked into the program.
  Status Add(Registrar registrar);

 private:
  struct Library {
    std::string path;
    std::string version;
  };
  Status Load(const std::string& name);

  std::mutex mutex_;
  std::map<std::string, std::vector<Library>, std::less<>> libraries_;
  std::map<std::string, Factory, std::less<>> factories_;
};

}  // namespace aggrex
