// dp_mean: clips each client, adds the clients exactly on an integer grid, and adds discrete
// Gaussian noise there (Canonne, Kamath and Steinke, 2020). Floats only see the noisy sum.
#include "aggregators/privacy/dp.h"
#include "core/bytes.h"
#include "core/text.h"
#include "kernels/privacy/noise.h"
#include "kernels/privacy/words.h"

namespace aggrex::privacy {
namespace {

// Noise of at least `deviation` grid steps, or none for zero.
class Noise {
 public:
  explicit Noise(double deviation) {
    if (deviation > 0) sampler_ = kernels::NoiseSampler::Gaussian(std::max(deviation, 1.0));
  }
  void Add(std::span<uint64_t> words) const {
    crypto::Keystream random = crypto::Keystream::Fresh();
    if (sampler_) sampler_->Add(random, words);
  }

 private:
  std::optional<kernels::NoiseSampler> sampler_;
};

class NoisySum final : public Accumulator {
 public:
  // The result is the noisy sum times `step`.
  NoisySum(const Block& block, const Noise& noise, double step, Arena& memory)
      : block_(block),
        noise_(noise),
        step_(step),
        sums_(memory.Allocate<uint64_t>(IsNoised(block) ? block.size : 0)) {
    std::ranges::fill(sums_, 0);
  }

  Status Accumulate(std::span<const Client> clients, Arena& scratch) override {
    if (!IsNoised(block_)) return OkStatus();
    for (const Client& client : clients) {
      const Arena::Scope scope(scratch);
      kernels::AddTruncated(client.ReadFloats(block_, scratch), sums_.data());
    }
    return OkStatus();
  }

  StatusOr<std::string> Save() override { return std::string(AsText(std::as_bytes(sums_))); }

  Status Merge(std::string_view saved) override {
    if (saved.size() != sums_.size_bytes()) return BadInput("a saved sum has the wrong length");
    std::vector<uint64_t> other(sums_.size());
    std::ranges::copy(AsBytes(saved), std::as_writable_bytes(std::span(other)).begin());
    kernels::AddWords(other, sums_.data());
    return OkStatus();
  }

  Status Report(Aggregate& out, Arena&) override {
    out.unchanged = !IsNoised(block_);
    noise_.Add(sums_);
    for (size_t i = 0; i < sums_.size(); ++i)
      out.floats[i] = static_cast<int64_t>(sums_[i]) * step_;
    return OkStatus();
  }

 private:
  const Block& block_;
  const Noise& noise_;
  double step_;
  std::span<uint64_t> sums_;
};

// How one noise multiplier is shared between the sum and the count that steers an adaptive norm.
struct NoiseSplit {
  double multiplier;  // For the sum.
  double count_deviation = 0;
};

StatusOr<NoiseSplit> SplitNoise(const DpMeanConfig& config) {
  const double z = config.noise_multiplier();
  if (!config.has_adaptive() || z == 0) return NoiseSplit{z};
  const double count = config.adaptive().has_count_noise() ? config.adaptive().count_noise()
                                                           : config.clients_per_round() / 20;
  // A client moves the count by a half, so the count's own multiplier is twice its deviation.
  const double left = 1 - std::pow(z / (2 * count), 2);
  if (!(count > 0 && count <= 1e8 && left >= 0.01)) {
    return BadUsage("the adaptive norm's count, with noise ", NumberText(count),
                    ", would use up the budget of noise_multiplier=", NumberText(z),
                    ": take clients_per_round above 10 times the multiplier, a count_noise above "
                    "half of it (at most 1e8), or a fixed clip=");
  }
  return NoiseSplit{z / std::sqrt(left), count};
}

class DpMean final : public Process {
 public:
  DpMean(const DpMeanConfig& config, Builder& builder, Ledger::Terms terms, NoiseSplit split,
         std::optional<Quantile> quantile)
      : stage_(builder.stage()),
        blocks_(builder.MakeBlocks()),
        fixed_clip_(config.clip()),
        denominator_(config.clients_per_round()),
        multiplier_(split.multiplier),
        quantile_(std::move(quantile)),
        ledger_(stage_, std::move(terms)),
        noise_(split.multiplier * kMaxSensitivity),
        count_noise_(split.count_deviation * kCountSteps),
        within_(builder.AddFlag()) {}

