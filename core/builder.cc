// Runs the factories of a spec, each with the rest of the chain as its inner factory.
#include "core/builder.h"

#include <algorithm>
#include <numeric>

#include "core/checker.h"
#include "core/codec_chain.h"
#include "core/layout.h"
#include "core/pipeline.h"
#include "core/text.h"

namespace aggrex {
namespace {

bool AnyFloat(const ValueType& model, std::span<const int> tensors) {
  return std::ranges::any_of(tensors, [&](int tensor) { return IsFloat(model[tensor].dtype); });
}

// Puts a chain in wrapping order: server steps go around all that is written before them.
StatusOr<std::vector<StageSpec>> OutermostFirst(const std::vector<StageSpec>& written) {
  auto kind = [](const StageSpec& stage) { return stage.factory->kind; };
  const auto reducer = std::ranges::find(written, Kind::kReducer, kind);
  if (const auto step = std::ranges::find(written, Kind::kServerStep, kind); step < reducer) {
    return BadUsage(step->factory->name,
                    " is a server step and goes after a reducer, as in \"mean | ",
                    step->factory->name, "\"");
  }
  if (reducer == written.end())
    return BadUsage("a pipeline must end in a reducer; add \"| mean\" or \"| sum\"");
  for (auto after = reducer + 1; after != written.end(); ++after) {
    if (kind(*after) == Kind::kServerStep) continue;
    return BadUsage(after->factory->name, " cannot follow the reducer ", reducer->factory->name,
                    ": only server steps do, and stages that act on clients go before it");
  }
  std::vector<StageSpec> ordered(written.rbegin(), std::make_reverse_iterator(reducer + 1));
  ordered.insert(ordered.end(), written.begin(), reducer + 1);
  return ordered;
}

}  // namespace

bool Builder::has_floats() const { return AnyFloat(model(), tensors()); }

class StageBuilder final : public Builder {
 public:
  static StatusOr<ProcessPtr> BuildSpec(Registry& registry, Pipeline& pipeline, const Spec& spec,
                                        int parent, std::span<const int> tensors) {
    AGGREX_ASSIGN(const std::vector<StageSpec> chain, OutermostFirst(spec.stages));
    return BuildChain(registry, pipeline, chain, parent, tensors);
  }

  const Stage& stage() const override { return info().stage; }
  const ValueType& model() const override { return pipeline_.type_; }
  std::span<const int> tensors() const override { return info().tensors; }

  Status Declare(const Traits& traits) override {
    info().traits = traits;
    if (!traits.needs_floats || model().size() == 0 ||
        std::ranges::any_of(model().tensors(), IsFloat, &TensorType::dtype)) {
      return OkStatus();
    }
    return BadUsage("it needs float tensors, and there are none: tensor ", Quote(model()[0].name),
                    " is ", model()[0].ToString());
  }

  Side AddSide(Side::Combine combine, double lower, double upper) override {
    const int slot = pipeline_.sides_.size();
    return pipeline_.sides_.emplace_back(Side{slot, combine, lower, upper});
  }

  StatusOr<ProcessPtr> Inner(std::span<const int> tensors) override {
    if (rest_.empty()) return BadUsage("a reducer has no inner pipeline");
    StatusOr<ProcessPtr> inner = BuildChain(registry_, pipeline_, rest_, index_, tensors);
    inner_failed_ |= !inner.ok();
    return inner;
  }

  StatusOr<ProcessPtr> Branch(std::string_view text, std::span<const int> tensors) override {
    AGGREX_ASSIGN(const Spec spec, ParseSpec(registry_, text));
    return BuildSpec(registry_, pipeline_, spec, index_, tensors);
  }

  std::vector<Traits> inner_traits() const override {
    std::vector<Traits> traits;
    for (size_t i = index_ + 1; i < pipeline_.stages_.size(); ++i)
      traits.push_back(pipeline_.stages_[i].traits);
    return traits;
  }

