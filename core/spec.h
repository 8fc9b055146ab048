// Pipelines as users write them. docs/spec.md has the syntax.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/registry.h"

namespace aggrex {

inline constexpr size_t kMaxStages = 256;

struct StageSpec {
  const Factory* factory;
  std::shared_ptr<const Factory::Config> config;

  enum class Defaults { kOmit, kShow };
  std::string ToString(Defaults defaults = Defaults::kOmit) const;
};

// Client side first, with presets expanded. It points into the registry that parsed it.
struct Spec {
  std::vector<StageSpec> stages;

  // Chain syntax that parses to this spec.
  std::string ToString(StageSpec::Defaults defaults = StageSpec::Defaults::kOmit) const;
};

// Parses chain syntax, loading the plugins that it names. Errors are BadUsage.
StatusOr<Spec> ParseSpec(Registry& registry, std::string_view text);

// The same, or for "@FILE" that file: a PipelineSpec message if it ends in .txtpb or .json.
StatusOr<Spec> LoadSpec(Registry& registry, std::string_view text_or_file);

inline constexpr std::string_view kDefaultExecutor = "threads";

// Makes the executor that `text` names, such as "threads(count=2)".
StatusOr<std::shared_ptr<Executor>> MakeExecutor(Registry& registry,
                                                 std::string_view text = kDefaultExecutor);

}  // namespace aggrex
