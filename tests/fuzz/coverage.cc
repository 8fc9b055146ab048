// libFuzzer takes edge counters from Clang. GCC instead calls a function in each basic block, and
// this turns those calls into counters that libFuzzer reads.
#include <cstdint>

namespace {

constexpr int kCounterBits = 16;
[[gnu::used, gnu::section("__libfuzzer_extra_counters"), gnu::aligned(64)]]
uint8_t counters[1 << kCounterBits];

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier): the compiler chose these names.
extern "C" {

[[gnu::no_sanitize_coverage, gnu::no_sanitize("address", "undefined")]] void
__sanitizer_cov_trace_pc() {
  const auto block = reinterpret_cast<uintptr_t>(__builtin_return_address(0));
  ++counters[block * 0x9E3779B97F4A7C15 >> (64 - kCounterBits)];
}
void __sanitizer_cov_trace_cmpf(float, float) {}
void __sanitizer_cov_trace_cmpd(double, double) {}
}
// NOLINTEND(bugprone-reserved-identifier)
