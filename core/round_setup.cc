#include "core/round_setup.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>

#include "core/model_value.h"
#include "core/text.h"
#include "kernels/convert.h"

namespace aggrex {
namespace {

// Calls RoundOptions::progress before each task of another executor.
class WatchedExecutor final : public Executor {
 public:
  explicit WatchedExecutor(const RoundOptions& options) : options_(options) {}

  Status ForEach(size_t count, Task task) override {
    std::atomic<size_t> begun = 0;
    return options_.executor->ForEach(count, [&](size_t index, Arena& scratch) {
      AGGREX_TRY(options_.progress(begun++, count));
      return task(index, scratch);
    });
  }
  StatusOr<Statistic> Survey(std::span<const Block> blocks, size_t sums, size_t maxima,
                             Pass pass) override {
    std::atomic<size_t> begun = 0;
    return options_.executor->Survey(blocks, sums, maxima,
                                     [&](const Block& block, Statistic& part, Arena& scratch) {
                                       AGGREX_TRY(options_.progress(begun++, blocks.size()));
                                       return pass(block, part, scratch);
                                     });
  }
  Status Fold(absl::FunctionRef<AccumulatorPtr(Arena&)> zero, Accumulator& total,
              std::span<const Client> clients, Arena& scratch) override {
    return options_.executor->Fold(zero, total, clients, scratch);
  }

