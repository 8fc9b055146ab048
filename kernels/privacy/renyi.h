// Rényi differential privacy: what a mechanism costs at each order, and the epsilon that follows.
#pragma once

#include <span>
#include <vector>

namespace aggrex::renyi {

// The cost slope * order + offset. Such costs add up under composition.
struct Line {
  double slope = 0;
  double offset = 0;
};

// Gaussian noise, continuous or discrete, of `multiplier` times the L2 sensitivity.
Line Gaussian(double multiplier);
// Skellam noise on integers (Agarwal, Kairouz and Liu, 2021), at whole orders only.
Line Skellam(double variance, double l1_sensitivity, double l2_sensitivity);

enum class Orders { kAll, kWhole };
double Epsilon(const Line& cost, Orders orders, double delta);

// The cost of Gaussian noise on a Poisson sample taken at `rate` (Mironov, Talwar and Zhang, 2019),
// at each of a fixed list of orders. Ledgers store these, so the list never changes.
std::vector<double> SampledGaussian(double multiplier, double rate);
// `costs` is a sum of such lists.
double Epsilon(std::span<const double> costs, double delta);

}  // namespace aggrex::renyi
