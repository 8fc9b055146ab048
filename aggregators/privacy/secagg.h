// Secure aggregation with double masking (Bonawitz et al., 2017) on the graph of graph.h.
#pragma once

#include "aggregators/privacy/graph.h"
#include "core/protocol.h"

namespace aggrex::secagg {

class SecAgg final : public Protocol {
 public:
  explicit SecAgg(const Tolerance& tolerance) : tolerance_(tolerance) {}

  std::string ToString() const override {
    return absl::StrCat("dropouts=", tolerance_.dropouts, ", colluders=", tolerance_.colluders,
                        ", min_clients=", tolerance_.min_clients,
                        ", threshold=", tolerance_.threshold);
  }
  StatusOr<std::unique_ptr<ProtocolServer>> Serve(std::string_view context, size_t clients,
                                                  std::vector<Run> runs,
                                                  Executor& executor) const override;
  StatusOr<std::unique_ptr<ProtocolClient>> Join(std::string_view context,
                                                 std::string_view saved) const override;

 private:
  Tolerance tolerance_;
};

}  // namespace aggrex::secagg
