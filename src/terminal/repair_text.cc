#include "terminal/repair_text.h"

#include <fmt/core.h>

#include "terminal/verify_text.h"
#include "tools/verify/other_items.h"

namespace shardkeep {
namespace {

std::string ActionsSection(const RepairReport& report, const Style& style) {
  if (report.actions.empty()) return "";
  std::string text =
      fmt::format("\n{}\n", style.Paint(Tone::kStrong, report.changed ? "Done:" : "Plan:"));
  for (const std::string& action : report.actions) text += fmt::format("  - {}\n", action);
  return text;
}

std::string OutCommand(const RepairReport& report) {
  return fmt::format("  shardkeep repair {} --out NEW_FOLDER{}", ShellWord(report.found.location),
                     report.fill_from ? " --fill-from " + ShellWord(*report.fill_from) : "");
}

std::string WhatToPass(const RepairReport& report) {
  if (!report.found.lost.empty() || !report.obstacle.empty()) {
    return fmt::format("Nothing was changed. To carry this out:\n{}", OutCommand(report));
  }
  return fmt::format(
      "Nothing was changed. To carry this out:\n  shardkeep repair {} --in-place\n"
      "or, to leave it as it is and write a copy with checksums:\n{}",
      ShellWord(report.found.location), OutCommand(report));
}

std::string Conclusion(const RepairReport& report) {
  const bool in_place = report.mode == RepairMode::kInPlace;
  if (!report.out && report.found.state == Health::kHealthy) return "There is nothing to repair.";
  if (!in_place && report.actions.empty()) return "No leaf is whole, so there is nothing to save.";
  if (report.mode == RepairMode::kUnchosen) return WhatToPass(report);
  if (in_place && !report.is_complete()) {
    return fmt::format("It cannot be made whole in place: {}.\nSave what is whole with:\n{}",
                       report.obstacle.empty() ? "values are lost" : report.obstacle,
                       OutCommand(report));
  }
  if (report.dry_run) return "This was a dry run: nothing was changed.";
  if (!report.out) return "It is healthy now.";
  if (report.lost.empty()) return fmt::format("{} has every leaf.", report.out->Shown());
  return fmt::format("{} lacks the lost leaves. {}", report.out->Shown(),
                     report.fill_from ? "The other step has no whole ones of the same type."
                                      : "--fill-from OTHER_STEP takes them from another step.");
}

std::string WhatToCopy(const RepairReport& report) {
  if (!report.out || !report.changed || report.found.other_items.empty()) return "";
  return fmt::format("It lacks the items in another format. Copy {} into it from {}.\n",
                     FoldersText(report.found.other_items), report.found.location.Shown());
}

}  // namespace

std::string RepairText(const RepairReport& report, const Style& style) {
  const std::string filled =
      report.fill_from
          ? LeavesSection("Filled from " + report.fill_from->Shown(), report.filled, style)
          : "";
  return fmt::format("{}{}{}{}{}\n{}\n{}", VerdictHeading(report.found, style),
                     ProblemsSection(report.found.problems, style), ActionsSection(report, style),
                     filled, LeavesSection("Lost", report.lost, style), Conclusion(report),
                     WhatToCopy(report));
}

}  // namespace shardkeep
