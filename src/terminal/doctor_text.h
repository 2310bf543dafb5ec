// The report of `shardkeep doctor` for people, in pieces that are printed as the checks end.

#pragma once

#include <span>
#include <string>
#include <string_view>

#include "terminal/text_layout.h"
#include "tools/doctor/check.h"

namespace shardkeep {

// "ok", "failed" or "skipped".
std::string_view NameOf(CheckState state);

// The state, the name and the detail, and below them the figures.
std::string CheckText(const DoctorCheck& check, const Theme& theme);

// How many checks passed, and which failed or were skipped.
std::string CheckSummaryText(std::span<const DoctorCheck> checks, const Theme& theme);

}  // namespace shardkeep
