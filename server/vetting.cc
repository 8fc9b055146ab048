#include "server/vetting.h"

#include <cmath>

#include "core/executor.h"
#include "kernels/norms.h"
#include "server/models.h"

namespace aggrex::net {
namespace {

// Float32 values below this stay finite under any rotation, and beside any base that training gave.
constexpr double kHarmless = 1e30;

// The round's last steps for one block, as if the client were its only one.
Status TryAlone(const RoundSetup& setup, const RoundContext& context, const Block& block,
                const Client& client, Arena& scratch) {
  const AccumulatorPtr sum = setup.pipeline->process().Zero(context, block, scratch);
  AGGREX_TRY(sum->Accumulate({&client, 1}, scratch));
  Aggregate alone{scratch.Allocate<double>(block.is_float() ? block.size : 0),
                  scratch.Allocate<Int128>(block.is_float() ? 0 : block.size)};
  AGGREX_TRY(sum->Report(alone, scratch));
  Discard discard;
  return setup.Emit(block, alone, 1, discard, scratch);
}

}  // namespace

Status Vet(const RoundSetup& setup, const Round::Delivery& delivery) {
  const Pipeline& pipeline = *setup.pipeline;
  const bool cohort = pipeline.Any(&Traits::cohort) != nullptr;
  RoundContext context = setup.context;
  context.next_state = context.state;
  AGGREX_ASSIGN(Client client, delivery.open());
  AGGREX_TRY(CheckWeight(client.weight()));
  if (client.weight() == 0) return BadInput("its weight is zero, so it would add nothing");
  client.staleness = context.number - *delivery.start_round;

  if (!pipeline.Any(&Traits::encodes)) AGGREX_TRY(pipeline.process().Work(context, {&client, 1}));
  AGGREX_TRY(client.verdict());
  // A cohort reducer may refuse a cohort of one, but the stages before it have run by then.
  Status admitted = pipeline.process().Admit(context, {&client, 1});
  AGGREX_TRY(client.verdict());
  if (!cohort && !admitted.ok()) return admitted;

  return context.executor->ForEach(pipeline.blocks().size(), [&](size_t i, Arena& scratch) {
    const Block& block = pipeline.blocks()[i];
    const View view = client.Read(block, scratch);
    if (view.size == 0) return BadInput(block.TensorAt(0), " is missing");
    const double largest = block.is_float() ? kernels::NormsOf(view).largest : 0;
    if (!std::isfinite(largest)) client.CheckFinite(block, view);
    AGGREX_TRY(client.verdict());
    if (cohort || (block.dtype == DType::kF32 && largest * std::abs(view.scale) < kHarmless)) {
      return OkStatus();
    }
    const Status alone = TryAlone(setup, context, block, client, scratch);
    AGGREX_TRY(client.verdict());
    return alone.ok() ? alone : BadInput(alone.message());
  });
}

}  // namespace aggrex::net
