// distributed_dp: each client clips, rotates, rounds and adds its part of the Skellam noise before
// a secure sum, so that no server sees the sum without noise (Agarwal, Kairouz and Liu, 2021).
#include <bit>

#include "aggregators/privacy/dp.h"
#include "aggregators/privacy/secagg.h"
#include "aggregators/privacy/word_sum.h"
#include "kernels/codecs/rotation.h"
#include "kernels/privacy/noise.h"
#include "kernels/privacy/words.h"

namespace aggrex::privacy {
namespace {

// Sizes in steps of the integer grid.
struct Plan {
  secagg::Tolerance tolerance;
  size_t piece = 0;  // Blocks are padded to whole pieces, and each piece is rotated.
  double norm = 0;   // What the clipping norm is scaled to.
  double client_deviation = 0;
  renyi::Line cost;

  size_t Padded(const Block& block) const {
    return IsNoised(block) ? (block.size + piece - 1) / piece * piece : 0;
  }
};

StatusOr<Plan> MakePlan(const DistributedDpConfig& config, std::span<const Block> blocks) {
  const int64_t clients = config.clients_per_round();
  Plan plan{.tolerance = {config.dropouts(), config.colluders(), /*min_clients=*/3}};
  AGGREX_TRY(plan.tolerance.Check());
  const StatusOr<secagg::Graph> graph = secagg::Graph::For(plan.tolerance, clients);
  if (!graph.ok()) return BadUsage("clients_per_round: ", graph.status().message());
  plan.tolerance.min_clients = graph->fewest_summed;
  // Those whose noise is sure to be in the sum and unknown to the server.
  const double honest = graph->fewest_summed - plan.tolerance.Colluders(clients);

  plan.piece = kernels::kSmallestPiece;
  for (const Block& block : blocks) {
    plan.piece = std::clamp(std::bit_ceil(block.size), plan.piece, kernels::kLargestPiece);
  }
  double size = 0;
  for (const Block& block : blocks) size += plan.Padded(block);
  const double rounding = std::sqrt(size);  // Rounding adds at most this to the norm.

  // The largest norm for which the sum stays within the modulus. Rotated values and noise are both
  // given kTail deviations, which each passes with a probability below 10^-13.
  constexpr double kTail = 8;
  const double per_sensitivity = config.noise_multiplier() / std::sqrt(honest);
  const double noise = kTail * std::sqrt(clients);
  const double room =
      std::ldexp(1, config.bits() - 1) - clients -
      noise * (per_sensitivity * rounding + kernels::NoiseSampler::kMinSkellamDeviation);
  plan.norm = std::min(kMaxSensitivity,
                       room / (clients * kTail / std::sqrt(plan.piece) + noise * per_sensitivity));
  if (plan.norm < 4 * rounding) {
    return BadUsage("bits=", config.bits(), " is too few for this model and ", clients,
                    " clients: rounding would cost a large part of the budget; raise it");
  }
  const double l2 = plan.norm + rounding;
  plan.client_deviation =
      std::max(per_sensitivity * l2, kernels::NoiseSampler::kMinSkellamDeviation);
  plan.cost = renyi::Skellam(honest * std::pow(plan.client_deviation, 2), rounding * l2, l2);
  return plan;
}

class DistributedDp final : public Process, public WordStage {
 public:
  DistributedDp(const DistributedDpConfig& config, const Stage& stage,
                std::span<const Block> blocks, const Plan& plan, Ledger::Terms terms)
      : config_(config),
        stage_(stage),
        blocks_(blocks),
        plan_(plan),
        protocol_(plan.tolerance),
        ledger_(stage, std::move(terms)),
        noise_(kernels::NoiseSampler::Skellam(plan.client_deviation)) {}

  std::span<const Block> blocks() const override { return blocks_; }
  const InteractiveSum* interactive() const override { return this; }
  const Protocol& protocol() const override { return protocol_; }

  Status Prepare(RoundContext& round) const override { return ledger_.Allow(round.state); }

  Status Work(const RoundContext& round, std::span<Client> clients) const override {
    return ClipToGrid(round, blocks_, clients, config_.clip(), plan_.norm).status();
  }

  Layout LayoutOf(const Block& block) const override {
    return {plan_.Padded(block), (uint64_t{1} << config_.bits()) - 1, /*wraps=*/true};
  }

  StatusOr<Run> RunOf(const Block& block, size_t clients) const override {
    AGGREX_TRY(CheckCohort(clients));
    return WordStage::RunOf(block, clients);
  }

