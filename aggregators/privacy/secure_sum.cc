// secure_sum: values as bounded integers, whose sum cannot wrap.
#include <bit>
#include <optional>

#include "aggregators/privacy/exact_channel.h"
#include "aggregators/privacy/secagg.h"
#include "aggregators/privacy/stages.h"
#include "core/norms.h"
#include "core/text.h"
#include "core/wrapper.h"
#include "kernels/privacy/words.h"

namespace aggrex::privacy {
namespace {

secagg::Tolerance ToleranceOf(const SecureSumConfig& config) {
  return {config.dropouts(), config.colluders(), config.min_clients(), config.threshold()};
}

struct Bounds {
  double lower;
  double upper;
};

Bounds BoundsOf(const SecureSumConfig& config) {
  return {config.has_lower() ? config.lower() : -config.upper(), config.upper()};
}

// What the integer and the float forms share.
class SecureSum : public Wrapper, public WordStage {
 public:
  SecureSum(const SecureSumConfig& config, Builder& builder, ProcessPtr inner)
      : Wrapper(builder.stage(), std::move(inner)),
        config_(config),
        protocol_(ToleranceOf(config)),
        below_(builder.AddFlag()),
        above_(builder.AddFlag()),
        either_(builder.AddFlag()) {}

  const InteractiveSum* interactive() const override { return this; }
  const Protocol& protocol() const override { return protocol_; }

  // A client is judged and counted by what reading its value finds, before it reaches a sum.
  Status Work(const RoundContext& round, std::span<Client> clients) const override {
    for (Client& client : clients) {
      client.set_value(
          MakeValue([this, &round, given = client](const Block& block, Arena& scratch) {
            return Inspect(round, block, given, scratch);
          }));
    }
    return Wrapper::Work(round, clients);
  }

  AccumulatorPtr Zero(const RoundContext& round, const Block& block, Arena& memory) const override {
    return MakeAccumulator(round, block, memory);
  }

  Status Update(RoundContext& round, const Totals& totals, Findings& findings) const override {
    AGGREX_TRY(Wrapper::Update(round, totals, findings));
    int bits = 0;
    for (const Block& block : blocks()) bits = std::max(bits, SumBits(block, totals.clients));
    findings.measurements[stage().label]["secure_sum_bits"] = int64_t{bits};
    ReportMasking(round, stage(), findings);
    return OkStatus();
  }

 protected:
  const SecureSumConfig& config() const { return config_; }

  // The block as Encode will read it.
  virtual StatusOr<View> Inspect(const RoundContext& round, const Block& block,
                                 const Client& client, Arena& scratch) const = 0;

  // A client counts once, in however many blocks it is clamped.
  void NoteClamping(const Client& client, kernels::Clamped clamped) const {
    if (clamped.below) client.Note({below_.slot, Side::kMax}, 1);
    if (clamped.above) client.Note({above_.slot, Side::kMax}, 1);
    if (clamped.below || clamped.above) client.Note({either_.slot, Side::kMax}, 1);
  }

  void ReportClamping(Bounds bounds, const Totals& totals, Findings& findings) const {
    auto& measured = findings.measurements[stage().label];
    measured["secure_lower_threshold"] = bounds.lower;
    measured["secure_upper_threshold"] = bounds.upper;
    measured["secure_lower_clipped_count"] = static_cast<int64_t>(totals[below_]);
    measured["secure_upper_clipped_count"] = static_cast<int64_t>(totals[above_]);
    if (totals[either_] == 0) return;
    findings.notes.push_back(
        absl::StrCat(stage().label, " clamped values of ", static_cast<int64_t>(totals[either_]),
                     " of ", totals.clients, " clients to [", NumberText(bounds.lower), ", ",
                     NumberText(bounds.upper), "], which changed the result."));
  }

 private:
  SecureSumConfig config_;
  secagg::SecAgg protocol_;
  Side below_;
  Side above_;
  Side either_;
};

// The forms for integers alone. Each takes its values into [lower_, upper_].
class IntegerSum final : public SecureSum {
 public:
  IntegerSum(const SecureSumConfig& config, Builder& builder, ProcessPtr inner)
      : SecureSum(config, builder, std::move(inner)) {
    if (config.has_upper()) {
      lower_ = BoundsOf(config).lower;
      upper_ = config.upper();
    } else if (config.has_modulus()) {
      upper_ = config.modulus() - 1;
      lower_ = config.symmetric() ? -upper_ : 0;
    } else {
      upper_ = config.has_bitwidth() ? (int64_t{1} << config.bitwidth()) - 1 : config.max_input();
    }
  }

