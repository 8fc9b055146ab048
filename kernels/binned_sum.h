// Floating-point sums whose bits do not depend on the order or grouping of the terms.
//
// After Demmel and Nguyen, "Parallel Reproducible Summation" (2015): each product is split over
// bins on a fixed grid of exponents, 40 bits apart, and additions within a bin are exact. Each
// coordinate keeps the two (for float64, three) bins below its own largest term. Bins are 64-bit
// integers, so kMaxTerms terms fit without a carry.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kernels/dtype.h"

namespace aggrex::kernels {

inline constexpr size_t kMaxTerms = size_t{1} << 22;
// Up to here each bin fits a double, so how two bins divide their number cannot show.
inline constexpr size_t kMaxShortcutTerms = size_t{1} << 13;

// One sum of doubles, good to 80 bits below its largest term.
class ScalarSum {
 public:
  void Add(double term);  // `term` is finite.
  void Merge(const ScalarSum& other);
  double value() const;
  // What value() rounds away.
  double remainder() const;

 private:
  void Raise(int64_t top);

  int64_t top_ = -64;
  int64_t bins_[3] = {};
};

// Coordinate-wise sums of views, each times its scale, in memory that the caller owns.
class BinnedSum {
 public:
  static constexpr size_t kSweep = 8;

  // `wide` sums take kF64 views; the others take kF32, kF16 and kBF16.
  static size_t Bytes(size_t size, bool wide);
  // `storage` is Bytes(size, wide) long, 64-byte aligned, and need not be initialised.
  BinnedSum(size_t size, bool wide, std::byte* storage);

  // Adds kSweep terms in one sweep, so pass that many. Their scales are below 2^300 in magnitude.
  // Returns false, leaving the sums meaningless, if any value is not finite.
  bool Add(std::span<const View> terms);

  // Empties the sums. With `shortcuts`, Add is quicker for scales of few digits, such as whole
  // weights, and Divide gives the same bits unless the sums are spoiled. Such sums take at most
  // kMaxShortcutTerms terms, and are neither saved nor merged.
  void Start(bool shortcuts);
  // A term was too large for the shortcuts before it. All must be added again without shortcuts.
  bool spoiled() const { return spoiled_; }

  // The sums as bytes, which Merge takes. Merge returns false if they are malformed.
  std::span<const std::byte> Save();
  bool Merge(std::span<const std::byte> saved);

  // Writes each sum divided by divisor + remainder. With no terms the sums are zero.
  void Divide(double divisor, double remainder, double* out) const;

 private:
  size_t size_;
  bool wide_;
  bool empty_ = true;
  bool shortcuts_ = false;
  bool spoiled_ = false;
  std::byte* storage_;
};

}  // namespace aggrex::kernels
