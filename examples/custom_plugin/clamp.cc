// clamp(limit=): keeps each value of each client's update within a limit.
#include "clamp.pb.h"
#include "core/plugin.h"
#include "core/wrapper.h"
#include "plugins/arrays.h"

using namespace aggrex;

class Clamp final : public Wrapper {
 public:
  Clamp(Stage stage, ProcessPtr inner, double limit)
      : Wrapper(std::move(stage), std::move(inner)), limit_(limit) {}

  Status Work(const RoundContext& round, std::span<Client> clients) const override {
    for (Client& client : clients) {
      client.set_value(MapFloats(
          client, [this](const auto& in, auto& out) { out = in.min(limit_).max(-limit_); }));
    }
    return Wrapper::Work(round, clients);
  }

 private:
  double limit_;
};

StatusOr<ProcessPtr> MakeClamp(const ClampConfig& config, Builder& builder) {
  if (config.limit() <= 0) return BadUsage("limit must be positive");
  AGGREX_TRY(builder.Declare(
      {.needs_deltas = true, .needs_floats = true, .biased = true, .needs_single_clients = true}));
  AGGREX_ASSIGN(ProcessPtr inner, builder.Inner());
  return std::make_unique<Clamp>(builder.stage(), std::move(inner), config.limit());
}

AGGREX_PLUGIN("clamp", registrar) {
  registrar.AddStage(Kind::kWrapper, "clamp", "Keeps each value within a limit.", MakeClamp);
}