  Layout LayoutOf(const Block& block) const override {
    const uint64_t largest = Int128{upper_} - lower_;
    return {block.size, largest, config().has_modulus() && std::has_single_bit(largest + 1)};
  }

  void Encode(const RoundContext&, const Block& block, const Client& client,
              std::span<uint64_t> out, Arena& scratch) const override {
    const std::span<const Int128> values = client.ReadIntegers(block, scratch);
    for (size_t i = 0; i < out.size(); ++i) {
      out[i] = config().has_modulus() ? FloorMod(values[i], modulus()) : values[i] - lower_;
    }
  }

  Status Decode(const RoundContext&, const Block& block, const WordSums& sums, Aggregate& out,
                Arena&) const override {
    for (size_t i = 0; i < block.size; ++i) {
      out.integers[i] = config().has_modulus() ? lower_ + FloorMod(sums[i] - lower_, modulus())
                                               : sums[i] + Int128{lower_} * sums.clients;
    }
    return OkStatus();
  }

  Status Update(RoundContext& round, const Totals& totals, Findings& findings) const override {
    if (config().has_upper()) ReportClamping(BoundsOf(config()), totals, findings);
    return SecureSum::Update(round, totals, findings);
  }

 private:
  Int128 modulus() const { return Int128{upper_} - lower_ + 1; }

  StatusOr<View> Inspect(const RoundContext&, const Block& block, const Client& client,
                         Arena& scratch) const override {
    if (config().has_modulus()) return client.Read(block, scratch);
    const std::span<const Int128> values = client.ReadIntegers(block, scratch);
    const std::span<int64_t> checked = scratch.Allocate<int64_t>(block.size);
    kernels::Clamped clamped;
    for (size_t i = 0; i < block.size; ++i) {
      checked[i] = std::clamp<Int128>(values[i], lower_, upper_);
      if (checked[i] == values[i]) continue;
      if (!config().has_upper()) {
        return BadInput(block.TensorAt(i), " has a value outside [0, ", upper_, "], the range of ",
                        stage().label);
      }
      (values[i] < lower_ ? clamped.below : clamped.above) = true;
    }
    NoteClamping(client, clamped);
    return View{DType::kI64, checked.data(), checked.size()};
  }

  int64_t lower_ = 0;
  int64_t upper_ = 0;
};

// Floats between bounds, summed or averaged. The client applies its weight after clamping, so a
// weight of w spreads its values over w times as many levels.
class FloatSum final : public SecureSum {
 public:
  FloatSum(const SecureSumConfig& config, Builder& builder, ProcessPtr inner,
           std::optional<Quantile> quantile)
      : SecureSum(config, builder, std::move(inner)),
        weighted_(builder.inner_traits().back().weighted),
        weights_(config.max_weight()),
        max_factor_(weighted_ ? weights_.Fix(config.max_weight()) / FixedWeights::kUnit : 1),
        steps_(std::ldexp(1, config.precision()) - 1),
        quantile_(std::move(quantile)),
        within_(builder.AddFlag()) {}

  Status Prepare(RoundContext& round) const override {
    if (quantile_) quantile_->Publish(round);
    return Wrapper::Prepare(round);
  }

  Status Work(const RoundContext& round, std::span<Client> clients) const override {
    if (quantile_) AGGREX_TRY(MeasureNorms(*round.executor, blocks(), clients, NonFinite::kReject));
    for (const Client& client : clients) {
      if (weighted_ && client.weight() > config().max_weight()) {
        client.Reject(BadInput("its weight ", NumberText(client.weight()), " is above max_weight=",
                               NumberText(config().max_weight()), " of ", stage().label));
      }
      if (quantile_ && !client.rejected()) {
        client.Note(within_, client.norms->linf <= quantile_->Estimate(round.parameters));
      }
    }
    return SecureSum::Work(round, clients);
  }

  Layout LayoutOf(const Block& block) const override {
    const size_t trailer = weighted_ ? FixedWeights::kWords : 0;
    if (!block.is_float()) {
      return {block.size * ExactChannel(block).limbs() + trailer, ExactChannel::kLargestWord};
    }
    // Both ends of the grid are rounded, and so is its scale.
    return {block.size + trailer, static_cast<uint64_t>(steps_ * max_factor_) + 4};
  }

