#include "kernels/codecs/gamma.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>

namespace aggrex::kernels {
namespace {

// Bits that one unaligned word always holds.
constexpr int kWindow = 56;

// The n of gamma(value).
int Order(uint32_t value) { return 31 ^ __builtin_clz(value); }
// What follows the zeros of gamma(value).
uint64_t Tail(uint32_t value, int order) {
  return (uint64_t{value} << 1 | 1) ^ uint64_t { 2 } << order;
}
uint32_t FromTail(uint64_t bits, int order) {
  const uint32_t highest = 1u << order;
  return (bits >> 1 & (highest - 1)) | highest;
}

class BitWriter {
 public:
  explicit BitWriter(uint8_t* out) : start_(out), at_(out) {}
  void Put(uint64_t bits, unsigned count) {
    pending_ |= bits << used_;
    used_ += count;
    std::memcpy(at_, &pending_, sizeof pending_);
    at_ += used_ / 8;
    pending_ >>= used_ & ~7u;
    used_ %= 8;
  }
  size_t size() const { return (at_ - start_) * 8 + used_; }

 private:
  uint8_t* start_;
  uint8_t* at_;
  uint64_t pending_ = 0;
  unsigned used_ = 0;
};

uint64_t Peek(const uint8_t* bytes, size_t position) {
  uint64_t word;
  std::memcpy(&word, bytes + position / 8, sizeof word);
  return word >> position % 8;
}

}  // namespace

size_t GammaEncode(std::span<const int32_t> codes, std::span<const int32_t> positions,
                   uint8_t* out) {
  BitWriter writer(out);
  int32_t last = -1;
  for (const int32_t position : positions) {
    const uint32_t run = position - last, magnitude = std::abs(codes[position]);
    last = position;
    const int run_order = Order(run), order = Order(magnitude);
    const uint64_t negative = codes[position] < 0;
    const uint64_t head = (Tail(run, run_order) | negative << (run_order + 1)) << run_order;
    const int before_tail = 2 * run_order + 2 + order;
    if (before_tail + order < kWindow) [[likely]] {
      writer.Put(head | Tail(magnitude, order) << before_tail, before_tail + order + 1);
    } else {
      writer.Put(head, 2 * run_order + 2);
      writer.Put(0, order);
      writer.Put(Tail(magnitude, order), order + 1);
    }
  }
  if (const uint32_t run = codes.size() - last; run > 1) {
    writer.Put(Tail(run, Order(run)) << Order(run), 2 * Order(run) + 1);
  }
  return writer.size();
}

bool GammaDecode(std::span<const uint8_t> bytes, float step, std::span<float> out) {
  std::ranges::fill(out, 0.0f);
  const float steps[2] = {step, -step};
  size_t position = 0;
  for (size_t done = 0; done < out.size();) {
    if (position >= 8 * bytes.size()) return false;
    uint64_t window = Peek(bytes.data(), position);
    const int run_order = std::countr_zero(window | 1u << 17);
    done += FromTail(window >> run_order, run_order);
    position += 2 * run_order + 1;
    if (done > out.size()) {
      if (done > out.size() + 1) return false;
      break;
    }
    window >>= 2 * run_order + 1;
    const bool negative = window & 1;
    int order = std::countr_zero(window >> 1 | 1u << 30);
    window >>= order + 1;
    if (2 * (run_order + order) + 3 > kWindow) [[unlikely]] {
      order = std::countr_zero(Peek(bytes.data(), position + 1) | 1u << 30);
      if (order == 30) return false;
      window = Peek(bytes.data(), position + 1 + order);
    }
    position += 2 * order + 2;
    out[done - 1] = steps[negative] * static_cast<int32_t>(FromTail(window, order));
  }
  return (position + 7) / 8 == bytes.size();
}

}  // namespace aggrex::kernels
