// The robust rules. Each looks at the whole cohort once, and then reduces it block by block.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/builder.h"

namespace aggrex::byzantine {

// All of a round's clients, in id order. Ties therefore go to the lower position.
using Cohort = std::span<const Client>;
using Figures = std::map<std::string, Measurement>;

// What a rule decided. If a client was rejected on the way, the engine discards it.
struct Plan {
  // Writes one float block of the result.
  std::function<void(const Block&, Cohort, std::span<double> out, Arena&)> reduce;
  Figures figures;
  // Figures that exist only once every block is reduced; may be null.
  std::function<Figures()> late_figures;
};
using Rule = std::function<StatusOr<Plan>(RoundContext&, std::span<const Block>, Cohort)>;

// The rule's process. Integer and bool blocks take the lower median.
ProcessPtr MakeReducer(const Stage& stage, std::span<const Block> blocks, Rule rule);

// The mean of what is left when `fraction` is cut from each end; at 0.5, the median.
Rule TrimmedMean(double fraction, Side trimmed);

// Where `byzantine` is empty, the rules take the most that the cohort allows.
Rule Krum(std::optional<int> byzantine, size_t select);
Rule Bulyan(std::optional<int> byzantine);

struct Weiszfeld {
  std::optional<int> iterations;  // Counting the start; empty to go on until it settles.
  double smoothing;
  bool from_mean;
  bool weighted;
};
Rule GeometricMedian(Weiszfeld options);
Rule CenteredClip(double radius, const Stage& stage, std::span<const Block> blocks);

// Pre-aggregators, which hand `inner` means of clients in place of the clients.
ProcessPtr MakeNnm(const Stage& stage, ProcessPtr inner, std::optional<int> byzantine);
ProcessPtr MakeBucket(const Stage& stage, ProcessPtr inner, size_t size);

// The number of attackers f for a rule that needs factor * f + extra clients, or why there are too
// few.
StatusOr<size_t> CountAttackers(std::optional<int> byzantine, size_t clients, size_t factor,
                                size_t extra);

std::map<std::string, double> ById(Cohort cohort, std::span<const double> numbers);
// The ids of the clients for whose position `chosen` holds.
std::vector<std::string> IdsWhere(Cohort cohort, const std::function<bool(size_t)>& chosen);

}  // namespace aggrex::byzantine
