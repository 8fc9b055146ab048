#include "kernels/codecs/rotation.h"

#include <algorithm>
#include <cmath>

#include "kernels/codecs/arithmetic.h"
#include "kernels/codecs/centroids.h"
#include "kernels/codecs/random.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/codecs/rotation.cc"
#include "hwy/foreach_target.h"
// After foreach_target.h.
#include "kernels/codecs/hadamard-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aggrex::kernels::HWY_NAMESPACE {
namespace {

// The sum of term(v[k]), as a tree.
template <class Term>
HWY_INLINE Vector SumOf(const Column& v, Term term) {
  Vector sums[4];
#pragma GCC unroll 4
  for (size_t k = 0; k < 4; ++k) {
    sums[k] =
        hn::Add(hn::Add(term(v[k]), term(v[k + 4])), hn::Add(term(v[k + 8]), term(v[k + 12])));
  }
  return hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]));
}

// sink(i, column) takes size * R * values. Returns the sum of the values' magnitudes.
template <class Sink>
HWY_INLINE double Forward(uint64_t key, size_t size, const float* values, float* work, Sink sink) {
  const Signs signs(key, size);
  ColumnSum magnitudes;
  const auto source = [&](size_t i) AGGREX_BODY {
    const Vector v = hn::LoadU(kFloats, values + i);
    __builtin_prefetch(values + i + size, 0, 2);  // The next piece.
    magnitudes.Add(i, hn::Abs(v));
    return NegateIf(LoadPlane(signs.first(), i), v);
  };
  TwoRounds(size, signs, work, source, sink);
  return magnitudes.total();
}

// Writes size * scale * R^-1 * source.
template <class Source>
HWY_INLINE void Backward(uint64_t key, size_t size, Source source, float* work, float scale,
                         float* out) {
  const Signs signs(key, size);
  const Vector factor = hn::Set(kFloats, scale);
  TwoRounds(size, signs, work, source, [&](size_t i, Column& v) HWY_ATTR {
#pragma GCC unroll 16
    for (size_t k = 0; k < 16; ++k) {
      v[k] = hn::Mul(NegateIf(LoadPlane(signs.first() + 2 * k, i), v[k]), factor);
    }
    StoreColumn(v, out + i);
  });
}

HWY_NOINLINE void ForwardFrom(uint64_t key, size_t size, float* work, float* out) {
  Forward(key, size, work, work, [&](size_t i, Column& v) HWY_ATTR { StoreColumn(v, out + i); });
}

HWY_NOINLINE void BackwardFrom(uint64_t key, size_t size, float* work, float scale, float* out) {
  Backward(
      key, size, [&](size_t i) HWY_ATTR { return hn::Load(kFloats, work + i); }, work, scale, out);
}

// Dividing first keeps every partial sum below the largest result.
void RotatePiece(uint64_t key, std::span<float> values, bool inverse) {
  HWY_ALIGN float work[kLargestPiece];
  Multiply(values, 1.0f / values.size(), work);
  if (inverse) return BackwardFrom(key, values.size(), work, 1, values.data());
  ForwardFrom(key, values.size(), work, values.data());
}

// table[index], for a table of `count` entries with at least 32 readable.
HWY_INLINE Vector Lookup(const float* table, size_t count, hn::Vec<Ints> index) {
  if (count > 2 * kLanes) return hn::GatherIndex(kFloats, table, index);
  const auto indices = hn::IndicesFromVec(kFloats, index);
  const Vector low = hn::LoadU(kFloats, table);
  if (count <= kLanes) return hn::TableLookupLanes(low, indices);
  return hn::TwoTablesLookupLanes(kFloats, low, hn::LoadU(kFloats, table + kLanes), indices);
}

// Codes y from `begin` to `end` by a binary search, each of whose comparisons is a plane.
template <int kBits = 8>
void Quantize(int bits, const float* y, size_t begin, size_t end, float unit, size_t stride,
              uint8_t* planes, EdenProducts& products) {
  if constexpr (kBits > 0) {
    if (bits < kBits)
      return Quantize<kBits - 1>(bits, y, begin, end, unit, stride, planes, products);
    const Codebook& book = kCodebooks[kBits - 1];
    ColumnSum qy, qq;
    for (size_t i = begin; i < end; i += kLanes) {
      const Vector value = hn::Load(kFloats, y + i);
      const Vector magnitude = hn::Abs(value);
      const Vector normal = hn::Mul(magnitude, hn::Set(kFloats, unit));
      StorePlane(hn::Lt(value, hn::Zero(kFloats)), planes, i);
      auto index = hn::Zero(kInts);
#pragma GCC unroll 8
      for (int plane = 1; plane < kBits; ++plane) {
        const size_t count = size_t{1} << (plane - 1);
        const Mask above = hn::Gt(normal, Lookup(book.borders + count, count, index));
        StorePlane(above, planes + plane * stride, i);
        index = AppendBit(index, above);
      }
      const Vector q = Lookup(book.centroids, size_t{1} << (kBits - 1), index);
      qy.Add(i, hn::Mul(q, magnitude));
      qq.Add(i, hn::Mul(q, q));
    }
    products.qy += qy.total();
    products.qq += qq.total();
  }
}

