#include "aggregators/byzantine/blocks.h"

#include <algorithm>
#include <utility>

#include "kernels/convert.h"

namespace aggrex::byzantine {
namespace {

// The most that a worker holds of a cohort. Past it, a block is read once for each slice.
constexpr size_t kRowsBytes = size_t{64} << 20;
// How many clients Blend holds at a time.
constexpr size_t kBatch = 32;

// `view` with its scale applied, in `memory`. What is not finite stays so.
View Widen(View view, DType dtype, std::byte* memory) {
  if (dtype == DType::kF64) {
    kernels::ToDouble(view, reinterpret_cast<double*>(memory));
  } else {
    kernels::ToFloat(view, reinterpret_cast<float*>(memory));
  }
  return {dtype, memory, view.size};
}

// Finds and rejects the clients that a kernel tripped over.
void RejectNonFinite(const Block& block, Cohort cohort, Arena& scratch) {
  for (const Client& client : cohort) {
    const Arena::Scope scope(scratch);
    if (block.dtype == DType::kF64) {
      client.ReadDoubles(block, scratch);
    } else {
      client.ReadFloats(block, scratch);
    }
  }
}

// Reads `size` coordinates from `offset` into `rows`.
void ReadRows(const Block& block, Cohort cohort, size_t offset, size_t size, std::span<View> rows,
              Arena& scratch) {
  const DType working = WorkingType(block.dtype);
  const auto room = [&] { return scratch.Allocate<std::byte>(size * Width(working)).data(); };
  if (size < block.size) {
    for (size_t i = 0; i < cohort.size(); ++i) {
      std::byte* memory = room();
      const Arena::Scope scope(scratch);
      rows[i] = Widen(cohort[i].Read(block, scratch).Slice(offset, size), working, memory);
    }
    return;
  }
  for (size_t i = 0; i < cohort.size(); ++i) rows[i] = cohort[i].Read(block, scratch);
  const auto plain = [](View row, DType dtype) { return row.dtype == dtype && row.scale == 1; };
  if (std::ranges::all_of(rows, [&](View row) { return plain(row, rows[0].dtype); })) return;
  for (View& row : rows) {
    if (!plain(row, working)) row = Widen(row, working, room());
  }
}

}  // namespace

bool VisitRows(const Block& block, Cohort cohort, Arena& scratch,
               absl::FunctionRef<bool(size_t, std::span<const View>)> visit) {
  const size_t column_bytes = cohort.size() * Width(WorkingType(block.dtype));
  const size_t slice = std::max<size_t>(kRowsBytes / column_bytes, 16);
  for (size_t offset = 0; offset < block.size; offset += slice) {
    const Arena::Scope scope(scratch);
    const std::span<View> rows = scratch.Allocate<View>(cohort.size());
    ReadRows(block, cohort, offset, std::min(slice, block.size - offset), rows, scratch);
    if (!visit(offset, rows)) {
      RejectNonFinite(block, cohort, scratch);
      return false;
    }
  }
  return true;
}

void AverageRanks(const Block& block, Cohort cohort, kernels::Ranks ranks, std::span<double> out,
                  int64_t* outside, Arena& scratch) {
  std::byte* workspace = scratch.Allocate<std::byte>(kernels::OrderWorkspace(cohort.size())).data();
  const auto average = [&](size_t offset, std::span<const View> rows) {
    return kernels::MeanOfRanks(rows, ranks, out.data() + offset, outside, workspace);
  };
  if (!VisitRows(block, cohort, scratch, average)) std::ranges::fill(out, 0);
}

void Blend(const Block& block, Cohort cohort, std::span<const double> weights,
           std::span<double> out, Arena& scratch, View anchor) {
  const bool wide = block.dtype == DType::kF64;
  kernels::BinnedSum sum(
      block.size, wide,
      scratch.Allocate<std::byte>(kernels::BinnedSum::Bytes(block.size, wide)).data());
  kernels::ScalarSum total;
  total.Add(anchor.scale);
  bool finite = true;
  if (anchor.size > 0) {
    const DType working = WorkingType(block.dtype);
    View term = Widen({anchor.dtype, anchor.data, anchor.size}, working,
                      scratch.Allocate<std::byte>(block.size * Width(working)).data());
    term.scale = anchor.scale;
    finite = sum.Add({&term, 1});
  }
  for (size_t next = 0; finite && next < cohort.size();) {
    const Arena::Scope scope(scratch);
    View terms[kBatch];
    size_t count = 0;
    for (; next < cohort.size() && count < kBatch; ++next) {
      if (weights[next] == 0) continue;
      terms[count] = cohort[next].Read(block, scratch);
      terms[count++].scale *= weights[next];
      total.Add(weights[next]);
    }
    finite = count == 0 || sum.Add({terms, count});
  }
  if (finite) return sum.Divide(total.value(), total.remainder(), out.data());
  RejectNonFinite(block, cohort, scratch);
  std::ranges::fill(out, 0);
}

Plan BlendPlan(std::vector<double> weights, Figures figures) {
  const auto counts = [](double weight) { return weight != 0; };
  if (std::ranges::count_if(weights, counts) == 1) {
    const size_t only = std::ranges::find_if(weights, counts) - weights.begin();
    return {[only](const Block& block, Cohort cohort, std::span<double> out, Arena& scratch) {
              if (kernels::ToDouble(cohort[only].Read(block, scratch), out.data())) return;
              RejectNonFinite(block, cohort, scratch);
              std::ranges::fill(out, 0);
            },
            std::move(figures)};
  }
  return {[weights = std::move(weights)](const Block& block, Cohort cohort, std::span<double> out,
                                         Arena& scratch) {
            Blend(block, cohort, weights, out, scratch);
          },
          std::move(figures)};
}

}  // namespace aggrex::byzantine
