#pragma once

#include <string>

#include "terminal/text_layout.h"
#include "tools/repair/repair.h"

namespace shardkeep {

// What was wrong, what was or would be done, what is lost, and the next step.
std::string RepairText(const RepairReport& report, const Style& style);

}  // namespace shardkeep