template <int kBits = 8>
void Dequantize(int bits, const uint8_t* planes, size_t stride, size_t begin, size_t end,
                float unit, float* q) {
  if constexpr (kBits == 0) {
    std::fill(q + begin, q + end, 0.0f);
  } else {
    if (bits < kBits) return Dequantize<kBits - 1>(bits, planes, stride, begin, end, unit, q);
    for (size_t i = begin; i < end; i += kLanes) {
      auto index = hn::Zero(kInts);
#pragma GCC unroll 8
      for (int plane = 1; plane < kBits; ++plane) {
        index = AppendBit(index, LoadPlane(planes + plane * stride, i));
      }
      const Vector size = Lookup(kCodebooks[kBits - 1].centroids, size_t{1} << (kBits - 1), index);
      hn::Store(NegateIf(LoadPlane(planes, i), hn::Mul(size, hn::Set(kFloats, unit))), kFloats,
                q + i);
    }
  }
}

EdenProducts EncodePiece(const EdenPiece& piece, const float* values, uint8_t* planes) {
  HWY_ALIGN float work[kLargestPiece];
  const size_t size = piece.size;
  ColumnSum squares;
  const auto square = [](Vector y) AGGREX_BODY { return hn::Mul(y, y); };
  EdenProducts products;
  if (piece.bits == 1 && piece.wide == 0) {
    ColumnSum magnitudes;
    // Signs need no unit, so they leave straight from the registers.
    products.l1 = Forward(piece.key, size, values, work, [&](size_t i, Column& v) HWY_ATTR {
      squares.Add(i, SumOf(v, square));
      magnitudes.Add(i, SumOf(v, [](Vector y) AGGREX_BODY { return hn::Abs(y); }));
#pragma GCC unroll 16
      for (size_t k = 0; k < 16; ++k)
        StorePlane(hn::Lt(v[k], hn::Zero(kFloats)), planes + 2 * k, i);
    });
    const double q = kCodebooks[0].centroids[0];
    products.qy = q * magnitudes.total();
    products.qq = q * q * size;
  } else {
    products.l1 = Forward(piece.key, size, values, work, [&](size_t i, Column& v) HWY_ATTR {
      squares.Add(i, SumOf(v, square));
      StoreColumn(v, work + i);
    });
    const float unit = std::sqrt(size / squares.total());
    if (piece.wide) Quantize(piece.bits + 1, work, 0, piece.wide, unit, size / 8, planes, products);
    Quantize(piece.bits, work, piece.wide, size, unit, size / 8, planes, products);
  }
  products.yy = squares.total() / (size * size);
  products.qy /= size;
  return products;
}

void DecodePiece(const EdenPiece& piece, const uint8_t* planes, float scale, float* out) {
  HWY_ALIGN float work[kLargestPiece];
  const size_t size = piece.size;
  const float unit = 1.0f / size;
  if (piece.bits == 1 && piece.wide == 0) {
    const Vector q = hn::Set(kFloats, kCodebooks[0].centroids[0] * unit);
    const auto source = [&](size_t i) HWY_ATTR { return NegateIf(LoadPlane(planes, i), q); };
    return Backward(piece.key, size, source, work, scale, out);
  }
  if (piece.wide) Dequantize(piece.bits + 1, planes, size / 8, 0, piece.wide, unit, work);
  Dequantize(piece.bits, planes, size / 8, piece.wide, size, unit, work);
  BackwardFrom(piece.key, size, work, scale, out);
}

}  // namespace
}  // namespace aggrex::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aggrex::kernels {
namespace {

HWY_EXPORT(RotatePiece);
HWY_EXPORT(EncodePiece);
HWY_EXPORT(DecodePiece);

// Fewer values than the sweeps take.
void RotateFew(uint64_t key, std::span<float> values, bool inverse) {
  const size_t size = values.size();
  const auto flip = [&](size_t first_bit) {
    for (size_t i = 0, bit = first_bit; i < size; ++i, ++bit) {
      if (RandomWord(key, bit / 64) >> (bit % 64) & 1) values[i] = -values[i];
    }
  };
  const auto transform = [&] {
    for (size_t distance = 1; distance < size; distance *= 2) {
      for (size_t i = 0; i < size; ++i) {
        if (i & distance) continue;
        const float a = values[i], b = values[i + distance];
        values[i] = a + b;
        values[i + distance] = a - b;
      }
    }
  };
  for (float& value : values) value /= size;
  if (!inverse) flip(0);
  transform();
  flip(size);
  transform();
  if (inverse) flip(0);
}

void RotateAny(uint64_t key, std::span<float> values, bool inverse) {
  if (values.size() < kSmallestPiece) return RotateFew(key, values, inverse);
  HWY_DYNAMIC_DISPATCH(RotatePiece)(key, values, inverse);
}

}  // namespace

void Rotate(uint64_t key, std::span<float> values) { RotateAny(key, values, false); }
void Unrotate(uint64_t key, std::span<float> values) { RotateAny(key, values, true); }

EdenProducts EdenEncode(const EdenPiece& piece, const float* values, uint8_t* planes) {
  return HWY_DYNAMIC_DISPATCH(EncodePiece)(piece, values, planes);
}

void EdenDecode(const EdenPiece& piece, const uint8_t* planes, float scale, float* out) {
  HWY_DYNAMIC_DISPATCH(DecodePiece)(piece, planes, scale, out);
}

}  // namespace aggrex::kernels
#endif
