// A round's result for programs and for people.
#pragma once

#include <string>

#include "core/round.h"

namespace aggrex {

std::string ReportJson(const RoundResult& result);
// A self-contained HTML page. Under differential privacy it shows only what may be released.
std::string ReportPage(const RoundResult& result);
// A few lines, whatever the number of clients.
std::string Summary(const RoundResult& result);

}  // namespace aggrex
