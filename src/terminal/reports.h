// Turns the results of `verify`, `repair`, `convert` and `average` into text for people. The
// functions only return strings, so the command line and Python can show the same reports.

#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "terminal/text_layout.h"
#include "tools/convert/convert.h"
#include "tools/doctor/checks.h"
#include "tools/repair/repair.h"
#include "tools/verify/verify.h"

namespace shardkeep {

// The state, the problems, the lost leaves and the next step; for a run, of every step.
std::string VerificationText(const Verification& verification, const Theme& theme);

// What to do about it, as a command where there is one. Empty if nothing needs doing.
std::string NextStep(const Verification& verification);

// The parts that other reports share. Each section starts with an empty line, or is empty.
std::string VerdictHeading(const Verdict& verdict, const Theme& theme);
std::string ProblemsSection(const std::vector<Problem>& problems, const Theme& theme);
std::string LeavesSection(std::string_view title, const std::vector<Path>& paths,
                          const Theme& theme);
// What was wrong, what was or would be done, what is lost, and the next step.
std::string RepairText(const RepairReport& report, const Theme& theme);

// What was read and written, and what was left out.
std::string ConvertText(const ConvertReport& report);

// "ok", "failed" or "skipped".
std::string_view NameOf(CheckState state);

// The state, the name and the detail, and below them the figures.
std::string CheckText(const DoctorCheck& check, const Theme& theme);

// How many checks passed, and which failed or were skipped.
std::string CheckSummaryText(std::span<const DoctorCheck> checks, const Theme& theme);

}  // namespace shardkeep
