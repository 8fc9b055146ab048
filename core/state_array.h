// Server state that has the shape of the model, such as an optimiser's moments.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/process.h"

namespace aggrex {

// A number for each float parameter among a stage's blocks. Running statistics and counters have
// none. The state holds no array until the first round has filled one.
class StateArray {
 public:
  StateArray(std::string key, std::span<const Block> blocks);

  static bool Covers(const Block& block) {
    return block.is_float() && block.role == Role::kParameter;
  }
  // kF64 if any parameter is, else kF32.
  DType dtype() const { return dtype_; }

  // For Admit: checks the old array and makes the new one, every block of which must be written.
  Status Renew(RoundContext& round) const;

  // A covered block's part of the old array, which is empty if there is none, and of the new.
  View Before(const RoundContext& round, const Block& block) const;
  void* After(const RoundContext& round, const Block& block) const;

 private:
  std::byte* Find(const Record& record, const Block& block) const;

  std::string key_;
  DType dtype_ = DType::kF32;
  size_t size_ = 0;
  int first_block_;
  std::vector<size_t> offsets_;
};

}  // namespace aggrex
