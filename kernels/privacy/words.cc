#include "kernels/privacy/words.h"

#include <algorithm>
#include <cstring>

#include "kernels/dtype.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/privacy/words.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
#include "hwy/highway.h"

HWY_BEFORE_NAMESPACE();
namespace aggrex::kernels::HWY_NAMESPACE {
namespace {
namespace hn = hwy::HWY_NAMESPACE;

// Calls `step(d, i)` over whole vectors of T, and then over single lanes.
template <typename T, typename Step>
HWY_INLINE void Sweep(size_t size, const Step& step) {
  const hn::ScalableTag<T> d;
  size_t i = 0;
  for (; i + hn::Lanes(d) <= size; i += hn::Lanes(d)) step(d, i);
  for (; i < size; ++i) step(hn::CappedTag<T, 1>(), i);
}

template <typename T>
Clamped QuantizeAs(std::span<const T> values, const Grid grid, uint64_t* out) {
  Clamped clamped;
  Sweep<double>(values.size(), [&](auto d, size_t i) HWY_ATTR {
    const hn::RebindToSigned<decltype(d)> di;
    const auto stored = hn::LoadU(hn::Rebind<T, decltype(d)>(), &values[i]);
    hn::Vec<decltype(d)> x;
    if constexpr (std::is_same_v<T, double>) {
      x = stored;
    } else {
      x = hn::PromoteTo(d, stored);
    }
    const auto within = hn::Clamp(x, hn::Set(d, grid.lower), hn::Set(d, grid.upper));
    if (HWY_UNLIKELY(!hn::AllTrue(d, hn::Eq(x, within)))) {
      clamped.below |= !hn::AllFalse(d, hn::Lt(x, within));
      clamped.above |= !hn::AllFalse(d, hn::Gt(x, within));
    }
    const auto steps = hn::Mul(hn::Sub(within, hn::Set(d, grid.centre)), hn::Set(d, grid.factor));
    hn::StoreU(hn::Sub(hn::ConvertInRangeTo(di, hn::Round(steps)), hn::Set(di, grid.offset)), di,
               reinterpret_cast<int64_t*>(out + i));
  });
  return clamped;
}

Clamped QuantizeFloats(std::span<const float> values, const Grid& grid, uint64_t* out) {
  return QuantizeAs(values, grid, out);
}
Clamped QuantizeDoubles(std::span<const double> values, const Grid& grid, uint64_t* out) {
  return QuantizeAs(values, grid, out);
}

// Whole floats, or the whole parts of floats, as the words of `d`.
template <typename D, typename V>
HWY_INLINE hn::Vec<D> Widen(D d, V floats) {
  const auto narrow = hn::ConvertInRangeTo(hn::Rebind<int32_t, D>(), floats);
  return hn::BitCast(d, hn::PromoteTo(hn::RebindToSigned<D>(), narrow));
}

void AddTruncated(std::span<const float> values, uint64_t* sums) {
  Sweep<uint64_t>(values.size(), [=](auto d, size_t i) HWY_ATTR {
    const auto x = hn::LoadU(hn::Rebind<float, decltype(d)>(), &values[i]);
    hn::StoreU(hn::Add(hn::LoadU(d, sums + i), Widen(d, x)), d, sums + i);
  });
}

void RoundStochastically(std::span<const float> values, const uint32_t* random, uint64_t* out) {
  Sweep<uint64_t>(values.size(), [=](auto d, size_t i) HWY_ATTR {
    const hn::Rebind<float, decltype(d)> df;
    const hn::Rebind<uint32_t, decltype(d)> du;
    const auto x = hn::LoadU(df, &values[i]);
    const auto bits = hn::BitCast(hn::RebindToSigned<decltype(du)>(),
                                  hn::ShiftRight<8>(hn::LoadU(du, random + i)));
    const auto uniform = hn::Mul(hn::ConvertTo(df, bits), hn::Set(df, 0x1p-24f));
    const auto floor = hn::Floor(x);
    const auto up = hn::IfThenElseZero(hn::Lt(uniform, hn::Sub(x, floor)), hn::Set(df, 1.0f));
    hn::StoreU(Widen(d, hn::Add(floor, up)), d, out + i);
  });
}

template <typename T>
void AddOrSubtract(const T* words, size_t size, bool subtract, T* sums) {
  Sweep<T>(size, [=](auto d, size_t i) HWY_ATTR {
    const auto sum = hn::LoadU(d, sums + i);
    const auto word = hn::LoadU(d, words + i);
    hn::StoreU(subtract ? hn::Sub(sum, word) : hn::Add(sum, word), d, sums + i);
  });
}

void AddWords(std::span<const uint64_t> words, uint64_t* sums) {
  AddOrSubtract(words.data(), words.size(), false, sums);
}

template <typename T>
void AddStreams(std::span<const Mask> masks, uint64_t stream, std::span<T> sums) {
  constexpr size_t kChunk = 16384 / sizeof(T);  // Stays in the first-level cache.
  HWY_ALIGN T chunk[kChunk];
  crypto::Keystream keystream;
  for (const Mask& mask : masks) {
    keystream.Start(mask.key, stream);
    for (size_t done = 0; done < sums.size(); done += kChunk) {
      const size_t size = std::min(kChunk, sums.size() - done);
      keystream.Fill(std::as_writable_bytes(std::span(chunk, size)));
      AddOrSubtract(chunk, size, mask.subtract, &sums[done]);
    }
  }
}

void ApplyMasks(std::span<const Mask> masks, uint64_t stream, int bits, std::span<uint64_t> words) {
  if (bits > 32) return AddStreams(masks, stream, words);
  const auto narrow = std::make_unique<uint32_t[]>(words.size());
  AddStreams(masks, stream, std::span(narrow.get(), words.size()));
  Sweep<uint64_t>(words.size(), [&](auto d, size_t i) HWY_ATTR {
    const auto mask = hn::PromoteTo(d, hn::LoadU(hn::Rebind<uint32_t, decltype(d)>(), &narrow[i]));
    hn::StoreU(hn::Add(hn::LoadU(d, &words[i]), mask), d, &words[i]);
  });
}

}  // namespace
}  // namespace aggrex::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aggrex::kernels {

