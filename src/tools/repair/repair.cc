#include "tools/repair/repair.h"

#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "commit/commit.h"
#include "load/load.h"
#include "tools/convert/copy.h"
#include "tools/repair/in_place_repair.h"
#include "tools/repair/salvage.h"
#include "tools/verify/other_items.h"

namespace shardkeep {
namespace {

void CheckOptions(const RepairOptions& options) {
  if (options.out && options.in_place) {
    Fail(ErrorCode::kInvalid, "a repair is either in place or to a new folder, not both");
  }
  if (options.fill_from && options.in_place) {
    Fail(ErrorCode::kInvalid,
         "a repair in place copies no array data, so it cannot fill leaves. Give it a new folder");
  }
}

// Before the long read, and so that a dry run fails as the real one would.
void CheckDestination(const Checkpoint& source, const Location& out) {
  CheckApart(source.location, out);
  if (source.leaves.size() == 1 && source.leaves[0].kind == LeafKind::kJson && !source.has_items) {
    Fail(ErrorCode::kInvalid, "{} is a JSON item. Repair the step that holds it",
         source.location.Shown());
  }
  try {
    Commit::Choose(out, "", {});
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kExists) throw;
    Fail(ErrorCode::kExists, "{} is in use, and a repair overwrites nothing. Name a new folder",
         out.Shown());
  }
}

void RepairToNewFolder(Checkpoint& source, std::optional<Checkpoint>& donor,
                       const RepairOptions& options, RepairReport& report) {
  Salvage salvage = PlanSalvage(source, donor ? &*donor : nullptr, options.on_progress);
  report.filled = std::move(salvage.filled);
  report.lost = std::move(salvage.lost);
  const std::vector<Leaf>& leaves = salvage.input.contents.leaves;
  if (leaves.empty()) return;
  report.actions.push_back(fmt::format(
      "write {} ({}) to {}, with checksums", Counted(leaves.size(), "leaf", "leaves"),
      HumanBytes(ArrayBytes(leaves)), options.out ? options.out->Shown() : "a new folder"));
  if (const std::vector<std::string>& others = report.found.other_items; !others.empty()) {
    report.actions.push_back(
        fmt::format("leave out {}, which shardkeep cannot read", FoldersText(others)));
  }
  if (!options.out || options.dry_run) return;
  CopyOptions copying;
  copying.on_progress = options.on_progress;
  CopyLeaves(*options.out, std::move(salvage.input), copying);
  report.changed = true;
}

void RepairInPlace(const Checkpoint& source, const RepairOptions& options, RepairReport& report) {
  const InPlaceRepair repair = PlanInPlaceRepair(source);
  report.lost = PathsOf(report.found.lost);
  report.actions = Describe(repair);
  report.obstacle = repair.obstacle;
  if (!options.in_place || options.dry_run || repair.stages.empty()) return;
  try {
    Apply(repair);
  } catch (const Error& error) {
    throw Explained(error, fmt::format("cannot repair {} in place: ", source.location.Shown()),
                    "\nIt is no worse than it was. Try again, or repair it to a new folder.");
  }
  report.changed = true;
  const Verification after = Verify(source.location, {.quick = true});
  if (after.state != Health::kHealthy && report.lost.empty()) {
    report.obstacle = "a fault remains: " + after.problems.at(0).message;
  }
}

}  // namespace

bool RepairReport::is_complete() const {
  if (mode == RepairMode::kUnchosen && !dry_run) return found.state == Health::kHealthy;
  if (mode == RepairMode::kOut && !found.other_items.empty()) return false;
  return lost.empty() && (obstacle.empty() || mode != RepairMode::kInPlace);
}

RepairReport Repair(const Location& location, const RepairOptions& options) {
  CheckOptions(options);
  RepairReport report{.dry_run = options.dry_run, .out = options.out};
  if (options.out) report.mode = RepairMode::kOut;
  if (options.in_place) report.mode = RepairMode::kInPlace;

  Checkpoint source;
  std::optional<Checkpoint> donor;
  ReadCheckpoint(location, {.needs_index_files = true},
                 [&](Checkpoint opened, ReadAttempt& attempt) {
                   source = std::move(opened);
                   if (options.out) CheckDestination(source, *options.out);
                   if (options.fill_from) {
                     donor = OpenDonor(*options.fill_from, source);
                     report.fill_from = donor->location;
                     if (options.out) CheckApart(donor->location, *options.out);
                   }
                   report.found = Examine(source, {.on_progress = options.on_progress});
                   if (report.found.state != Health::kHealthy) attempt.ConfirmDamage();
                 });

  const bool is_undecided = report.mode == RepairMode::kUnchosen;
  if (options.in_place || (is_undecided && report.found.lost.empty())) {
    RepairInPlace(source, options, report);
  }
  if (options.out || (is_undecided && (!report.found.lost.empty() || !report.obstacle.empty()))) {
    ReadOpened(source, [&] { RepairToNewFolder(source, donor, options, report); });
  }
  return report;
}

}  // namespace shardkeep
