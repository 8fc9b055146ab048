#include "kernels/privacy/renyi.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace aggrex::renyi {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

std::vector<double> ListedOrders() {
  std::vector<double> orders;
  for (int tenths = 11; tenths < 110; ++tenths) orders.push_back(tenths / 10.0);
  for (int order = 11; order < 64; ++order) orders.push_back(order);
  for (int order = 64; order <= 1024; order *= 2) {
    orders.insert(orders.end(), {order * 1.0, order * 1.25, order * 1.5, order * 1.75});
  }
  return orders;
}

// Canonne, Kamath and Steinke (2020), proposition 12. A cost below delta^2 bounds the total
// variation distance by delta (Bretagnolle and Huber), which leaves nothing for epsilon.
double EpsilonAt(double order, double cost, double delta) {
  if (cost < delta * delta) return 0;
  return std::max(0.0, cost + std::log1p(-1 / order) - std::log(delta * order) / (order - 1));
}

double LogAddExp(double a, double b) {
  return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

// log E[(1 - rate + rate * L(x))^order] for x ~ N(0, sigma^2), where L is the likelihood ratio of a
// shift by 1. The integrand is analytic within pi sigma^2 of the real line, so the trapezoid rule
// at this step is exact to rounding. Infinite where that would take too many steps.
double LogMoment(double sigma, double rate, double order) {
  constexpr double kReach = 10;  // In deviations, beyond the peaks at 0 and at `order`.
  constexpr double kMaxSteps = 5000;
  const double step = std::min(sigma, sigma * sigma) / 2;
  const double steps = (order + 2 * kReach * sigma) / step;
  if (!(steps <= kMaxSteps)) return kInfinity;
  const double log_in = std::log(rate);
  const double log_out = std::log1p(-rate);
  double mass = 0;
  double excess = 0;  // The moment less 1, which keeps its digits where the cost is tiny.
  double log_moment = -kInfinity;
  for (int i = 0; i <= steps; ++i) {
    const double x = i * step - kReach * sigma;
    const double log_density = -x * x / (2 * sigma * sigma);
    const double log_power = order * LogAddExp(log_out, log_in + (x - 0.5) / (sigma * sigma));
    const double density = std::exp(log_density);
    mass += density;
    excess += log_power < 1 ? density * std::expm1(log_power)
                            : std::exp(log_density + log_power) - density;
    log_moment = LogAddExp(log_moment, log_density + log_power);
  }
  return excess < mass ? std::log1p(std::max(excess, 0.0) / mass) : log_moment - std::log(mass);
}

}  // namespace

Line Gaussian(double multiplier) { return {1 / (2 * multiplier * multiplier), 0}; }

Line Skellam(double variance, double l1_sensitivity, double l2_sensitivity) {
  // order D2^2 / (2 v) + ((2 order - 1) D2^2 + 6 D1) / (4 v^2), without its one negative term.
  const double gaussian = l2_sensitivity * l2_sensitivity / (2 * variance);
  return {gaussian * (1 + 1 / variance), 1.5 * l1_sensitivity / (variance * variance)};
}

double Epsilon(const Line& cost, Orders orders, double delta) {
  if (cost.slope == 0) return 0;
  if (std::isinf(cost.slope)) return kInfinity;
  // Every order gives a valid bound. The best is where the derivative, which has the sign of
  // slope (order - 1)^2 + log(delta order), changes sign.
  double low = 1 + 1e-9;
  double high = 1 / delta + 2;
  for (int i = 0; i < 100; ++i) {
    const double order = 1 + std::sqrt((low - 1) * (high - 1));
    (cost.slope * (order - 1) * (order - 1) + std::log(delta * order) < 0 ? low : high) = order;
  }
  const auto at = [&](double order) {
    if (orders == Orders::kWhole) order = std::max(2.0, std::floor(order));
    return EpsilonAt(order, cost.slope * order + cost.offset, delta);
  };
  return std::min({at(low), at(low + 1), at(1.1)});
}

std::vector<double> SampledGaussian(double multiplier, double rate) {
  std::vector<double> costs;
  for (double order : ListedOrders()) {
    const double sampled = rate < 1 ? LogMoment(multiplier, rate, order) / (order - 1) : kInfinity;
    costs.push_back(std::min(sampled, Gaussian(multiplier).slope * order));
  }
  return costs;
}

double Epsilon(std::span<const double> costs, double delta) {
  const std::vector<double> orders = ListedOrders();
  double best = kInfinity;
  for (size_t i = 0; i < costs.size(); ++i) {
    best = std::min(best, EpsilonAt(orders[i], costs[i], delta));
  }
  return best;
}

}  // namespace aggrex::renyi