  void Encode(const RoundContext& round, const Block& block, const Client& client,
              std::span<uint64_t> out, Arena& scratch) const override {
    if (out.empty()) return;
    const std::span<float> values = scratch.Allocate<float>(out.size());
    std::fill(std::ranges::copy(client.ReadFloats(block, scratch), values.begin()).out,
              values.end(), 0);
    Turn(kernels::Rotate, round, block, values);
    crypto::Keystream random = crypto::Keystream::Fresh();
    const std::span<uint32_t> draws = scratch.Allocate<uint32_t>(out.size());
    random.Fill(std::as_writable_bytes(draws));
    kernels::RoundStochastically(values, draws.data(), out.data());
    noise_.Add(random, out);
  }

  Status Decode(const RoundContext& round, const Block& block, const WordSums& sums, Aggregate& out,
                Arena& scratch) const override {
    out.unchanged = !IsNoised(block);
    if (out.unchanged) return OkStatus();
    const int unused = 64 - config_.bits();
    const std::span<float> values = scratch.Allocate<float>(sums.low.size());
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] = static_cast<int64_t>(static_cast<uint64_t>(sums[i]) << unused) >> unused;
    }
    Turn(kernels::Unrotate, round, block, values);
    for (size_t i = 0; i < block.size; ++i) out.floats[i] = values[i] * Step();
    return OkStatus();
  }

  AccumulatorPtr Zero(const RoundContext& round, const Block& block, Arena& memory) const override {
    return MakeAccumulator(round, block, memory);
  }

  Status Update(RoundContext& round, const Totals& totals, Findings& findings) const override {
    AGGREX_TRY(CheckCohort(totals.clients));
    auto& measured = findings.measurements[stage_.label];
    measured["clipping_norm"] = config_.clip();
    // With every invited client; the real count is not for release.
    measured["noise_deviation"] =
        plan_.client_deviation * std::sqrt(config_.clients_per_round()) * Step();
    ReportMasking(round, stage_, findings);
    NoteUnchanged(blocks_, findings);
    return ledger_.Charge(round, findings);
  }

 private:
  // What one grid step of the sum is in the mean.
  double Step() const { return config_.clip() / plan_.norm / config_.clients_per_round(); }

  Status CheckCohort(int64_t clients) const {
    if (clients >= plan_.tolerance.min_clients && clients <= config_.clients_per_round()) {
      return OkStatus();
    }
    return Failure("the noise of ", stage_.label, " is sized for ", plan_.tolerance.min_clients,
                   " to ", config_.clients_per_round(), " clients, not ", clients,
                   ": change clients_per_round or dropouts");
  }

  void Turn(void (*turn)(uint64_t, std::span<float>), const RoundContext& round, const Block& block,
            std::span<float> values) const {
    for (size_t start = 0; start < values.size(); start += plan_.piece) {
      turn(round.RandomKey(absl::StrCat(stage_.label, "/", block.index, "/", start), ""),
           values.subspan(start, plan_.piece));
    }
  }

  DistributedDpConfig config_;
  Stage stage_;
  std::span<const Block> blocks_;
  Plan plan_;
  secagg::SecAgg protocol_;
  Ledger ledger_;
  kernels::NoiseSampler noise_;
};

}  // namespace

StatusOr<ProcessPtr> MakeDistributedDp(const DistributedDpConfig& config, Builder& builder) {
  const Traits traits{.needs_deltas = true,
                      .needs_floats = true,
                      .bounds_norm = true,
                      .biased = true,
                      .hides_clients = true,
                      .interactive = true,
                      .adds_noise = true,
                      .needs_ledger = config.has_max_epsilon()};
  AGGREX_TRY(builder.Declare(traits));
  if (!config.has_clip()) return BadUsage("give clip=: noise protects only a bounded sum");
  if (config.bits() < 12 || config.bits() > 32) return BadUsage("bits must be from 12 to 32");
  AGGREX_ASSIGN(Ledger::Terms terms, BudgetOf(config));
  const std::span<const Block> blocks = builder.MakeBlocks();
  AGGREX_ASSIGN(const Plan plan, MakePlan(config, blocks));
  terms.cost = plan.cost;
  terms.orders = renyi::Orders::kWhole;
  return std::make_unique<DistributedDp>(config, builder.stage(), blocks, plan, std::move(terms));
}

}  // namespace aggrex::privacy
