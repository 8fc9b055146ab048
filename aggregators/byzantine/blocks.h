// One float block of a whole cohort. A client at fault is rejected, and the output is then zeros.
#pragma once

#include <cstdint>
#include <span>

#include "absl/functional/function_ref.h"
#include "aggregators/byzantine/rules.h"
#include "kernels/robust/order.h"

namespace aggrex::byzantine {

// Hands `visit` the same coordinates of every client, from `offset`, as views of one dtype with
// scale 1: the whole block at once, unless the cohort is too large for that. `visit` returns
// whether all values were finite, and so does this.
bool VisitRows(const Block& block, Cohort cohort, Arena& scratch,
               absl::FunctionRef<bool(size_t offset, std::span<const View> rows)> visit);

// See kernels::MeanOfRanks.
void AverageRanks(const Block& block, Cohort cohort, kernels::Ranks ranks, std::span<double> out,
                  int64_t* outside, Arena& scratch);

// The mean of the clients under `weights`, which are at most 1 and not all zero. Clients of weight
// zero are not read. `anchor` joins them, with its scale as its weight; if empty, it is zeros.
void Blend(const Block& block, Cohort cohort, std::span<const double> weights,
           std::span<double> out, Arena& scratch, View anchor = {.scale = 0});

// The plan that blends every block under the same weights.
Plan BlendPlan(std::vector<double> weights, Figures figures);

}  // namespace aggrex::byzantine
