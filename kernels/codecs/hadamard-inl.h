// Two rounds of the randomised Walsh-Hadamard transform, in three sweeps over the first-level
// cache.
//
// Butterflies at different distances commute, so the far ones of both rounds share the middle
// sweep. Every target runs them in the same order and multiplies only by 1 or -1, so all agree.
#if defined(AGGREX_CODECS_HADAMARD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef AGGREX_CODECS_HADAMARD_INL_H_
#undef AGGREX_CODECS_HADAMARD_INL_H_
#else
#define AGGREX_CODECS_HADAMARD_INL_H_
#endif

#include "kernels/codecs/lanes-inl.h"
#include "kernels/codecs/random.h"
#include "kernels/codecs/rotation.h"

HWY_BEFORE_NAMESPACE();
namespace aggrex::kernels::HWY_NAMESPACE {

// The planes of the signs before each round.
class Signs {
 public:
  Signs(uint64_t key, size_t size) : size_(size) {
    const hn::CappedTag<uint64_t, 8> d;
    auto state = hn::Add(hn::Set(d, key), hn::Mul(hn::Iota(d, 1), hn::Set(d, kSplitMixStep)));
    for (size_t i = 0; i < size / 32; i += hn::Lanes(d)) {
      auto z = hn::Mul(hn::Xor(state, hn::ShiftRight<30>(state)), hn::Set(d, kSplitMixFirst));
      z = hn::Mul(hn::Xor(z, hn::ShiftRight<27>(z)), hn::Set(d, kSplitMixSecond));
      hn::Store(hn::Xor(z, hn::ShiftRight<31>(z)), d, words_ + i);
      state = hn::Add(state, hn::Set(d, hn::Lanes(d) * kSplitMixStep));
    }
  }
  const uint8_t* first() const { return reinterpret_cast<const uint8_t*>(words_); }
  const uint8_t* second() const { return first() + size_ / 8; }

 private:
  size_t size_;
  HWY_ALIGN uint64_t words_[kLargestPiece / 32];
};

// Values 16 apart, from one run of kSmallestPiece.
using Column = Vector[16];

template <size_t kCount>
HWY_INLINE void Butterflies(Vector (&v)[kCount]) {
#pragma GCC unroll 4
  for (size_t distance = 1; distance < kCount; distance *= 2) {
#pragma GCC unroll 16
    for (size_t k = 0; k < kCount; ++k) {
      if (k & distance) continue;
      const Vector a = v[k], b = v[k + distance];
      v[k] = hn::Add(a, b);
#if HWY_NATIVE_FMA
      // The multipliers would otherwise idle while the adders are full.
      v[k + distance] = hn::NegMulAdd(b, hn::Set(kFloats, 1), a);
#else
      v[k + distance] = hn::Sub(a, b);
#endif
    }
  }
}

template <int kDistance, class V>
HWY_INLINE V Partners(V v) {
  if constexpr (kDistance == 1) return hn::Shuffle2301(v);
  if constexpr (kDistance == 2) return hn::Shuffle1032(v);
  if constexpr (kDistance == 4) return hn::SwapAdjacentBlocks(v);
  return hn::ConcatLowerUpper(hn::DFromV<V>(), v, v);
}

// One distance at a time over all vectors, which hides the latency of the shuffles.
template <int kDistance = 1, size_t kCount>
HWY_INLINE void ButterfliesWithin(Vector (&v)[kCount]) {
  if constexpr (kDistance < kLanes) {
    const auto upper = hn::TestBit(hn::Iota(kInts, 0), hn::Set(kInts, kDistance));
    const Vector sign = NegateIf(hn::RebindMask(kFloats, upper), hn::Set(kFloats, 1));
#pragma GCC unroll 16
    for (Vector& each : v) each = hn::MulAdd(each, sign, Partners<kDistance>(each));
    ButterfliesWithin<2 * kDistance>(v);
  }
}

// The butterflies at distances below kSmallestPiece. source(i) gives the vector at i, and
// sink(i, column) takes those at i, i + 16... Either may use `work`.
template <class Source, class Sink>
HWY_INLINE void NearSweep(size_t size, float* work, Source source, Sink sink) {
  for (size_t run = 0; run < size; run += kSmallestPiece) {
    if constexpr (kLanes < 16) {
      for (size_t i = run; i < run + kSmallestPiece; i += 16) {
        Vector v[16 / kLanes];
#pragma GCC unroll 4
        for (size_t k = 0; k < 16 / kLanes; ++k) v[k] = source(i + k * kLanes);
        ButterfliesWithin(v);
        Butterflies(v);
#pragma GCC unroll 4
        for (size_t k = 0; k < 16 / kLanes; ++k) hn::Store(v[k], kFloats, work + i + k * kLanes);
      }
    }
    for (size_t i = run; i < run + 16; i += kLanes) {
      Column v;
#pragma GCC unroll 16
      for (size_t k = 0; k < 16; ++k) {
        if constexpr (kLanes < 16) {
          v[k] = hn::Load(kFloats, work + i + 16 * k);
        } else {
          v[k] = source(i + 16 * k);
        }
      }
      if constexpr (kLanes == 16) ButterfliesWithin(v);
      Butterflies(v);
      sink(i, v);
    }
  }
}

HWY_INLINE void StoreColumn(const Column& v, float* out) {
#pragma GCC unroll 16
  for (size_t k = 0; k < 16; ++k) hn::StoreU(v[k], kFloats, out + 16 * k);
}

// The rest of one round, the signs, and the start of the other.
template <size_t kRuns = kLargestPiece / kSmallestPiece>
HWY_NOINLINE void FarSweep(size_t size, const uint8_t* signs, float* work) {
  if constexpr (kRuns > 1) {
    if (size < kRuns * kSmallestPiece) return FarSweep<kRuns / 2>(size, signs, work);
  }
  for (size_t i = 0; i < kSmallestPiece; i += kLanes) {
    Vector v[kRuns];
#pragma GCC unroll 16
    for (size_t k = 0; k < kRuns; ++k) v[k] = hn::Load(kFloats, work + i + k * kSmallestPiece);
    Butterflies(v);
#pragma GCC unroll 16
    for (size_t k = 0; k < kRuns; ++k) {
      v[k] = NegateIf(LoadPlane(signs + k * kSmallestPiece / 8, i), v[k]);
    }
    Butterflies(v);
#pragma GCC unroll 16
    for (size_t k = 0; k < kRuns; ++k) hn::Store(v[k], kFloats, work + i + k * kSmallestPiece);
  }
}

// H D H, not normalised, where D holds the second signs.
template <class Source, class Sink>
HWY_INLINE void TwoRounds(size_t size, const Signs& signs, float* work, Source source, Sink sink) {
  NearSweep(size, work, source, [&](size_t i, Column& v) HWY_ATTR { StoreColumn(v, work + i); });
  FarSweep(size, signs.second(), work);
  NearSweep(size, work, [&](size_t i) HWY_ATTR { return hn::Load(kFloats, work + i); }, sink);
}

}  // namespace aggrex::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
