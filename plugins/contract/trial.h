// Runs a pipeline on seeded clients, in any of the ways that must not change the result.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/round.h"

namespace aggrex::contract {

using ModelPtr = std::shared_ptr<MemoryModel>;

enum class Arrival { kAtOnce, kOneAtATime, kAsMessages };

struct Outcome {
  RoundResult result;
  ModelPtr model;

  std::string Bits() const;
  // The model, the measurements and the next state.
  std::string AllBits() const;
};

struct Trial {
  // Clients that hold every kind of tensor, or if `integers` only those.
  static StatusOr<Trial> Create(Registry& registry, const std::string& spec, bool integers);

  StatusOr<Outcome> Run() const;

  Registry* registry = nullptr;
  PipelinePtr pipeline;
  State state;
  ModelPtr base;
  std::vector<Input> inputs;
  std::string executor = "sequential";
  Arrival arrival = Arrival::kAtOnce;
  BadClients bad_clients = BadClients::kFail;
};

std::string Serialize(const State& state);

}  // namespace aggrex::contract
