// Reads what AGGREX_PLUGIN wrote into a shared library, without loading the library.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace aggrex {

struct Manifest {
  std::string version;
  std::vector<std::string> names;
};

// Empty for a file that is not a plugin.
std::optional<Manifest> ReadManifest(const std::string& path);

}  // namespace aggrex
