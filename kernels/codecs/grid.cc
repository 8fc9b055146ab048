#include "kernels/codecs/grid.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/codecs/grid.cc"
#include "hwy/foreach_target.h"
// After foreach_target.h.
#include "kernels/codecs/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aggrex::kernels::HWY_NAMESPACE {
namespace {

constexpr hn::Rebind<uint8_t, Floats> kBytes;

std::optional<Range> FindRange(std::span<const float> values) {
  const Vector first = hn::Set(kFloats, values[0]);
  Vector lower = first, upper = first;
  auto non_finite = hn::Zero(kWords);
  ForVectors(kFloats, values.size(), [&](size_t i, size_t count) AGGREX_BODY {
    __builtin_prefetch(values.data() + i + 512);
    const Vector v = count == kLanes ? hn::LoadU(kFloats, &values[i])
                                     : hn::LoadNOr(first, kFloats, &values[i], count);
    lower = hn::Min(lower, v);
    upper = hn::Max(upper, v);
    non_finite = hn::Or(non_finite, hn::BitCast(kWords, hn::Sub(v, v)));
  });
  if (hn::ReduceMax(kWords, non_finite) != 0) return std::nullopt;
  // Which zero wins depends on the vector width; adding zero leaves only the positive one.
  return Range{hn::ReduceMin(kFloats, lower) + 0.0f, hn::ReduceMax(kFloats, upper) + 0.0f};
}

// Multiples of 2^-24 in [0, 1): two multiply-xorshift rounds on the position, keyed before each.
HWY_INLINE Vector Uniform(uint64_t key, size_t i) {
  auto x = hn::Add(hn::Iota(kWords, 0), hn::Set(kWords, static_cast<uint32_t>(key + i)));
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<16>(x)), hn::Set(kWords, 0x7FEB352D));
  x = hn::Xor3(x, hn::ShiftRight<15>(x), hn::Set(kWords, key >> 32));
  x = hn::ShiftRight<8>(hn::Mul(x, hn::Set(kWords, 0x846CA68B)));
  return hn::Mul(hn::ConvertTo(kFloats, hn::BitCast(kInts, x)), hn::Set(kFloats, 0x1p-24f));
}

// round(i, t) turns steps from the origin into whole ones.
template <class Round>
HWY_INLINE double RoundWith(std::span<const float> values, const Grid& grid, int32_t* codes,
                            Round round) {
  const Vector origin = hn::Set(kFloats, grid.origin);
  const Vector step = hn::Set(kFloats, grid.step > 0 ? grid.step : 1);
  const Vector lowest = hn::Set(kFloats, grid.lowest), highest = hn::Set(kFloats, grid.highest);
  const Vector largest_error = hn::Set(kFloats, 0x1p50f);  // Keeps the sum finite.
  ColumnSum errors;
  ForVectors(kFloats, values.size(), [&](size_t i, size_t count) AGGREX_BODY {
    const Vector t = hn::Div(hn::Sub(LoadAs(kFloats, &values[i], count), origin), step);
    const Vector code = round(i, hn::Clamp(t, lowest, highest));
    StoreUpTo(hn::ConvertInRangeTo(kInts, code), kInts, codes + i, count);
    Vector error = hn::Min(hn::AbsDiff(t, code), largest_error);
    if (count < kLanes) error = hn::IfThenElseZero(hn::FirstN(kFloats, count), error);
    errors.Add(i, hn::Mul(error, error));
  });
  return errors.total() * grid.step * grid.step;
}

double RoundToGrid(std::span<const float> values, const Grid& grid, std::optional<uint64_t> key,
                   int32_t* codes) {
  if (!key) {
    return RoundWith(values, grid, codes,
                     [](size_t, Vector t) AGGREX_BODY { return hn::Round(t); });
  }
  return RoundWith(values, grid, codes, [seed = *key](size_t i, Vector t) AGGREX_BODY {
    const Vector below = hn::Floor(t);
    const Mask up = hn::Lt(Uniform(seed, i), hn::Sub(t, below));
    return hn::MaskedAddOr(below, up, below, hn::Set(kFloats, 1));
  });
}

