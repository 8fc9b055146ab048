#include "core/registry.h"

#include <dlfcn.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <set>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "core/manifest.h"
#include "core/text.h"

namespace aggrex {

namespace fs = std::filesystem;

namespace {

// Resolved when the library loads, before the program can change its working directory.
const std::string kInstallFolder = [] {
  Dl_info core{};
  dladdr(&kInstallFolder, &core);
  std::error_code ignored;
  return (fs::canonical(core.dli_fname, ignored).parent_path().parent_path() / "lib/aggrex")
      .string();
}();

}  // namespace

std::vector<std::string> Registry::DefaultFolders() {
  const char* path = std::getenv("AGGREX_PLUGIN_PATH");
  std::vector<std::string> folders = absl::StrSplit(path ? path : "", ':', absl::SkipEmpty());
  if (kInstallFolder.starts_with('/')) folders.push_back(kInstallFolder);
  return folders;
}

Registry::Registry(const std::vector<std::string>& folders) {
  std::set<std::pair<dev_t, ino_t>> seen;
  for (const std::string& folder : folders) {
    std::error_code ignored;  // As on any search path, a missing folder is passed over.
    for (const fs::directory_entry& entry : fs::directory_iterator(fs::absolute(folder), ignored)) {
      struct stat file{};
      if (entry.path().extension() != ".so" || stat(entry.path().c_str(), &file) != 0 ||
          !S_ISREG(file.st_mode) || !seen.emplace(file.st_dev, file.st_ino).second) {
        continue;
      }
      const std::optional<Manifest> manifest = ReadManifest(entry.path());
      if (!manifest) continue;
      for (const std::string& name : manifest->names) {
        libraries_[name].push_back({entry.path(), manifest->version});
      }
    }
  }
}

StatusOr<const Factory*> Registry::Find(std::string_view name) {
  if (!Has(name)) {
    std::vector<std::string> names = Names();
    std::erase_if(names, [&](const std::string& other) {
      return other.starts_with('.') != name.starts_with('.');
    });
    return BadUsage("no plugin named ", Quote(name),
                    " is in the install's lib/aggrex folder or in AGGREX_PLUGIN_PATH",
                    Suggest(name, names));
  }
  const std::lock_guard lock(mutex_);
  if (!factories_.contains(name)) AGGREX_TRY(Load(std::string(name)));
  return &factories_.find(name)->second;
}

bool Registry::Has(std::string_view name) {
  const std::lock_guard lock(mutex_);
  return libraries_.contains(name);
}

std::vector<std::string> Registry::Names() {
  const std::lock_guard lock(mutex_);
  std::vector<std::string> names;
  names.reserve(libraries_.size());
  for (const auto& [name, libraries] : libraries_) names.push_back(name);
  return names;
}

std::string Registry::LibraryOf(std::string_view name) {
  const std::lock_guard lock(mutex_);
  const auto found = libraries_.find(name);
  return found == libraries_.end() ? "" : found->second.front().path;
}

Status Registry::Add(Registrar registrar) {
  const std::lock_guard lock(mutex_);
  for (Factory& factory : registrar.factories) {
    const std::string name = factory.name;
    if (libraries_.contains(name))
      return BadUsage("there is a plugin named ", Quote(name), " already");
    libraries_[name].push_back({"the program", AGGREX_VERSION});
    factories_.emplace(name, std::move(factory));
  }
  return OkStatus();
}

Status Registry::Load(const std::string& name) {
  std::vector<Library>& offers = libraries_[name];
  const auto usable =
      std::ranges::stable_partition(
          offers, [](const Library& library) { return library.version == AGGREX_VERSION; })
          .begin() -
      offers.begin();
  const std::string& path = offers[0].path;
  if (usable == 0) {
    return BadUsage("plugin ", Quote(name), " in ", Quote(path), " was built for aggrex ",
                    offers[0].version, ", and this is aggrex " AGGREX_VERSION "; rebuild it");
  }
  if (usable > 1) {
    return BadUsage("both ", Quote(path), " and ", Quote(offers[1].path), " offer a plugin named ",
                    Quote(name));
  }

  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library ? dlsym(library, "aggrex_plugin_v1") : nullptr;
  if (!entry) return BadUsage("plugin ", Quote(name), " does not load: ", dlerror());
  Registrar registrar;
  reinterpret_cast<void (*)(Registrar&)>(entry)(registrar);
  const auto found = std::ranges::find(registrar.factories, name, &Factory::name);
  if (found == registrar.factories.end()) {
    return BadUsage(Quote(path), " lists ", Quote(name),
                    " in AGGREX_PLUGIN but does not register it");
  }
  factories_.emplace(name, std::move(*found));
  return OkStatus();
}

}  // namespace aggrex
