// How a shared library offers stages, executors and checkpoint formats.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "core/builder.h"
#include "core/version.h"

namespace google::protobuf {
class Message;
}

namespace aggrex {

class Codec;
class Format;

enum class Kind {
  kWrapper,     // Stands before the rest of a chain and builds it with Builder::Inner.
  kCodec,       // Joins the codecs beside it.
  kReducer,     // Ends a chain.
  kServerStep,  // Written after the reducer; Builder::Inner builds all that stands before it.
  kPreset,      // Expands to other stages.
  kExecutor,
  kFormat,
};

// Makes a plugin's object from its own config message, whose fields are the spec's arguments.
struct Factory {
  using Config = google::protobuf::Message;
  using MakeProcess = std::function<StatusOr<ProcessPtr>(const Config&, Builder&)>;
  using MakeCodec = std::function<StatusOr<std::unique_ptr<const Codec>>(const Config&, Builder&)>;
  using MakeSpec = std::function<StatusOr<std::string>(const Config&)>;
  using MakeExecutor = std::function<StatusOr<std::shared_ptr<Executor>>(const Config&)>;

  std::string name;
  std::string help;
  Kind kind;
  const Config* config;  // The message's default instance; null for a format.
  std::variant<MakeProcess, MakeCodec, MakeSpec, MakeExecutor, std::shared_ptr<const Format>> make;
};

// Collects a library's factories. Each `make` returns BadUsage for a config that it cannot take.
class Registrar {
 public:
  template <typename Config>
  void AddStage(Kind kind, const char* name, const char* help,
                StatusOr<ProcessPtr> (*make)(const Config&, Builder&)) {
    Add<Factory::MakeProcess, Config>(kind, name, help, make);
  }
  template <typename Config>
  void AddCodec(const char* name, const char* help,
                StatusOr<std::unique_ptr<const Codec>> (*make)(const Config&, Builder&)) {
    Add<Factory::MakeCodec, Config>(Kind::kCodec, name, help, make);
  }
  template <typename Config>
  void AddPreset(const char* name, const char* help, StatusOr<std::string> (*make)(const Config&)) {
    Add<Factory::MakeSpec, Config>(Kind::kPreset, name, help, make);
  }
  template <typename Config>
  void AddExecutor(const char* name, const char* help,
                   StatusOr<std::shared_ptr<Executor>> (*make)(const Config&)) {
    Add<Factory::MakeExecutor, Config>(Kind::kExecutor, name, help, make);
  }
  // A format's name is its file extension, such as ".npz", or "folder".
  void AddFormat(const char* name, const char* help, std::shared_ptr<const Format> format) {
    factories.push_back({name, help, Kind::kFormat, nullptr, std::move(format)});
  }

  std::vector<Factory> factories;

 private:
  template <typename Make, typename Config, typename Function>
  void Add(Kind kind, const char* name, const char* help, Function make) {
    Make typed = [make](const Factory::Config& config, auto&... rest) {
      return make(static_cast<const Config&>(config), rest...);
    };
    factories.push_back({name, help, kind, &Config::default_instance(), std::move(typed)});
  }
};

}  // namespace aggrex

// Opens the function that registers a library's factories. `names` lists them, separated by
// spaces; the loader reads that list and the version from the file without running any of it.
//
//   AGGREX_PLUGIN("clip zero", registrar) { registrar.AddStage(...); }
#define AGGREX_PLUGIN(names, registrar)                                                     \
  [[gnu::used, gnu::retain, gnu::section(".aggrex")]] static const char kAggrexManifest[] = \
      AGGREX_VERSION " " names;                                                             \
  extern "C" [[gnu::visibility("default")]] void aggrex_plugin_v1(::aggrex::Registrar& registrar)
