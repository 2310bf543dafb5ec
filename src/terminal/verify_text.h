#pragma once

#include <string>
#include <vector>

#include "terminal/text_layout.h"
#include "tools/verify/verify.h"

namespace shardkeep {

// The state, the problems, the lost leaves and the next step; for a run, of every step.
std::string VerificationText(const Verification& verification, const Style& style);

// What to do about it, as a command where there is one. Empty if nothing needs doing.
std::string NextStep(const Verification& verification);

// The parts that other reports share. Each section starts with an empty line, or is empty.
std::string VerdictHeading(const Verdict& verdict, const Style& style);
std::string ProblemsSection(const std::vector<Problem>& problems, const Style& style);
std::string LeavesSection(std::string_view title, const std::vector<Path>& paths,
                          const Style& style);
std::vector<Path> PathsOf(const std::vector<LostLeaf>& leaves);

}  // namespace shardkeep