  void Encode(const RoundContext& round, const Block& block, const Client& client,
              std::span<uint64_t> out, Arena& scratch) const override {
    const uint64_t weight =
        weighted_ ? weights_.Fix(std::min(client.weight(), config().max_weight())) : 1;
    if (weighted_) FixedWeights::Write(weight, out);
    if (!block.is_float()) {
      return ExactChannel(block).Encode(client.ReadIntegers(block, scratch), weight, out.data());
    }
    kernels::Grid grid = GridOf(round);
    if (weighted_) grid.factor *= weight / FixedWeights::kUnit;
    kernels::Quantize(FiniteFloats(block, client, scratch), grid, out.data());
  }

  Status Decode(const RoundContext& round, const Block& block, const WordSums& sums, Aggregate& out,
                Arena& scratch) const override {
    const Int128 weight = weighted_ ? FixedWeights::Total(sums) : 1;
    if (weight == 0) return Weightless(round, block, out, scratch);
    const ExactChannel exact(block);
    for (size_t i = 0; i < out.integers.size(); ++i) {
      out.integers[i] = weighted_ ? exact.Mean(sums, i, weight) : exact.Sum(sums, i);
    }
    const kernels::Grid grid = GridOf(round);
    const double step = (weighted_ ? FixedWeights::kUnit / double(weight) : 1) / grid.factor;
    const double centre = grid.centre * (weighted_ ? 1 : sums.clients);
    const Int128 offset = Int128{grid.offset} * sums.clients;
    for (size_t i = 0; i < out.floats.size(); ++i) {
      const Int128 steps = sums[i] + offset;
      const auto narrow = static_cast<int64_t>(steps);  // Converts many times faster.
      out.floats[i] = (narrow == steps ? double(narrow) : double(steps)) * step + centre;
    }
    return OkStatus();
  }

  Status Update(RoundContext& round, const Totals& totals, Findings& findings) const override {
    // Below this, rounding would cost more than 2^12 of the grid's steps.
    const double least_mean_weight = 0x1p-12 * FixedWeights::kUnit / weights_.factor();
    if (weighted_ && totals.weight > 0 && totals.weight < least_mean_weight * totals.clients) {
      return Failure("the weights are too small for the grid of ", stage().label,
                     ": scale them up, or set max_weight= to the largest of them");
    }
    const kernels::Grid grid = GridOf(round);
    ReportClamping({grid.lower, grid.upper}, totals, findings);
    if (quantile_ && totals.clients > 0) quantile_->Learn(round, totals[within_] / totals.clients);
    return SecureSum::Update(round, totals, findings);
  }

 private:
  static View FiniteFloats(const Block& block, const Client& client, Arena& scratch) {
    if (block.dtype == DType::kF64)
      return {DType::kF64, client.ReadDoubles(block, scratch).data(), block.size};
    return {DType::kF32, client.ReadFloats(block, scratch).data(), block.size};
  }

  StatusOr<View> Inspect(const RoundContext& round, const Block& block, const Client& client,
                         Arena& scratch) const override {
    if (!block.is_float()) return client.Read(block, scratch);
    const View values = FiniteFloats(block, client, scratch);
    const kernels::Grid grid = GridOf(round);
    NoteClamping(client, kernels::FindClamped(values, grid.lower, grid.upper));
    return values;
  }

  // The reducer says what a total weight of zero gives.
  Status Weightless(const RoundContext& round, const Block& block, Aggregate& out,
                    Arena& scratch) const {
    const std::span<uint64_t> zeros = scratch.Allocate<uint64_t>(block.size);
    std::ranges::fill(zeros, 0);
    const Client nobody("", 0, MakeValue([&](const Block&, Arena&) {
                          return View{WorkingType(block.dtype), zeros.data(), zeros.size()};
                        }));
    // NOLINTNEXTLINE(bugprone-parent-virtual-call): the reducer's own, past SecureSum's.
    const AccumulatorPtr reducer = Wrapper::Zero(round, block, scratch);
    AGGREX_TRY(reducer->Accumulate({&nobody, 1}, scratch));
    return reducer->Report(out, scratch);
  }

