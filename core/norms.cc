#include "core/norms.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <vector>

#include "kernels/norms.h"

namespace aggrex {
namespace {

// A client's sums: magnitudes and squares, each for values that were shifted up, not, and down.
constexpr size_t kSums = 6;

double Unshifted(double sum, int tier) { return std::ldexp(sum, (tier - 1) * kernels::kNormShift); }

Norms Combine(const double* sums, double largest) {
  if (std::isinf(largest)) return {largest, largest, largest};
  Norms norms{.linf = largest};
  for (int tier = 0; tier < 3; ++tier) {
    norms.l1 = std::min(norms.l1 + Unshifted(sums[tier], tier), DBL_MAX);
    norms.l2 = std::min(std::hypot(norms.l2, Unshifted(std::sqrt(sums[3 + tier]), tier)), DBL_MAX);
  }
  return norms;
}

}  // namespace

Status MeasureNorms(Executor& executor, std::span<const Block> blocks, std::span<Client> clients,
                    NonFinite non_finite) {
  std::vector<Client*> wanted;
  for (Client& client : clients) {
    // An infinite norm is measured again where it must be traced to a tensor.
    const bool known =
        client.norms && (non_finite == NonFinite::kInfiniteNorm || !std::isinf(client.norms->linf));
    if (!known) wanted.push_back(&client);
  }
  if (wanted.empty()) return OkStatus();

  auto pass = [&](const Block& block, Statistic& part, Arena& scratch) {
    for (size_t i = 0; block.is_float() && i < wanted.size(); ++i) {
      const Arena::Scope scope(scratch);
      const View view = wanted[i]->Read(block, scratch);
      const kernels::BlockNorms norms = kernels::NormsOf(view);
      if (std::isinf(norms.largest)) {
        part.maxima[i] = INFINITY;
        wanted[i]->NoteNonFinite();
        if (non_finite == NonFinite::kReject) wanted[i]->CheckFinite(block, view);
        continue;
      }
      const double scale = std::abs(view.scale);
      double* sums = &part.sums[i * kSums + 1 + norms.shifted];
      sums[0] = norms.magnitudes * scale;
      sums[3] = std::min(norms.squares * scale * scale, 0x1p980);
      part.maxima[i] = std::min(norms.largest * scale, DBL_MAX);
    }
    return OkStatus();
  };
  AGGREX_ASSIGN(const Statistic all,
                executor.Survey(blocks, wanted.size() * kSums, wanted.size(), pass));
  for (size_t i = 0; i < wanted.size(); ++i)
    wanted[i]->norms = Combine(&all.sums[i * kSums], all.maxima[i]);
  return OkStatus();
}

}  // namespace aggrex