HWY_EXPORT(QuantizeFloats);
HWY_EXPORT(QuantizeDoubles);
HWY_EXPORT(AddTruncated);
HWY_EXPORT(RoundStochastically);
HWY_EXPORT(AddWords);
HWY_EXPORT(ApplyMasks);

Clamped Quantize(std::span<const float> values, const Grid& grid, uint64_t* out) {
  return HWY_DYNAMIC_DISPATCH(QuantizeFloats)(values, grid, out);
}
Clamped Quantize(std::span<const double> values, const Grid& grid, uint64_t* out) {
  return HWY_DYNAMIC_DISPATCH(QuantizeDoubles)(values, grid, out);
}
void AddTruncated(std::span<const float> values, uint64_t* sums) {
  HWY_DYNAMIC_DISPATCH(AddTruncated)(values, sums);
}
void RoundStochastically(std::span<const float> values, const uint32_t* random, uint64_t* out) {
  HWY_DYNAMIC_DISPATCH(RoundStochastically)(values, random, out);
}
void AddWords(std::span<const uint64_t> words, uint64_t* sums) {
  HWY_DYNAMIC_DISPATCH(AddWords)(words, sums);
}
void ApplyMasks(std::span<const Mask> masks, uint64_t stream, int bits, std::span<uint64_t> words) {
  HWY_DYNAMIC_DISPATCH(ApplyMasks)(masks, stream, bits, words);
}

void Pack(std::span<const uint64_t> words, int bits, std::byte* out) {
  const uint64_t low = ~uint64_t{0} >> (64 - bits);
  uint64_t pending = 0;
  int filled = 0;
  for (uint64_t word : words) {
    word &= low;
    pending |= word << filled;
    if (filled + bits >= 64) {
      std::memcpy(out, &pending, 8);
      out += 8;
      pending = word >> 1 >> (63 - filled);
    }
    filled = (filled + bits) & 63;
  }
  std::memcpy(out, &pending, (filled + 7) / 8);
}

void AddPacked(const std::byte* packed, int bits, std::span<uint64_t> sums) {
  const size_t bytes = PackedBytes(sums.size(), bits);
  const auto add = [&](size_t i, size_t readable) {
    Uint128 window = 0;
    std::memcpy(&window, packed + i * bits / 8, readable);
    sums[i] += static_cast<uint64_t>(window >> (i * bits % 8));
  };
  const size_t inside = bytes < 16 ? 0 : (bytes - 16) * 8 / bits;
  for (size_t i = 0; i < inside; ++i) add(i, 16);
  for (size_t i = inside; i < sums.size(); ++i) add(i, std::min<size_t>(16, bytes - i * bits / 8));
}

}  // namespace aggrex::kernels
#endif
