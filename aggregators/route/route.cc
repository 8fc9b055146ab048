// route: some tensors take another pipeline.
#include "aggregators/route/route.pb.h"
#include "core/plugin.h"
#include "core/text.h"

namespace aggrex {
namespace {

class Route final : public Process {
 public:
  // The blocks of `rest` follow those of `aside`.
  Route(ProcessPtr aside, ProcessPtr rest) : aside_(std::move(aside)), rest_(std::move(rest)) {}

  std::span<const Block> blocks() const override {
    return {aside_->blocks().data(), aside_->blocks().size() + rest_->blocks().size()};
  }
  void Initialize(Record& state) const override {
    aside_->Initialize(state);
    rest_->Initialize(state);
  }
  Status Prepare(RoundContext& round) const override {
    AGGREX_TRY(aside_->Prepare(round));
    return rest_->Prepare(round);
  }
  Status Work(const RoundContext& round, std::span<Client> clients) const override {
    return OnBoth(clients, [&](const Process& branch, std::span<Client> own) {
      return branch.Work(round, own);
    });
  }
  Status Admit(RoundContext& round, std::span<Client> clients) const override {
    return OnBoth(clients, [&](const Process& branch, std::span<Client> own) {
      return branch.Admit(round, own);
    });
  }
  AccumulatorPtr Zero(const RoundContext& round, const Block& block, Arena& memory) const override {
    return (IsAside(block) ? aside_ : rest_)->Zero(round, block, memory);
  }
  Status Update(RoundContext& round, const Totals& totals, Findings& findings) const override {
    AGGREX_TRY(aside_->Update(round, totals, findings));
    return rest_->Update(round, totals, findings);
  }

 private:
  bool IsAside(const Block& block) const {
    return !aside_->blocks().empty() && block.index <= aside_->blocks().back().index;
  }

  // Each branch wraps its own copy of a value, and the two are joined again.
  template <typename Step>
  Status OnBoth(std::span<Client> clients, Step step) const {
    for (Client& client : clients) client.norms.reset();
    std::vector<Client> copies(clients.begin(), clients.end());
    AGGREX_TRY(step(*aside_, copies));
    AGGREX_TRY(step(*rest_, clients));
    for (size_t i = 0; i < clients.size(); ++i) {
      if (copies[i].weight() != clients[i].weight())
        return BadUsage("a stage that changes weights must stand before route");
      auto read = [this, aside = copies[i].value(), rest = clients[i].value()](const Block& block,
                                                                               Arena& scratch) {
        return (IsAside(block) ? aside : rest)->Read(block, scratch);
      };
      clients[i].set_value(MakeValue(std::move(read)));
    }
    return OkStatus();
  }

  ProcessPtr aside_;
  ProcessPtr rest_;
};

StatusOr<ProcessPtr> MakeRoute(const RouteConfig& config, Builder& builder) {
  if (!config.has_to() || (!config.has_match() && !config.has_max_size())) {
    return BadUsage(
        "give match= (or max_size=) and to=, as in route(match=\"*.bias\", to=\"mean\")");
  }
  AGGREX_TRY(
      builder.Declare({.linear = true, .shift_equivariant = true, .takes_partial_clients = true}));
  std::vector<int> aside;
  std::vector<int> rest;
  bool any_named = !config.has_match();
  for (const int tensor : builder.tensors()) {
    const TensorType& type = builder.model()[tensor];
    const bool named = !config.has_match() || GlobMatches(config.match(), type.name);
    const bool small = !config.has_max_size() || type.size() <= config.max_size();
    (named && small ? aside : rest).push_back(tensor);
    any_named |= named;
  }
  // A mistyped glob would otherwise send its tensors down the wrong pipeline unnoticed.
  if (!any_named && builder.model().size() > 0) {
    return BadUsage(
        "match=", Quote(config.match()), " matches no tensor that reaches it",
        rest.empty() ? "" : "; their names look like " + Quote(builder.model()[rest[0]].name));
  }
  AGGREX_ASSIGN(ProcessPtr branch, builder.Branch(config.to(), aside));
  AGGREX_ASSIGN(ProcessPtr inner, builder.Inner(rest));
  return std::make_unique<Route>(std::move(branch), std::move(inner));
}

}  // namespace
}  // namespace aggrex

AGGREX_PLUGIN("route", registrar) {
  registrar.AddStage(aggrex::Kind::kWrapper, "route",
                     "Sends some tensors through another pipeline; the others go on.",
                     aggrex::MakeRoute);
}
