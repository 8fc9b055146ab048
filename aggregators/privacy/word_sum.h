// Sums of clients' words: added here in a plain round, and by the protocol in a masked one.
#pragma once

#include <cstdint>
#include <span>

#include "core/protocol.h"

namespace aggrex::privacy {

struct WordSums {
  Int128 operator[](size_t i) const { return spilled.empty() ? low[i] : spilled[i] + low[i]; }

  std::span<const uint64_t> low;
  std::span<const Int128> spilled;  // Empty while the sums fit 64 bits.
  int64_t clients;
};

// Both kinds of round go through one Encode and one Decode, so they give the same result.
class WordStage : public InteractiveSum {
 public:
  struct Layout {
    size_t size = 0;
    uint64_t largest = 0;  // No word of a client is larger.
    bool wraps = false;    // Sums are only wanted modulo largest + 1, a power of two.
  };
  virtual Layout LayoutOf(const Block& block) const = 0;
  // Where the layout wraps, the bits above its modulus mean nothing.
  virtual Status Decode(const RoundContext& round, const Block& block, const WordSums& sums,
                        Aggregate& out, Arena& scratch) const = 0;

  StatusOr<Run> RunOf(const Block& block, size_t clients) const override;

 protected:
  // The width of the sum of `clients` clients, which may pass 64.
  int SumBits(const Block& block, size_t clients) const;
  AccumulatorPtr MakeAccumulator(const RoundContext& round, const Block& block,
                                 Arena& memory) const;
  // Says whether the round was masked, and warns if it was not.
  static void ReportMasking(const RoundContext& round, const Stage& stage, Findings& findings);
};

}  // namespace aggrex::privacy
