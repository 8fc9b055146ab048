#include <algorithm>
#include <cmath>

#include "kernels/binned_sum.h"
#include "kernels/bins.h"

namespace aggrex::kernels {

void ScalarSum::Raise(int64_t top) {
  for (int64_t to = 2, by = top - top_; by > 0 && to >= 0; --to) {
    bins_[to] = to >= by ? bins_[to - by] : 0;
  }
  top_ = std::max(top, top_);
}

void ScalarSum::Add(double term) {
  if (term == 0) return;
  Raise(std::max(std::ilogb(term) + 1 - kWideUnit, 0) / kBinBits);
  double rest = std::ldexp(term, -(top_ * kBinBits + kWideUnit));
  for (int64_t& bin : bins_) {
    const double units = (rest + 0x1.8p52) - 0x1.8p52;
    bin = WrappingSum(bin, static_cast<int64_t>(units));
    rest = (rest - units) * 0x1p40;
  }
}

void ScalarSum::Merge(const ScalarSum& other) {
  ScalarSum raised = other;
  raised.Raise(top_);
  Raise(raised.top_);
  for (int i = 0; i < 3; ++i) bins_[i] = WrappingSum(bins_[i], raised.bins_[i]);
}

double ScalarSum::value() const {
  return std::ldexp(TotalOf(std::to_array(bins_)).first, top_ * kBinBits + kWideUnit);
}

double ScalarSum::remainder() const {
  return std::ldexp(TotalOf(std::to_array(bins_)).second, top_ * kBinBits + kWideUnit);
}

}  // namespace aggrex::kernels