  std::span<const Block> blocks() const override { return blocks_; }

  Status Prepare(RoundContext& round) const override {
    if (quantile_) quantile_->Publish(round);
    return ledger_.Allow(round.state);
  }

  // The server clips what it has decoded, so the bound holds whatever clients and codecs did.
  Status Admit(RoundContext& round, std::span<Client> clients) const override {
    AGGREX_ASSIGN(const std::vector<double> norms,
                  ClipToGrid(round, blocks_, clients, Clip(round), kMaxSensitivity));
    for (size_t i = 0; i < clients.size(); ++i) {
      // As a maximum, so that the flag stays 0 or 1 whatever a message claimed for it.
      clients[i].Note({within_.slot, Side::kMax}, norms[i] <= Clip(round));
    }
    return OkStatus();
  }

  AccumulatorPtr Zero(const RoundContext& round, const Block& block, Arena& memory) const override {
    return std::make_unique<NoisySum>(block, noise_, Clip(round) / kMaxSensitivity / denominator_,
                                      memory);
  }

  Status Update(RoundContext& round, const Totals& totals, Findings& findings) const override {
    auto& measured = findings.measurements[stage_.label];
    measured["clipping_norm"] = Clip(round);
    measured["noise_deviation"] = multiplier_ * Clip(round) / denominator_;
    if (!findings.diagnostics) findings.diagnostics.emplace();
    (*findings.diagnostics)[stage_.label]["clipped_count"] =
        totals.clients - static_cast<int64_t>(totals[within_]);
    if (quantile_) {
      uint64_t count = std::llround((totals[within_] - totals.clients / 2.0) * kCountSteps);
      count_noise_.Add({&count, 1});
      const double noisy = static_cast<int64_t>(count) / kCountSteps;
      quantile_->Learn(round, std::clamp(0.5 + noisy / denominator_, 0.0, 1.0));
    }
    NoteUnchanged(blocks_, findings);
    return ledger_.Charge(round, findings);
  }

 private:
  static constexpr double kCountSteps = 0x1p16;

  double Clip(const RoundContext& round) const {
    return quantile_ ? quantile_->Estimate(round.parameters) : fixed_clip_;
  }

  Stage stage_;
  std::span<const Block> blocks_;
  double fixed_clip_;
  double denominator_;
  double multiplier_;
  std::optional<Quantile> quantile_;
  Ledger ledger_;
  Noise noise_;
  Noise count_noise_;
  Side within_;
};

}  // namespace

StatusOr<ProcessPtr> MakeDpMean(const DpMeanConfig& config, Builder& builder) {
  const Traits traits{.needs_deltas = true,
                      .needs_floats = true,
                      .learns = config.has_adaptive(),
                      .bounds_norm = true,
                      .biased = true,
                      .needs_single_clients = true,
                      .adds_noise = true,
                      .needs_ledger = config.has_max_epsilon()};
  AGGREX_TRY(builder.Declare(traits));
  if (config.has_clip() == config.has_adaptive()) {
    return BadUsage("give one of clip= and adaptive=: noise protects only a bounded sum");
  }
  AGGREX_ASSIGN(Ledger::Terms terms, BudgetOf(config));
  if (config.has_population() && config.population() < config.clients_per_round()) {
    return BadUsage("population must be at least clients_per_round");
  }
  terms.cost = renyi::Gaussian(config.noise_multiplier());
  terms.states_sampled = config.has_population();
  terms.sampled_cost = renyi::SampledGaussian(
      config.noise_multiplier(),
      config.has_population() ? config.clients_per_round() / config.population() : 1);
  AGGREX_ASSIGN(const NoiseSplit split, SplitNoise(config));
  std::optional<Quantile> quantile;
  if (config.has_adaptive()) {
    AGGREX_ASSIGN(quantile, Quantile::Create(config.adaptive(), builder.stage()));
  }
  return std::make_unique<DpMean>(config, builder, std::move(terms), split, std::move(quantile));
}

}  // namespace aggrex::privacy