  // For a weight of one. Zero, where it is within the bounds, is on the grid.
  kernels::Grid GridOf(const RoundContext& round) const {
    Bounds bounds = BoundsOf(config());
    if (quantile_) {
      bounds.upper = config().adaptive().multiplier() * quantile_->Estimate(round.parameters) +
                     config().adaptive().increment();
      bounds.lower = -bounds.upper;
    }
    const double centre = std::clamp(0.0, bounds.lower, bounds.upper);
    const double factor = steps_ / (bounds.upper - bounds.lower);
    return {bounds.lower, bounds.upper, centre, factor,
            std::llrint((bounds.lower - centre) * (factor * max_factor_))};
  }

  bool weighted_;
  FixedWeights weights_;
  double max_factor_;
  double steps_;
  std::optional<Quantile> quantile_;
  Side within_;
};

Status CheckBounds(const SecureSumConfig& config, bool floats) {
  const auto [lower, upper] = BoundsOf(config);
  if (!(upper - lower >= 1e-200 && upper - lower <= 1e300)) {
    return BadUsage("lower must be below upper, and both finite; they are ", NumberText(lower),
                    " and ", NumberText(upper));
  }
  for (double bound : {lower, upper}) {
    if (!floats && (bound != std::round(bound) || std::abs(bound) > 0x1p53)) {
      return BadUsage("integer tensors need whole bounds within 2^53, not ", NumberText(bound));
    }
  }
  return OkStatus();
}

Status CheckConfig(const SecureSumConfig& config, bool floats) {
  const int for_integers = config.has_bitwidth() + config.has_max_input() + config.has_modulus();
  if (for_integers + config.has_upper() + config.has_adaptive() != 1 ||
      config.has_lower() > config.has_upper()) {
    return BadUsage(
        "give exactly one of bitwidth=, max_input=, modulus=, adaptive= and upper= (with lower=)");
  }
  if (for_integers && floats) {
    return BadUsage(
        "bitwidth, max_input and modulus are for integer tensors, and there are floats: "
        "write secure_sum(lower=, upper=), or route the integers");
  }
  if (config.has_bitwidth() && (config.bitwidth() < 1 || config.bitwidth() > 62)) {
    return BadUsage("bitwidth must be from 1 to 62, not ", config.bitwidth());
  }
  if (config.max_input() < 0) return BadUsage("max_input must not be negative");
  if (config.has_modulus() && config.modulus() < 1) return BadUsage("modulus must be positive");
  if (config.symmetric() && !config.has_modulus()) return BadUsage("symmetric needs modulus=");
  if (config.precision() < 8 || config.precision() > 32) {
    return BadUsage("precision must be from 8 to 32, not ", config.precision());
  }
  if (!IsBound(config.max_weight())) return BadUsage("max_weight must be positive and finite");
  const double increment = config.adaptive().increment();
  if (!IsBound(config.adaptive().multiplier()) || !(increment == 0 || IsBound(increment))) {
    return BadUsage("adaptive needs a positive multiplier, and an increment of at least zero");
  }
  if (config.has_upper()) AGGREX_TRY(CheckBounds(config, floats));
  return ToleranceOf(config).Check();
}

}  // namespace

StatusOr<ProcessPtr> MakeSecureSum(const SecureSumConfig& config, Builder& builder) {
  const bool bounded = config.has_upper() || config.has_adaptive();
  // As a sum it is linear, so a shared rotation before it is undone after it.
  AGGREX_TRY(builder.Declare({.linear = true,
                              .needs_deltas = bounded,
                              .needs_floats = config.has_adaptive(),
                              .learns = config.has_adaptive(),
                              .biased = bounded,
                              .hides_clients = true,
                              .interactive = true}));
  AGGREX_TRY(CheckConfig(config, builder.has_floats()));
  AGGREX_ASSIGN(ProcessPtr inner, builder.Inner());
  // The reducer only lends its blocks and its last step, so nothing else may stand there.
  const std::vector<Traits> behind = builder.inner_traits();
  if (behind.size() != 1 || !behind[0].linear) {
    return BadUsage(
        "only the clients' sum is left after it, so `sum` or `mean` must follow at "
        "once; write other stages before it");
  }
  if (!builder.has_floats()) return std::make_unique<IntegerSum>(config, builder, std::move(inner));
  std::optional<Quantile> quantile;
  if (config.has_adaptive()) {
    AGGREX_ASSIGN(quantile, Quantile::Create(config.adaptive(), builder.stage()));
  }
  return std::make_unique<FloatSum>(config, builder, std::move(inner), std::move(quantile));
}

}  // namespace aggrex::privacy
