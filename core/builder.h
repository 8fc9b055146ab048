// What a factory gets besides its config.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "core/process.h"

namespace aggrex {

// The inner factory and the value type of one stage. Only valid while its factory runs.
class Builder {
 public:
  virtual ~Builder() = default;

  virtual const Stage& stage() const = 0;
  // The whole model, and the numbers of its tensors that reach this stage.
  virtual const ValueType& model() const = 0;
  virtual std::span<const int> tensors() const = 0;
  bool has_floats() const;

  // Every factory calls this once, first. BadUsage if the stage cannot stand here.
  virtual Status Declare(const Traits& traits) = 0;
  // Reserves a side value.
  virtual Side AddSide(Side::Combine combine, double lower, double upper) = 0;
  Side AddSide(Side::Combine combine = Side::kSum) {
    return AddSide(combine, Side().lower, Side().upper);
  }
  // One that is 0 or 1, and so counts clients.
  Side AddFlag() { return AddSide(Side::kSum, 0, 1); }

  // Builds the rest of the chain, for these tensors or for all of the stage's.
  virtual StatusOr<ProcessPtr> Inner(std::span<const int> tensors) = 0;
  StatusOr<ProcessPtr> Inner() { return Inner(tensors()); }
  // Builds another pipeline, for some of the stage's tensors.
  virtual StatusOr<ProcessPtr> Branch(std::string_view spec, std::span<const int> tensors) = 0;
  // The traits of the stages that Inner and Branch have built, client side first.
  virtual std::vector<Traits> inner_traits() const = 0;

  // For a reducer, once: cuts the stage's tensors into blocks, which live as long as the process.
  virtual std::span<const Block> MakeBlocks(bool additive = false) = 0;
};

}  // namespace aggrex
