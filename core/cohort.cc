#include "core/cohort.h"

#include <algorithm>
#include <map>

#include "absl/strings/numbers.h"
#include "core/text.h"

namespace aggrex {
namespace {

constexpr auto kAnyPrecision = ValueType::Floats::kAnyPrecision;

// A dtype that holds every value of both.
DType Wider(DType a, DType b) {
  if (a == b || Width(a) > Width(b)) return a;
  return Width(a) < Width(b) ? b : Width(a) == 1 ? DType::kF16 : DType::kF32;
}

StatusOr<std::vector<const Input*>> Readable(std::span<const Input> inputs) {
  std::vector<const Input*> readable;
  for (const Input& input : inputs) {
    if (input.model.ok()) readable.push_back(&input);
  }
  if (inputs.empty()) return BadUsage("the round has no clients");
  if (readable.empty()) return At(inputs[0].model.status(), "client ", Quote(inputs[0].id));
  return readable;
}

const ValueType& TypeOf(const Input* input) { return (*input->model)->type(); }

// Boyer and Moore's vote: the only item that can have a strict majority.
template <typename Item, typename Same>
const Item& Candidate(const std::vector<Item>& items, Same same) {
  const Item* candidate = &items[0];
  size_t lead = 0;
  for (const Item& item : items) {
    if (lead == 0) candidate = &item;
    lead += same(item, *candidate) ? 1 : -1;
  }
  return *candidate;
}

}  // namespace

StatusOr<ValueType> MajorityType(std::span<const Input> inputs) {
  AGGREX_ASSIGN(const std::vector<const Input*> readable, Readable(inputs));
  auto same = [](const Input* a, const Input* b) {
    return !TypeOf(a).DifferenceFrom(TypeOf(b), kAnyPrecision);
  };
  const Input* candidate = Candidate(readable, same);
  ValueType type = TypeOf(candidate);
  const Input* other = nullptr;
  size_t votes = 0;
  for (const Input* input : readable) {
    const ValueType& own = TypeOf(input);
    if (own == type) {
      ++votes;
    } else if (same(input, candidate)) {
      ++votes;
      std::vector<TensorType> tensors(type.tensors().begin(), type.tensors().end());
      for (int i = 0; i < own.size(); ++i) tensors[i].dtype = Wider(tensors[i].dtype, own[i].dtype);
      AGGREX_ASSIGN(type, ValueType::Create(std::move(tensors)));
    } else {
      other = input;
    }
  }
  if (2 * votes > readable.size()) return type;
  return Failure("no majority of the clients has the same tensors: compared with ",
                 Quote(candidate->id), ", in ", Quote(other->id), " ",
                 *TypeOf(other).DifferenceFrom(TypeOf(candidate), kAnyPrecision));
}

StatusOr<ValueType> UnionType(std::span<const Input> inputs) {
  AGGREX_ASSIGN(const std::vector<const Input*> readable, Readable(inputs));
  std::map<std::string_view, std::vector<const TensorType*>> holders;
  for (const Input* input : readable) {
    for (const TensorType& tensor : TypeOf(input).tensors())
      holders[tensor.name].push_back(&tensor);
  }
  std::vector<TensorType> tensors;
  for (const auto& [name, held] : holders) {
    TensorType tensor =
        *Candidate(held, [](const TensorType* a, const TensorType* b) { return a->Fits(*b); });
    const TensorType* other = nullptr;
    size_t votes = 0;
    for (const TensorType* one : held) {
      if (!one->Fits(tensor)) {
        other = one;
        continue;
      }
      tensor.dtype = Wider(tensor.dtype, one->dtype);
      ++votes;
    }
    if (2 * votes <= held.size()) {
      return Failure("no majority of the clients agrees on tensor ", Quote(name), ": it is ",
                     tensor.ToString(), " and ", other->ToString());
    }
    tensors.push_back(std::move(tensor));
  }
  return ValueType::Create(std::move(tensors));
}

std::vector<int> HolderGroups(const ValueType& type, std::span<const Input> inputs) {
  std::vector<int> groups(type.size());
  for (const Input& input : inputs) {
    if (!input.model.ok()) continue;
    // Each client splits the groups so far into what it holds and what it lacks.
    std::map<std::pair<int, bool>, int> split;
    for (int i = 0; i < type.size(); ++i) {
      const bool held = TypeOf(&input).Find(type[i].name).has_value();
      groups[i] = split.try_emplace({groups[i], held}, split.size()).first->second;
    }
  }
  return groups;
}

Status WeighByMetadata(const Pipeline& pipeline, std::span<Input> inputs) {
  if (!pipeline.Any(&Traits::weighted) ||
      std::ranges::any_of(inputs, [](const Input& i) { return i.weight.has_value(); })) {
    return OkStatus();
  }
  const Input* with = nullptr;
  const Input* without = nullptr;
  for (Input& input : inputs) {
    if (!input.model.ok()) continue;
    const Metadata metadata = (*input.model)->metadata();
    const auto found = metadata.find("num_examples");
    (found == metadata.end() ? without : with) = &input;
    if (found != metadata.end() && !absl::SimpleAtod(found->second, &input.weight.emplace())) {
      input.model = BadInput("its num_examples ", Quote(found->second), " is not a number");
    }
  }
  if (!with || !without) return OkStatus();
  return Failure("client ", Quote(with->id), " has num_examples metadata and client ",
                 Quote(without->id), " has none; give --weights, or save it in every file");
}

}  // namespace aggrex
