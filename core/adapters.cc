#include "core/adapters.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/str_format.h"
#include "core/executor.h"
#include "core/stored_model.h"
#include "core/text.h"
#include "kernels/convert.h"

namespace aggrex {
namespace {

// The update is up × down: [rows, rank] × [rank, columns].
struct Factors {
  std::string down, up;
  int64_t rows, rank, columns;
};

std::vector<Factors> FindFactors(const ValueType& type) {
  // The names that PEFT and loralib, diffusers, and Kohya's scripts give the two factors.
  constexpr std::pair<std::string_view, std::string_view> kNames[] = {
      {"lora_A", "lora_B"},
      {"lora_embedding_A", "lora_embedding_B"},
      {"lora.down", "lora.up"},
      {"lora_down", "lora_up"}};
  std::vector<Factors> found;
  for (const TensorType& down : type.tensors()) {
    if (down.shape.size() < 2 || down.size() == 0 || !IsFloat(down.dtype)) continue;
    for (const auto& [down_word, up_word] : kNames) {
      const size_t at = down.name.rfind(down_word);
      if (at == std::string::npos) continue;
      const auto tensor = type.Find(std::string(down.name).replace(at, down_word.size(), up_word));
      if (!tensor) continue;
      const TensorType& up = type[*tensor];
      const int64_t rank = down.shape[0];
      if (up.shape.size() < 2 || up.size() == 0 || up.size() != up.shape[0] * rank) continue;
      if (IsFloat(up.dtype)) {
        found.push_back({down.name, up.name, up.shape[0], rank, down.size() / rank});
      }
    }
  }
  return found;
}

// The first key that both have with different values.
const std::string* Conflict(const Metadata& a, const Metadata& b) {
  for (const auto& [key, value] : a) {
    const auto other = b.find(key);
    if (other != b.end() && other->second != value) return &key;
  }
  return nullptr;
}

// `claims` gives what a model says, by a reference that outlives this call.
Status Agree(const CheckpointPtr& base, std::span<Input> inputs,
             absl::FunctionRef<const Metadata&(const Checkpoint&)> claims) {
  std::map<Metadata, std::vector<Input*>> parties;
  size_t voters = 0;
  for (Input& input : inputs) {
    if (!input.model.ok()) continue;
    const Metadata& said = claims(**input.model);
    if (said.empty()) continue;
    parties[said].push_back(&input);
    ++voters;
  }
  if (parties.empty()) return OkStatus();
  const auto& [common, holders] =
      *std::ranges::max_element(parties, {}, [](const auto& party) { return party.second.size(); });
  const bool by_base = base && !claims(*base).empty();
  const Metadata expected = by_base ? claims(*base) : common;

  size_t dissenters = 0;
  for (const auto& [said, members] : parties) {
    const std::string* key = Conflict(said, expected);
    if (key == nullptr) continue;
    const Status cause = BadInput(*key, " is ", said.at(*key), ", but ", expected.at(*key), " in ",
                                  by_base ? "the base" : Quote(holders[0]->id),
                                  "; such adapters cannot be averaged");
    dissenters += members.size();
    if (!by_base && 2 * dissenters >= voters) return At(cause, "client ", Quote(members[0]->id));
    for (Input* input : members) input->model = cause;
  }
  return OkStatus();
}

// The gap is measured on a grid of at most this many rows and columns of each update, so that it
// costs little beside the round. Rows come in runs, which take one read each.
constexpr int64_t kGrid = 64;
constexpr int64_t kRun = 8;

Status ReadScalars(const Checkpoint& model, const std::string& name, int64_t offset, size_t size,
                   Arena& scratch, double* out) {
  const Arena::Scope scope(scratch);
  const int tensor = *model.type().Find(name);
  const DType dtype = ScalarType(model.type()[tensor].dtype);
  std::byte* raw = scratch.Allocate<std::byte>(size * Width(dtype)).data();
  AGGREX_TRY(model.Read({{{tensor, offset, size}}}, raw));
  kernels::ToDouble({dtype, raw, size}, out);
  return OkStatus();
}

// Both factors on the grid, and their product.
struct Sample {
  explicit Sample(const Factors& factors)
      : rows(std::min(kGrid, factors.rows)),
        columns(std::min(kGrid, factors.columns)),
        up(rows * factors.rank),
        down(factors.rank * kGrid) {}

  Status Read(const Checkpoint& model, const Factors& factors, Arena& scratch) {
    for (int64_t row = 0; row < rows; row += kRun) {
      AGGREX_TRY(ReadScalars(model, factors.up, row * factors.rows / rows * factors.rank,
                             std::min(kRun, rows - row) * factors.rank, scratch,
                             &up[row * factors.rank]));
    }
    const Arena::Scope scope(scratch);
    const std::span<double> line = scratch.Allocate<double>(factors.columns);
    for (int64_t k = 0; k < factors.rank; ++k) {
      AGGREX_TRY(
          ReadScalars(model, factors.down, k * line.size(), line.size(), scratch, line.data()));
      for (int64_t j = 0; j < columns; ++j) down[k * kGrid + j] = line[j * line.size() / columns];
    }
    return OkStatus();
  }