  std::span<const Block> MakeBlocks(bool additive) override {
    // Integers that a route leaves alone with a float stage still go around it.
    bool beside_floats = has_floats();
    for (int i = index_; i >= 0 && pipeline_.stages_[i].tensors == info().tensors;
         i = pipeline_.stages_[i].parent) {
      beside_floats |= pipeline_.stages_[i].traits.needs_floats;
    }
    const size_t first = pipeline_.blocks_.size();
    AppendBlocks(model(), tensors(), pipeline_.options_, beside_floats, additive,
                 pipeline_.blocks_);
    return std::span(pipeline_.blocks_).subspan(first);
  }

 private:
  // Enters the first stage of `chain` in the pipeline.
  StageBuilder(Registry& registry, Pipeline& pipeline, std::span<const StageSpec> chain, int parent,
               std::span<const int> tensors)
      : registry_(registry),
        pipeline_(pipeline),
        rest_(chain.subspan(1)),
        index_(pipeline.stages_.size()) {
    const Factory* factory = chain[0].factory;
    const auto earlier = std::ranges::count(
        pipeline.stages_, factory, [](const StageInfo& stage) { return stage.spec.factory; });
    const std::string label =
        earlier ? absl::StrCat(factory->name, "_", earlier + 1) : factory->name;
    pipeline.stages_.push_back({.stage = {label},
                                .spec = chain[0],
                                .parent = parent,
                                .tensors = {tensors.begin(), tensors.end()}});
  }

  static StatusOr<ProcessPtr> BuildChain(Registry& registry, Pipeline& pipeline,
                                         std::span<const StageSpec> chain, int parent,
                                         std::span<const int> tensors) {
    for (std::vector<ChainLink> links;; chain = chain.subspan(1)) {
      if (pipeline.stages_.size() == kMaxStages) {
        return BadUsage("the pipeline has more than the limit of ", kMaxStages, " stages");
      }
      StageBuilder builder(registry, pipeline, chain, parent, tensors);
      const auto& [factory, config] = chain[0];
      if (factory->kind != Kind::kCodec) {
        return builder.Adopt(std::get<Factory::MakeProcess>(factory->make)(*config, builder));
      }
      StatusOr<CodecPtr> codec = std::get<Factory::MakeCodec>(factory->make)(*config, builder);
      AGGREX_TRY(At(codec.status(), factory->name));
      links.push_back({builder.stage(), *std::move(codec)});
      if (chain[1].factory->kind != Kind::kCodec) return MakeCodecChain(std::move(links), builder);
      parent = builder.index_;
    }
  }

  StatusOr<ProcessPtr> Adopt(StatusOr<ProcessPtr> process) {
    if (process.ok()) info().process = process->get();
    if (process.ok() || inner_failed_) return process;
    return At(process.status(), info().spec.factory->name);
  }

  StageInfo& info() const { return pipeline_.stages_[index_]; }

  Registry& registry_;
  Pipeline& pipeline_;
  std::span<const StageSpec> rest_;
  int index_;
  bool inner_failed_ = false;
};

StatusOr<PipelinePtr> Pipeline::Build(Registry& registry, Spec spec, ValueType type,
                                      PipelineOptions options) {
  std::shared_ptr<Pipeline> pipeline(new Pipeline);
  pipeline->spec_ = std::move(spec);
  pipeline->type_ = std::move(type);
  pipeline->options_ = std::move(options);
  // Processes point into the blocks, which therefore never move.
  pipeline->blocks_.reserve(MostBlocks(pipeline->type_));
  std::vector<int> all(pipeline->type_.size());
  std::iota(all.begin(), all.end(), 0);
  AGGREX_ASSIGN(pipeline->process_,
                StageBuilder::BuildSpec(registry, *pipeline, pipeline->spec_, -1, all));

  std::vector<int> reduced;
  for (const StageInfo& stage : pipeline->stages_) {
    if (stage.spec.factory->kind == Kind::kReducer) reduced.append_range(stage.tensors);
  }
  std::ranges::sort(reduced);
  if (reduced != all || pipeline->process_->blocks().size() != pipeline->blocks_.size()) {
    return BadUsage("a stage does not send each tensor to exactly one reducer");
  }
  AGGREX_TRY(CheckComposition(*pipeline));
  return pipeline;
}

}  // namespace aggrex
