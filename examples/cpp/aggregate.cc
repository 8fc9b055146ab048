// One round on files from C++: aggregate OUTPUT BASE A B C
#include <iostream>

#include "core/job.h"
#include "core/report.h"

int main(int argc, char** argv) {
  if (argc != 6) return 2;
  aggrex::Registry registry;
  const auto result =
      aggrex::RunJob(registry, {.spec = "zero(norm=100) | clip(norm=5) | drive | mean",
                                .inputs = {argv[3], argv[4], argv[5]},
                                .weights = {600, 400, 50},
                                .base = argv[2],
                                .seed = 1,
                                .output = argv[1]});
  std::cerr << (result.ok() ? aggrex::Summary(*result) : result.status().ToString());
  return result.ok() ? 0 : 1;
}
