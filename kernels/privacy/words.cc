#include "kernels/privacy/words.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/privacy/words.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
#include "hwy/highway.h"
#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aggrex::kernels::HWY_NAMESPACE {
namespace {

Clamped FindClamped(View values, double lower, double upper) {
  return VisitFloats(values, [&](const auto* data) HWY_ATTR {
    const hn::ScalableTag<double> d;
    auto below = hn::MaskFalse(d);
    auto above = below;
    ForVectors(d, values.size, [&](size_t i, size_t count) AGGREX_BODY {
      const auto x = LoadAs(d, data + i, count);
      below = hn::Or(below, hn::And(hn::FirstN(d, count), hn::Lt(x, hn::Set(d, lower))));
      above = hn::Or(above, hn::And(hn::FirstN(d, count), hn::Gt(x, hn::Set(d, upper))));
    });
    return Clamped{!hn::AllFalse(d, below), !hn::AllFalse(d, above)};
  });
}

void Quantize(View values, const Grid grid, uint64_t* out) {
  VisitFloats(values, [=](const auto* data) HWY_ATTR {
    const hn::ScalableTag<double> d;
    const hn::ScalableTag<int64_t> di;
    ForVectors(d, values.size, [=](size_t i, size_t count) AGGREX_BODY {
      const auto x =
          hn::Clamp(LoadAs(d, data + i, count), hn::Set(d, grid.lower), hn::Set(d, grid.upper));
      const auto steps = hn::Mul(hn::Sub(x, hn::Set(d, grid.centre)), hn::Set(d, grid.factor));
      StoreUpTo(hn::Sub(hn::ConvertInRangeTo(di, hn::Round(steps)), hn::Set(di, grid.offset)), di,
                reinterpret_cast<int64_t*>(out + i), count);
    });
  });
}

using Words = hn::ScalableTag<uint64_t>;
template <typename T>
using Narrow = hn::Rebind<T, Words>;

// The whole parts of floats.
HWY_INLINE hn::Vec<Words> Widen(hn::Vec<Narrow<float>> floats) {
  const auto narrow = hn::ConvertInRangeTo(Narrow<int32_t>(), floats);
  return hn::BitCast(Words(), hn::PromoteTo(hn::RebindToSigned<Words>(), narrow));
}

void AddTruncated(std::span<const float> values, uint64_t* sums) {
  const Words d;
  ForVectors(d, values.size(), [=](size_t i, size_t count) AGGREX_BODY {
    const auto whole = Widen(LoadAs(Narrow<float>(), &values[i], count));
    StoreUpTo(hn::Add(LoadAs(d, sums + i, count), whole), d, sums + i, count);
  });
}

void RoundStochastically(std::span<const float> values, const uint32_t* random, uint64_t* out) {
  const Narrow<float> df;
  ForVectors(df, values.size(), [=](size_t i, size_t count) AGGREX_BODY {
    const auto x = LoadAs(df, &values[i], count);
    const auto bits = hn::ShiftRight<8>(LoadAs(Narrow<uint32_t>(), random + i, count));
    const auto uniform =
        hn::Mul(hn::ConvertTo(df, hn::BitCast(Narrow<int32_t>(), bits)), hn::Set(df, 0x1p-24f));
    const auto floor = hn::Floor(x);
    const auto up = hn::IfThenElseZero(hn::Lt(uniform, hn::Sub(x, floor)), hn::Set(df, 1.0f));
    StoreUpTo(Widen(hn::Add(floor, up)), Words(), out + i, count);
  });
}

template <typename T>
void AddOrSubtract(const T* words, size_t size, bool subtract, T* sums) {
  const hn::ScalableTag<T> d;
  ForVectors(d, size, [=](size_t i, size_t count) AGGREX_BODY {
    const auto sum = LoadAs(d, sums + i, count);
    const auto word = LoadAs(d, words + i, count);
    StoreUpTo(subtract ? hn::Sub(sum, word) : hn::Add(sum, word), d, sums + i, count);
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
  const Words d;
  ForVectors(d, words.size(), [&](size_t i, size_t count) AGGREX_BODY {
    const auto mask = hn::PromoteTo(d, LoadAs(Narrow<uint32_t>(), &narrow[i], count));
    StoreUpTo(hn::Add(LoadAs(d, &words[i], count), mask), d, &words[i], count);
  });
}

}  // namespace
}  // namespace aggrex::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aggrex::kernels {

HWY_EXPORT(FindClamped);
HWY_EXPORT(Quantize);
HWY_EXPORT(AddTruncated);
HWY_EXPORT(RoundStochastically);
HWY_EXPORT(AddWords);
HWY_EXPORT(ApplyMasks);

Clamped FindClamped(View values, double lower, double upper) {
  return HWY_DYNAMIC_DISPATCH(FindClamped)(values, lower, upper);
}
void Quantize(View values, const Grid& grid, uint64_t* out) {
  HWY_DYNAMIC_DISPATCH(Quantize)(values, grid, out);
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