 private:
  const RoundOptions& options_;
};

Status CheckOptions(const Pipeline& pipeline, const RoundOptions& options) {
  if (!options.executor) return BadUsage("a round needs an executor");
  if (options.base || options.sums_only) return OkStatus();
  if (const StageInfo* stage = pipeline.Any(&Traits::needs_base)) {
    return BadUsage(stage->stage.label, " moves the base toward the clients, so it needs --base");
  }
  if (const StageInfo* stage = pipeline.Any(&Traits::needs_deltas); stage && !options.deltas) {
    return BadUsage(
        stage->stage.label,
        " works on differences and would ruin whole models: give --base with the "
        "model that the clients started from, or --deltas if the inputs are differences already");
  }
  return OkStatus();
}

// No client is to blame for the reference.
Status OfReference(const Status& status) {
  return status.ok() ? status : Failure("the base model: ", status.message());
}

// Below 2^53, so that it survives JSON.
// It comes from the kernel, since forked processes would share a generator's state.
StatusOr<uint64_t> FreshSeed() {
  uint64_t seed = 0;
  if (getentropy(&seed, sizeof seed) != 0) return Failure("the system gives no random numbers");
  return seed >> 11;
}

std::span<Int128> Integers(View view, Arena& scratch) {
  const std::span<Int128> out = scratch.Allocate<Int128>(view.size);
  kernels::ToInt128(view, out.data());
  return out;
}

}  // namespace

StatusOr<std::shared_ptr<RoundSetup>> RoundSetup::Create(PipelinePtr pipeline,
                                                         RoundOptions options) {
  AGGREX_TRY(CheckOptions(*pipeline, options));
  std::shared_ptr<RoundSetup> setup(new RoundSetup);
  AGGREX_ASSIGN(setup->context.seed, options.seed ? *options.seed : FreshSeed());
  if (options.progress)
    setup->watched_executor_ = std::make_unique<WatchedExecutor>(setup->options);
  setup->context.executor =
      options.progress ? setup->watched_executor_.get() : options.executor.get();
  setup->pipeline = std::move(pipeline);
  setup->options = std::move(options);

  const CheckpointPtr& reference = setup->options.base ? setup->options.base : setup->options.like;
  if (!reference) return setup;
  const StatusOr<ValuePtr> value = ModelValue(reference, setup->pipeline->type());
  AGGREX_TRY(OfReference(value.status()));
  const Client model("", 1, *value);
  AGGREX_ASSIGN(setup->infinities,
                Infinities::Find(*setup->context.executor, setup->pipeline->blocks(), {&model, 1}));
  AGGREX_TRY(OfReference(model.verdict()));
  if (setup->options.base) setup->base_ = *value;
  return setup;
}

StatusOr<std::shared_ptr<RoundSetup>> RoundSetup::Prepare(PipelinePtr pipeline, const State& state,
                                                          RoundOptions options) {
  AGGREX_TRY(pipeline->CheckState(state));
  AGGREX_ASSIGN(std::shared_ptr<RoundSetup> setup, Create(std::move(pipeline), std::move(options)));
  setup->context.number = state.rounds + 1;
  setup->context.state = state.record;
  AGGREX_TRY(setup->pipeline->process().Prepare(setup->context));
  return setup;
}

bool RoundSetup::Subtracts(const Block& block) const {
  if (!base_ || options.deltas || block.role == Role::kCounter) return false;
  // Where whole models give the same result, they give it without rounding. Statistics skip the
  // stages that move the base.
  return std::ranges::any_of(pipeline->stages(), [&](const StageInfo& stage) {
    return !stage.traits.shift_equivariant &&
           !(stage.traits.needs_base && block.role == Role::kStatistic);
  });
}

StatusOr<View> RoundSetup::ReadBase(const Block& block, Arena& scratch) const {
  Arena::Memo& memo = scratch.memo;
  if (memo.key == &block) return memo.view;
  memo.key = nullptr;
  if (!memo.memory) memo.memory = std::make_unique<Arena>();
  const Arena::Scope scope(*memo.memory);  // The bytes stay until the next block takes their place.
  StatusOr<View> view = base_->Read(block, *memo.memory);
  if (view.ok()) view = infinities.Remove(block, *view, /*difference=*/false, *memo.memory);
  AGGREX_TRY(OfReference(view.status()));
  if (const size_t at = block.is_float() ? kernels::FindNonFinite(*view) : view->size;
      at < view->size) {
    return OfReference(BadInput(block.TensorAt(at), " holds NaN"));
  }
  memo.key = &block;
  return memo.view = *view;
}

StatusOr<View> RoundSetup::Difference(const Block& block, View model, Arena& scratch) const {
  AGGREX_ASSIGN(const View base, ReadBase(block, scratch));
  const DType dtype = WorkingType(block.dtype);
  void* out = scratch.Allocate<std::byte>(block.size * Width(dtype)).data();
  if (block.is_float()) {
    kernels::Subtract(model, base, out);
  } else {
    const std::span<Int128> wide = Integers(model, scratch);
    std::ranges::transform(wide, Integers(base, scratch), wide.begin(), std::minus());
    if (const size_t at = kernels::NarrowTo(dtype, wide.data(), wide.size(), out);
        at < wide.size()) {
      return BadInput(block.TensorAt(at), " differs from the base by more than int64 holds");
    }
  }
  return View{dtype, out, block.size};
}

StatusOr<Client> RoundSetup::MakeClient(const Input& input) const {
  AGGREX_TRY(input.model.status());
  AGGREX_ASSIGN(ValuePtr model,
                ModelValue(*input.model, pipeline->type(), !pipeline->options().groups.empty()));
  auto read = [this, model = std::move(model)](const Block& block,
                                               Arena& scratch) -> StatusOr<View> {
    AGGREX_ASSIGN(View view, model->Read(block, scratch));
    AGGREX_ASSIGN(view, infinities.Remove(block, view, options.deltas, scratch));
    if (view.size == 0 || !Subtracts(block)) return view;
    return Difference(block, view, scratch);
  };
  Client client(input.id, input.weight.value_or(1), MakeValue(std::move(read)));
  client.state = input.state;
  if (input.state) client.next_state = std::make_shared<Record>();
  return client;
}

Status RoundSetup::Emit(const Block& block, Aggregate& aggregate, size_t clients, Sink& output,
                        Arena& scratch) const {
  // How many times the base goes into the result. A sum of whole counters holds it once per client.
  int64_t bases = base_ && (options.deltas || Subtracts(block));
  if (base_ && !bases && block.additive) bases = 1 - static_cast<int64_t>(clients);
  if (aggregate.unchanged) {
    std::ranges::fill(aggregate.floats, 0);
    std::ranges::fill(aggregate.integers, 0);
    bases = base_ != nullptr;
  }
  View base;
  if (bases != 0) {
    AGGREX_ASSIGN(base, ReadBase(block, scratch));
  }

  std::byte* out = scratch.Allocate<std::byte>(block.size * Width(block.dtype)).data();
  size_t fitted = 0;
  if (block.is_float()) {
    kernels::AddTo(base, aggregate.floats.data());
    fitted = kernels::RoundTo(block.dtype, aggregate.floats.data(), block.size, out);
  } else {
    const std::span<const Int128> wide_base = Integers(base, scratch);
    for (size_t i = 0; i < wide_base.size(); ++i) aggregate.integers[i] += bases * wide_base[i];
    fitted = kernels::NarrowTo(block.dtype, aggregate.integers.data(), block.size, out);
  }
  if (fitted < block.size) {
    return Failure("the result for ", block.TensorAt(fitted), " overflows ",
                   DTypeName(block.dtype));
  }
  infinities.Restore(block, out);
  return output.Write(block.segments, out);
}

StatusOr<RoundResult> RoundSetup::Conclude(const Totals& totals) {
  RoundResult result{.round = context.number,
                     .spec = pipeline->spec().ToString(),
                     .seed = context.seed,
                     .total_weight = totals.weight};
  Findings& findings = result.findings;
  for (const StageInfo& stage : pipeline->stages()) findings.measurements[stage.stage.label];
  AGGREX_TRY(pipeline->process().Update(context, totals, findings));
  if (pipeline->Any(&Traits::adds_noise)) {
    if (!findings.diagnostics) findings.diagnostics.emplace();
    for (const StageInfo& stage : pipeline->stages()) {
      auto& measured = findings.measurements[stage.stage.label];
      if (!stage.traits.adds_noise && !measured.empty())
        (*findings.diagnostics)[stage.stage.label].merge(measured);
    }
  }
  result.state = pipeline->MakeState(context.number, std::move(context.next_state));
  return result;
}

}  // namespace aggrex
