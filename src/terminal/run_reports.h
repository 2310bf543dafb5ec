// Turns the results of `ls`, `diff` and `copy`, which work on whole runs, into text for people.
// Like those of reports.h, the functions serve both the command line and Python.

#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "terminal/text_layout.h"
#include "tools/copy/copy_run.h"
#include "tools/inspect/comparison.h"
#include "tools/inspect/listing.h"

namespace shardkeep {

// "3 steps: 100, 200, 300", or "0 steps".
std::string StepListText(const std::vector<int64_t>& steps);

// "12 saves paused the run for 3.1 s, 0.42% of its 12.3 min".
std::string CostText(const RunCost& cost);

std::string RunSummaryText(const RunSummary& run, const Theme& theme);
std::string ComparisonText(const Comparison& comparison, const Theme& theme);
std::string CopyText(const CopyReport& report);

}  // namespace shardkeep
