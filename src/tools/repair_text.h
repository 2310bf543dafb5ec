#pragma once

#include <string>

#include "tools/layout.h"
#include "tools/repair.h"

namespace shardkeep {

// What was wrong, what was or would be done, what is lost, and the next step.
std::string RepairText(const RepairReport& report, const Style& style);

}  // namespace shardkeep