void PackCodes(std::span<const int32_t> codes, int32_t lowest, int bits, uint8_t* out) {
  const auto load = [from = codes.data(), lowest](size_t i, size_t count) AGGREX_BODY {
    auto v = hn::Sub(LoadAs(kInts, from + i, count), hn::Set(kInts, lowest));
    if (count < kLanes) v = hn::IfThenElseZero(hn::FirstN(kInts, count), v);
    return hn::BitCast(kWords, v);
  };
  int bit = 0;
  for (; bit + 8 <= bits; bit += 8, out += codes.size()) {
    ForVectors(kFloats, codes.size(), [&](size_t i, size_t count) AGGREX_BODY {
      StoreUpTo(hn::TruncateTo(kBytes, hn::ShiftRightSame(load(i, count), bit)), kBytes, out + i,
                count);
    });
  }
  for (; bit < bits; ++bit, out += PackedBytes(codes.size(), 1)) {
    ForVectors(kFloats, codes.size(), [&](size_t i, size_t count) AGGREX_BODY {
      const auto set = hn::TestBit(load(i, count), hn::Set(kWords, 1u << bit));
      StorePlane(hn::RebindMask(kFloats, set), out, i);
    });
  }
}

void UnpackPoints(const uint8_t* packed, const Grid& grid, int bits, std::span<float> out) {
  const size_t size = out.size();
  const Vector origin = hn::Set(kFloats, grid.origin), step = hn::Set(kFloats, grid.step);
  const auto lowest = hn::Set(kInts, grid.lowest);
  ForVectors(kFloats, size, [&](size_t i, size_t count) AGGREX_BODY {
    auto code = hn::Zero(kInts);
    const uint8_t* plane = packed + PackedBytes(size, bits);
    for (int bit = bits % 8; bit > 0; --bit) {
      plane -= PackedBytes(size, 1);
      code = AppendBit(code, LoadPlane(plane, i));
    }
    for (int byte = bits / 8; byte > 0; --byte) {
      plane -= size;
      code = hn::Or(hn::ShiftLeft<8>(code), hn::PromoteTo(kInts, LoadAs(kBytes, plane + i, count)));
    }
    const Vector steps = hn::ConvertTo(kFloats, hn::Add(code, lowest));
    StoreUpTo(hn::Add(origin, hn::Mul(steps, step)), kFloats, &out[i], count);
  });
}

size_t FindNonZero(std::span<const int32_t> codes, int32_t* positions) {
  size_t found = 0;
  ForVectors(kFloats, codes.size(), [&](size_t i, size_t count) AGGREX_BODY {
    const auto set = hn::Ne(LoadAs(kInts, &codes[i], count), hn::Zero(kInts));
    found += hn::CompressStore(hn::Iota(kInts, i), set, kInts, positions + found);
  });
  return found;
}

}  // namespace
}  // namespace aggrex::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aggrex::kernels {

HWY_EXPORT(FindRange);
HWY_EXPORT(RoundToGrid);
HWY_EXPORT(PackCodes);
HWY_EXPORT(UnpackPoints);
HWY_EXPORT(FindNonZero);

std::optional<Range> FindRange(std::span<const float> values) {
  return HWY_DYNAMIC_DISPATCH(FindRange)(values);
}
double RoundToGrid(std::span<const float> values, const Grid& grid, std::optional<uint64_t> key,
                   int32_t* codes) {
  return HWY_DYNAMIC_DISPATCH(RoundToGrid)(values, grid, key, codes);
}
void PackCodes(std::span<const int32_t> codes, int32_t lowest, int bits, uint8_t* out) {
  HWY_DYNAMIC_DISPATCH(PackCodes)(codes, lowest, bits, out);
}
void UnpackPoints(const uint8_t* packed, const Grid& grid, int bits, std::span<float> out) {
  HWY_DYNAMIC_DISPATCH(UnpackPoints)(packed, grid, bits, out);
}
size_t FindNonZero(std::span<const int32_t> codes, int32_t* positions) {
  return HWY_DYNAMIC_DISPATCH(FindNonZero)(codes, positions);
}

}  // namespace aggrex::kernels
#endif
