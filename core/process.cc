#include "core/process.h"

#include "xxhash.h"

namespace aggrex {

uint64_t RoundContext::RandomKey(std::string_view stage, std::string_view client) const {
  uint64_t key = XXH3_64bits_withSeed(&number, sizeof(number), seed);
  key = XXH3_64bits_withSeed(stage.data(), stage.size(), key);
  return XXH3_64bits_withSeed(client.data(), client.size(), key);
}

StatusOr<std::string> Accumulator::Save() { return Failure("this reducer's work cannot be split"); }

Status Accumulator::Merge(std::string_view /*saved*/) { return Accumulator::Save().status(); }

}  // namespace aggrex
