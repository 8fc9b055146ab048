// The configs of the robust stages, checked and turned into rules.
#include "core/plugin.h"

#include <cmath>
#include <utility>

#include "aggregators/byzantine/config.pb.h"
#include "aggregators/byzantine/rules.h"

namespace aggrex::byzantine {
namespace {

constexpr Traits kRobust{
    .shift_equivariant = true, .needs_floats = true, .needs_single_clients = true, .cohort = true};

template <typename Config>
StatusOr<std::optional<int>> Attackers(const Config& config) {
  if (!config.has_byzantine()) return std::nullopt;
  if (config.byzantine() < 0)
    return BadUsage("byzantine must be 0 or more, not ", config.byzantine());
  return config.byzantine();
}

Status CheckPositive(const char* field, double value) {
  if (value > 0 && std::isfinite(value)) return OkStatus();
  return BadUsage(field, " must be a finite number above 0, not ", value);
}

ProcessPtr Reduce(Builder& builder, Rule rule) {
  return MakeReducer(builder.stage(), builder.MakeBlocks(), std::move(rule));
}

StatusOr<ProcessPtr> MakeMedian(const MedianConfig&, Builder& builder) {
  Traits traits = kRobust;
  traits.needs_floats = false;
  AGGREX_TRY(builder.Declare(traits));
  return Reduce(builder, TrimmedMean(0.5, builder.AddSide()));
}

StatusOr<ProcessPtr> MakeTrimmedMean(const TrimmedMeanConfig& config, Builder& builder) {
  AGGREX_TRY(builder.Declare(kRobust));
  if (!(config.fraction() >= 0 && config.fraction() < 0.5)) {
    return BadUsage("fraction must be at least 0 and below 0.5, not ", config.fraction());
  }
  return Reduce(builder, TrimmedMean(config.fraction(), builder.AddSide()));
}

StatusOr<ProcessPtr> MakeKrum(const KrumConfig& config, Builder& builder) {
  AGGREX_TRY(builder.Declare(kRobust));
  AGGREX_TRY(CheckPositive("select", config.select()));
  AGGREX_ASSIGN(const auto byzantine, Attackers(config));
  return Reduce(builder, Krum(byzantine, config.select()));
}

StatusOr<ProcessPtr> MakeBulyan(const BulyanConfig& config, Builder& builder) {
  AGGREX_TRY(builder.Declare(kRobust));
  AGGREX_ASSIGN(const auto byzantine, Attackers(config));
  return Reduce(builder, Bulyan(byzantine));
}

StatusOr<ProcessPtr> MakeGeometricMedian(const GeometricMedianConfig& config, Builder& builder) {
  Traits traits = kRobust;
  traits.weighted = config.weighted();
  AGGREX_TRY(builder.Declare(traits));
  Weiszfeld options{.smoothing = config.smoothing(),
                    .from_mean = config.start() == GeometricMedianConfig::mean,
                    .weighted = config.weighted()};
  // Its reciprocal must be finite.
  if (!(options.smoothing >= 1e-300 && std::isfinite(options.smoothing))) {
    return BadUsage("smoothing must be finite and at least 1e-300, not ", options.smoothing);
  }
  if (config.has_iterations()) {
    if (config.iterations() < 1 || config.iterations() > 100'000) {
      return BadUsage("iterations must be from 1 to 100000, not ", config.iterations());
    }
    options.iterations = config.iterations();
  } else if (options.from_mean) {
    options.iterations = 5;
  }
  return Reduce(builder, GeometricMedian(options));
}

StatusOr<ProcessPtr> MakeCenteredClip(const CenteredClipConfig& config, Builder& builder) {
  Traits traits = kRobust;
  traits.shift_equivariant = false;
  traits.needs_deltas = true;
  AGGREX_TRY(builder.Declare(traits));
  if (!config.has_radius()) return BadUsage("it needs a radius, as in centered_clip(radius=1)");
  AGGREX_TRY(CheckPositive("radius", config.radius()));
  const std::span<const Block> blocks = builder.MakeBlocks();
  return MakeReducer(builder.stage(), blocks,
                     CenteredClip(config.radius(), builder.stage(), blocks));
}

// Builds the rest of the chain. Means of clients exist only at the server, and have no weights of
// their own, so only stages that take a whole cohort there can follow.
StatusOr<ProcessPtr> RobustInner(Builder& builder) {
  AGGREX_TRY(builder.Declare(kRobust));
  AGGREX_ASSIGN(ProcessPtr inner, builder.Inner());
  for (const Traits& traits : builder.inner_traits()) {
    if (traits.cohort) continue;
    return BadUsage("a robust reducer must come next, such as trimmed_mean (a plain mean with ",
                    "fraction=0); put stages that act on single clients first");
  }
  return inner;
}

StatusOr<ProcessPtr> MakeNnmStage(const NnmConfig& config, Builder& builder) {
  AGGREX_ASSIGN(ProcessPtr inner, RobustInner(builder));
  AGGREX_ASSIGN(const auto byzantine, Attackers(config));
  return MakeNnm(builder.stage(), std::move(inner), byzantine);
}

StatusOr<ProcessPtr> MakeBucketStage(const BucketConfig& config, Builder& builder) {
  AGGREX_ASSIGN(ProcessPtr inner, RobustInner(builder));
  AGGREX_TRY(CheckPositive("size", config.size()));
  return MakeBucket(builder.stage(), std::move(inner), config.size());
}

}  // namespace

AGGREX_PLUGIN("median trimmed_mean krum bulyan geometric_median centered_clip nnm bucket",
              registrar) {
  using enum Kind;
  registrar.AddStage(kReducer, "median", "The median of each coordinate.", MakeMedian);
  registrar.AddStage(kReducer, "trimmed_mean", "The mean of each coordinate without its extremes.",
                     MakeTrimmedMean);
  registrar.AddStage(kReducer, "krum", "The client, or the few, nearest to their neighbours.",
                     MakeKrum);
  registrar.AddStage(kReducer, "bulyan", "Repeated Krum, then the values nearest to the median.",
                     MakeBulyan);
  registrar.AddStage(kReducer, "geometric_median", "The point with the least sum of distances.",
                     MakeGeometricMedian);
  registrar.AddStage(kReducer, "centered_clip",
                     "The mean after clipping each client around the last round's result.",
                     MakeCenteredClip);
  registrar.AddStage(kWrapper, "nnm", "Replaces each client by the mean of its nearest neighbours.",
                     MakeNnmStage);
  registrar.AddStage(kWrapper, "bucket", "Replaces random groups of clients by their means.",
                     MakeBucketStage);
}

}  // namespace aggrex::byzantine
