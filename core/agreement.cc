#include "core/agreement.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/model_value.h"
#include "core/round_setup.h"
#include "kernels/convert.h"

namespace aggrex {
namespace {

// What a block may add to a sum of squares: small enough for any number of blocks.
constexpr double kLargest = 1e290;

// A block's values less `origin`, or nothing if the model lacks them. What is not finite, such as a
// mask's infinities, counts as zero.
StatusOr<std::span<double>> Offsets(const Value& model, const Block& block,
                                    std::span<const double> origin, Arena& scratch) {
  AGGREX_ASSIGN(const View view, model.Read(block, scratch));
  const std::span<double> values = scratch.Allocate<double>(view.size);
  if (values.empty()) return values;
  kernels::ToDouble(view, values.data());
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = std::isfinite(values[i]) ? values[i] - (origin.empty() ? 0 : origin[i]) : 0;
  return values;
}

double Product(std::span<const double> a, std::span<const double> b) {
  double sums[8] = {};  // Several, so that additions overlap.
  for (size_t i = 0; i < a.size(); ++i) sums[i % 8] += a[i] * b[i];
  double sum = 0;
  for (const double part : sums) sum += part;
  return std::abs(sum) < kLargest ? sum : kLargest;
}

}  // namespace

bool MayShowClients(const Pipeline& pipeline) {
  return !pipeline.Any(&Traits::adds_noise) && !pipeline.Any(&Traits::hides_clients);
}

Status MeasureAgreement(const RoundSetup& setup, std::span<const Input> inputs,
                        CheckpointPtr output, RoundResult& result) {
  const Pipeline& pipeline = *setup.pipeline;
  if (!MayShowClients(pipeline)) return OkStatus();
  const auto value = [&](CheckpointPtr model) -> StatusOr<ValuePtr> {
    if (!model) return nullptr;
    return ModelValue(std::move(model), pipeline.type(), !pipeline.options().groups.empty());
  };
  AGGREX_ASSIGN(const ValuePtr base, value(setup.options.base));
  AGGREX_ASSIGN(const ValuePtr aggregate, value(std::move(output)));
  std::map<std::string_view, const Input*> by_id;
  for (const Input& input : inputs) by_id[input.id] = &input;
  std::vector<ValuePtr> clients;
  for (const auto& client : result.accepted) {
    AGGREX_ASSIGN(clients.emplace_back(), value(*by_id.at(client.id)->model));
  }

  // For each client its square and its product with the step, and last the step's square.
  const auto pass = [&](const Block& block, Statistic& part, Arena& scratch) -> Status {
    if (!block.is_float()) return OkStatus();
    std::span<const double> origin;
    if (base) {
      AGGREX_ASSIGN(origin, Offsets(*base, block, {}, scratch));
    }
    AGGREX_ASSIGN(const auto step, Offsets(*aggregate, block, origin, scratch));
    part.sums.back() = Product(step, step);
    if (setup.options.deltas) origin = {};
    for (size_t i = 0; i < clients.size(); ++i) {
      const Arena::Scope scope(scratch);
      AGGREX_ASSIGN(const auto own, Offsets(*clients[i], block, origin, scratch));
      part.sums[2 * i] = Product(own, own);
      part.sums[2 * i + 1] = Product(own, step);
    }
    return OkStatus();
  };
  AGGREX_ASSIGN(const Statistic all,
                setup.context.executor->Survey(pipeline.blocks(), 2 * clients.size() + 1, 0, pass));
  const auto root = [](double square) { return square < kLargest ? std::sqrt(square) : INFINITY; };
  for (size_t i = 0; i < clients.size(); ++i) {
    const double norm = root(all.sums[2 * i]), both = norm * root(all.sums.back());
    const double cosine = both > 0 && std::isfinite(both) ? all.sums[2 * i + 1] / both : NAN;
    result.accepted[i].agreement = {norm, std::clamp(cosine, -1.0, 1.0)};
  }
  return OkStatus();
}

}  // namespace aggrex