  void AddProduct(double weight, std::span<double> total) const {
    const size_t rank = up.size() / rows;
    for (int64_t i = 0; i < rows; ++i) {
      double line[kGrid] = {};
      for (size_t k = 0; k < rank; ++k) {
        for (int64_t j = 0; j < kGrid; ++j) line[j] += up[i * rank + k] * down[k * kGrid + j];
      }
      for (int64_t j = 0; j < kGrid; ++j) total[i * kGrid + j] += weight * line[j];
    }
  }

  int64_t rows, columns;
  std::vector<double> up, down;
};

// Squared Frobenius norms.
struct Gap {
  double mean_update = 0;
  double product_of_means = 0;
  double difference = 0;
};

struct Weighted {
  const Input* input;
  double weight;
};

StatusOr<Gap> MeasureGap(const Factors& factors, std::span<const Weighted> clients,
                         Arena& scratch) {
  Sample sample(factors), sum(factors);
  std::vector<double> updates(kGrid * kGrid), product(kGrid * kGrid);
  double total_weight = 0;
  for (const auto& [input, weight] : clients) {
    const Checkpoint& model = **input->model;
    if (!model.type().Find(factors.up) || !model.type().Find(factors.down)) continue;
    AGGREX_TRY(At(sample.Read(model, factors, scratch), "client ", Quote(input->id)));
    sample.AddProduct(weight, updates);
    for (size_t i = 0; i < sum.up.size(); ++i) sum.up[i] += weight * sample.up[i];
    for (size_t i = 0; i < sum.down.size(); ++i) sum.down[i] += weight * sample.down[i];
    total_weight += weight;
  }
  Gap gap;
  if (total_weight == 0) return gap;
  sum.AddProduct(1 / total_weight, product);
  const double share = static_cast<double>(factors.rows) * factors.columns / sum.rows / sum.columns;
  for (size_t i = 0; i < updates.size(); ++i) {
    gap.mean_update += share * std::pow(updates[i] / total_weight, 2);
    gap.product_of_means += share * std::pow(product[i] / total_weight, 2);
    gap.difference += share * std::pow((updates[i] - product[i]) / total_weight, 2);
  }
  return gap;
}

}  // namespace

Status CheckAdapters(const CheckpointPtr& base, std::span<Input> inputs) {
  std::map<const TensorType*, Metadata> ranks;  // Models that are laid out alike share their type.
  AGGREX_TRY(Agree(base, inputs, [&](const Checkpoint& model) -> const Metadata& {
    const auto [entry, added] = ranks.try_emplace(model.type().tensors().data());
    for (const Factors& factors : added ? FindFactors(model.type()) : std::vector<Factors>()) {
      entry->second["the LoRA rank of " + Quote(factors.down)] = absl::StrCat(factors.rank);
    }
    return entry->second;
  }));
  const Metadata none;
  return Agree(base, inputs, [&](const Checkpoint& model) -> const Metadata& {
    const auto* stored = dynamic_cast<const StoredModel*>(&model);
    return stored != nullptr ? stored->settings : none;
  });
}

Status NoteAdapterGap(const Pipeline& pipeline, const RoundOptions& options,
                      std::span<const Input> inputs, RoundResult& result) {
  const std::vector<Factors> pairs = FindFactors(pipeline.type());
  if (pairs.empty()) return OkStatus();
  std::string& note = result.findings.notes.emplace_back(
      "LoRA factors are combined one by one, and the product of the mean factors is not the mean "
      "update.");
  // The figures come from all clients' own values, past any stage that bounds or protects them.
  if (options.team || options.deltas || !pipeline.All(&Traits::linear) ||
      pipeline.Any(&Traits::hides_clients)) {
    return OkStatus();
  }

  std::map<std::string_view, const Input*> by_id;
  for (const Input& input : inputs) by_id[input.id] = &input;
  std::vector<Weighted> clients;
  clients.reserve(result.accepted.size());
  for (const auto& client : result.accepted) {
    clients.push_back({by_id.at(client.id), client.weight.value_or(1)});
  }
  std::ranges::sort(clients, {},
                    [](const Weighted& c) -> const std::string& { return c.input->id; });
  std::vector<Gap> gaps(pairs.size());
  AGGREX_TRY(options.executor->ForEach(pairs.size(), [&](size_t i, Arena& scratch) -> Status {
    AGGREX_ASSIGN(gaps[i], MeasureGap(pairs[i], clients, scratch));
    return options.progress ? options.progress(i, pairs.size()) : OkStatus();
  }));
  Gap total;
  for (const Gap& gap : gaps) {
    total.mean_update += gap.mean_update;
    total.product_of_means += gap.product_of_means;
    total.difference += gap.difference;
  }
  if (!(total.mean_update > 0) || !std::isfinite(total.mean_update)) return OkStatus();

  const double relative = std::sqrt(total.difference / total.mean_update);
  const bool sampled = std::ranges::any_of(pairs, [](const Factors& factors) {
    return std::max(factors.rows, factors.columns) > kGrid;
  });
  absl::StrAppendFormat(&note, " Their norms are %.3g and %.3g, and they are %.3g%% apart%s.",
                        std::sqrt(total.product_of_means), std::sqrt(total.mean_update),
                        100 * relative, sampled ? " (estimated from a sample)" : "");
  result.findings.measurements["lora"]["relative_gap"] = relative;
  return OkStatus();
}

}  // namespace aggrex
