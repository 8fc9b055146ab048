// A codec that doubles values, and counts how often the engine has it halve them again.
#include <atomic>

#include "core/codec.h"
#include "core/plugin.h"
#include "google/protobuf/empty.pb.h"

namespace aggrex {
namespace {

class Counting final : public Codec {
 public:
  Form form() const override { return {.decodes = false, .finishes = true}; }

  StatusOr<Encoded> Encode(const CodecCall& call, std::span<const float> values) const override {
    const std::span<float> doubled = call.scratch.Allocate<float>(values.size());
    for (size_t i = 0; i < values.size(); ++i) doubled[i] = 2 * values[i];
    return Encoded{.rest = doubled};
  }

  void Finish(const CodecCall&, std::span<float> values) const override {
    for (float& value : values) value /= 2;
    ++finishes_;
  }

  Status Update(RoundContext&, const Totals&, Findings& findings) const override {
    findings.measurements["counting"]["finishes"] = finishes_.load();
    return OkStatus();
  }

 private:
  mutable std::atomic<int64_t> finishes_ = 0;
};

StatusOr<CodecPtr> Make(const google::protobuf::Empty&, Builder& builder) {
  AGGREX_TRY(builder.Declare({.linear = true, .needs_floats = true, .encodes = true}));
  return std::make_unique<Counting>();
}

}  // namespace
}  // namespace aggrex

AGGREX_PLUGIN("counting", registrar) { registrar.AddCodec("counting", "For tests", aggrex::Make); }
