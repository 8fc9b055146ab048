#include "kernels/robust/step.h"

#include <algorithm>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/robust/step.cc"
#include "hwy/foreach_target.h"
// After foreach_target.h.
#include "hwy/highway.h"
#include "kernels/robust/load-inl.h"

HWY_BEFORE_NAMESPACE();
namespace aggrex::kernels::HWY_NAMESPACE {

HWY_INLINE VD Advance(const StepRule& rule, VD d, VD& m, VD& v) {
  using enum StepRule::Kind;
  const auto all = [](double x) HWY_ATTR { return hn::Set(DD(), x); };
  if (rule.kind == kScale) return all(rule.rate) * d;
  if (!rule.has_second()) {
    m = all(rule.beta1) * m + d;
    return all(rule.rate) * (rule.kind == kNesterov ? d + all(rule.beta1) * m : m);
  }
  const VD square = d * d;
  if (rule.kind == kAdagrad) {
    m = d;
    v += square;
  } else {
    m += all(1 - rule.beta1) * (d - m);
    const VD gap = square - v;
    const VD change =
        rule.kind == kAdam ? gap : hn::IfThenZeroElse(square == v, hn::CopySignToAbs(square, gap));
    v += all(1 - rule.beta2) * change;
  }
  // A coordinate that never moved stays put, even with epsilon zero.
  return hn::IfThenZeroElse(m == all(0), all(rule.rate) * m / (hn::Sqrt(v) + all(rule.epsilon)));
}

template <typename T>
size_t StepAs(const StepRule rule, std::span<double> values, Moment first, Moment second) {
  constexpr size_t kLanes = sizeof(VD) / sizeof(double);
  const DD d;
  const VD largest = hn::Set(d, std::numeric_limits<T>::max());
  for (size_t at = 0; at < values.size(); at += kLanes) {
    const size_t count = std::min(kLanes, values.size() - at);
    const auto load = [&](const auto* from) HWY_ATTR { return LoadAs(d, from + at, count); };
    const auto store = [&](VD value, auto* to) HWY_ATTR { StoreAs(value, to + at, count); };
    VD m = first.before ? load(static_cast<const T*>(first.before)) : hn::Set(d, first.initial);
    VD v = second.before ? load(static_cast<const T*>(second.before)) : hn::Set(d, second.initial);
    const VD step = Advance(rule, load(values.data()), m, v);
    const auto good = hn::And(hn::IsFinite(step), hn::And(hn::Abs(m) <= largest, v <= largest));
    if (HWY_UNLIKELY(!hn::AllTrue(d, good))) return at + hn::FindKnownFirstTrue(d, hn::Not(good));
    store(step, values.data());
    if (first.after) store(m, static_cast<T*>(first.after));
    if (second.after) store(v, static_cast<T*>(second.after));
  }
  return values.size();
}

size_t StepImpl(const StepRule& rule, std::span<double> values, DType dtype, Moment first,
                Moment second) {
  return dtype == DType::kF64 ? StepAs<double>(rule, values, first, second)
                              : StepAs<float>(rule, values, first, second);
}

}  // namespace aggrex::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace aggrex::kernels {

HWY_EXPORT(StepImpl);

size_t Step(const StepRule& rule, std::span<double> values, DType dtype, Moment first,
            Moment second) {
  return HWY_DYNAMIC_DISPATCH(StepImpl)(rule, values, dtype, first, second);
}

}  // namespace aggrex::kernels
#endif
