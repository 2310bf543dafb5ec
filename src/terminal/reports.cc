#include "terminal/reports.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "tools/inspect/listing.h"
#include "tools/verify/other_items.h"

namespace shardkeep {
namespace {

// A bound on each list of leaves, since a damaged checkpoint may have lost thousands.
constexpr size_t kMostLinesListed = 100;

// Files that are healthy are no good news if their values are not finite.
Table::Cell StateCell(const Verdict& verdict) {
  const std::string state(NameOf(verdict.state));
  if (!verdict.non_finite.empty()) {
    return {verdict.state == Health::kHealthy ? "not finite" : state + ", not finite", Tone::kBad};
  }
  if (verdict.state == Health::kHealthy) return {state, Tone::kGood};
  return {state, verdict.state == Health::kRecoverable ? Tone::kWarning : Tone::kBad};
}

std::string Section(std::string_view title, const std::string& lines, const Theme& theme) {
  return lines.empty() ? "" : fmt::format("\n{}\n{}", theme.Paint(Tone::kStrong, title), lines);
}

std::string Indented(const std::vector<std::string>& lines) {
  return lines.empty() ? "" : fmt::format("  {}\n", Abridged(lines, kMostLinesListed, "\n  "));
}

std::string NonFiniteSection(const std::vector<NonFiniteLeaf>& leaves, const Theme& theme) {
  std::vector<std::string> lines;
  lines.reserve(leaves.size());
  for (const auto& [path, nan, infinite] : leaves) {
    lines.push_back(fmt::format("{}: {} NaN, {} infinite", Shown(path), nan, infinite));
  }
  return Section("Values that are not finite:", Indented(lines), theme);
}

std::string ProblemsText(const Verdict& verdict, const Theme& theme) {
  return ProblemsSection(verdict.problems, theme) +
         LeavesSection("Lost", PathsOf(verdict.lost), theme) +
         NonFiniteSection(verdict.non_finite, theme);
}

// How far the verdict can be trusted.
std::string Caveat(const Verdict& verdict) {
  if (verdict.lost.size() == verdict.leaves || verdict.arrays == 0) return "";
  if (verdict.quick) {
    return fmt::format(
        "Only the structure and the sizes of files were checked; no array was read.{}",
        verdict.checksums() == "none" ? " The arrays have no checksums." : "");
  }
  if (verdict.checksums() == "all") {
    return verdict.lost.empty() ? "Every chunk was read and matches its checksum." : "";
  }
  return fmt::format(
      "{} no checksums, so a value that changed on disk can go unnoticed. A copy made by "
      "`shardkeep repair --out` has them.",
      verdict.checksums() == "none"
          ? "The arrays have"
          : Counted(verdict.arrays_without_checksums, "array has", "arrays have"));
}

std::string Note(const Verdict& verdict) {
  std::vector<std::string> notes;
  if (verdict.format.empty()) return "cannot be opened";
  if (!verdict.lost.empty())
    notes.push_back(Counted(verdict.lost.size(), "leaf", "leaves") + " lost");
  if (!verdict.non_finite.empty()) {
    notes.push_back(Counted(verdict.non_finite.size(), "leaf", "leaves") + " not finite");
  }
  if (verdict.checksums() != "all") notes.emplace_back("no checksums");
  if (!verdict.other_items.empty())
    notes.push_back(FoldersText(verdict.other_items) + " not loaded");
  return Abridged(notes, notes.size());
}

std::string RunText(const Location& run, const Verification& verification, const Theme& theme) {
  Table table("rlrl");
  table.AddHeading({"step", "state", "size"});
  std::string details;
  for (const auto& [step, verdict] : verification.steps) {
    if (!verdict) {
      table.Add({{std::to_string(step.number)},
                 {std::string(NameOf(step.state)), Tone::kFaint},
                 {},
                 {"not read: " + Printable(step.name), Tone::kFaint}});
      continue;
    }
    table.Add({{std::to_string(step.number)},
               StateCell(*verdict),
               {HumanBytes(verdict->bytes)},
               {Note(*verdict)}});
    if (verdict->needs_attention()) {
      details +=
          fmt::format("\n{}{}", VerdictHeading(*verdict, theme), ProblemsText(*verdict, theme));
    }
  }
  if (!verification.passed_over.empty())
    details += "\n" + theme.Paragraph("", verification.passed_over);
  const StepVerdict* intact = verification.NewestIntact();
  return fmt::format(
      "{}\n{}{}\n{}\n", theme.Paint(Tone::kStrong, run.Shown()), table.Text(theme, "  "), details,
      intact != nullptr ? fmt::format("The newest intact step is {}: {}", intact->step.number,
                                      (run / intact->step.name).Shown())
                        : "No step is intact.");
}

std::string Advice(const Verdict& verdict, const std::string& other_step) {
  const std::string repair = "shardkeep repair " + ShellWord(verdict.location);
  if (verdict.state == Health::kRecoverable) {
    const bool needs_copy = std::ranges::any_of(verdict.problems, [](const Problem& problem) {
      return problem.kind == "unfinished_save" || problem.kind == "stray_bytes";
    });
    return fmt::format(
        "Every value survives, and shardkeep loads it as it is. Mend it with:\n{}"
        "  {} --out NEW_FOLDER",
        needs_copy ? "" : fmt::format("  {} --in-place\nor:\n", repair), repair);
  }
  if (verdict.state == Health::kHealthy) return "";
  if (verdict.lost.size() == verdict.leaves) {
    return "Nothing can be read from it. Copy it again from its source, or use another step.";
  }
  if (verdict.lost.empty()) {
    return "Every leaf is whole, but only its handler can write the damaged file. Copy that again "
           "from its source, or use another step.";
  }
  return fmt::format(
      "If this is a copy, copy it again. Otherwise save the leaves that are whole:\n"
      "  {0} --out NEW_FOLDER\nor take the lost ones from another step as well:\n"
      "  {0} --out NEW_FOLDER --fill-from {1}",
      repair, other_step);
}

}  // namespace

std::string VerdictHeading(const Verdict& verdict, const Theme& theme) {
  const Table::Cell state = StateCell(verdict);
  std::string text = fmt::format("{}: {}\n", theme.Paint(Tone::kStrong, verdict.location.Shown()),
                                 theme.Paint(state.tone, state.text));
  if (verdict.format.empty()) return text;
  return text + fmt::format("{}, {}, {}{}\n{}", verdict.format,
                            Counted(verdict.leaves, "leaf", "leaves"), HumanBytes(verdict.bytes),
                            verdict.lost.empty() ? "" : " readable",
                            OtherItemsLine(verdict.other_items));
}

std::string ProblemsSection(const std::vector<Problem>& problems, const Theme& theme) {
  std::string lines;
  for (const Problem& problem : problems) lines += theme.Paragraph("  - ", problem.message);
  return Section("Problems:", lines, theme);
}

std::string LeavesSection(std::string_view title, const std::vector<Path>& paths,
                          const Theme& theme) {
  std::vector<std::string> names;
  names.reserve(paths.size());
  for (const Path& path : paths) names.push_back(Shown(path));
  return Section(fmt::format("{} ({}):", title, Counted(paths.size(), "leaf", "leaves")),
                 Indented(names), theme);
}

std::string NextStep(const Verification& verification) {
  const StepVerdict* intact = verification.NewestIntact();
  return Advice(verification, intact != nullptr && intact->verdict
                                  ? ShellWord(intact->verdict->location)
                                  : "OTHER_STEP");
}

std::string VerificationText(const Verification& verification, const Theme& theme) {
  std::string text = verification.run
                         ? RunText(*verification.run, verification, theme)
                         : VerdictHeading(verification, theme) + ProblemsText(verification, theme);
  const bool says_it_for_all =
      !verification.run || verification.quick || verification.checksums() != "all";
  if (const std::string caveat = Caveat(verification); !caveat.empty() && says_it_for_all) {
    if (verification.needs_attention()) text += '\n';
    text += theme.Paragraph("", caveat);
  }
  const std::string next = NextStep(verification);
  return next.empty() ? text : fmt::format("{}\n{}\n", text, next);
}

namespace {

std::string ActionsSection(const RepairReport& report, const Theme& theme) {
  if (report.actions.empty()) return "";
  std::string text =
      fmt::format("\n{}\n", theme.Paint(Tone::kStrong, report.changed ? "Done:" : "Plan:"));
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

std::string RepairText(const RepairReport& report, const Theme& theme) {
  const std::string filled =
      report.fill_from
          ? LeavesSection("Filled from " + report.fill_from->Shown(), report.filled, theme)
          : "";
  return fmt::format("{}{}{}{}{}\n{}\n{}", VerdictHeading(report.found, theme),
                     ProblemsSection(report.found.problems, theme), ActionsSection(report, theme),
                     filled, LeavesSection("Lost", report.lost, theme), Conclusion(report),
                     WhatToCopy(report));
}

std::string ConvertText(const ConvertReport& report) {
  std::string text;
  for (const Location& source : report.sources)
    text += fmt::format("{} {}\n", report.plan ? "would read" : "read", source.Shown());
  text += fmt::format("{} {} ({}) to {}", report.plan ? "would write" : "wrote",
                      Counted(report.leaves, "leaf", "leaves"), HumanBytes(report.bytes),
                      report.out.Shown());
  if (report.files.size() > report.side_files + 1) {
    text += " and " + Counted(report.files.size() - report.side_files - 1, "shard", "shards");
  }
  if (report.side_files > 0) {
    text += fmt::format(", with {} of the template", Counted(report.side_files, "file", "files"));
  }
  for (const std::string& sentence : Omissions(report)) text += "\n" + sentence;
  return text + "\n";
}

namespace {

// The longest state and the longest name, each with two spaces.
constexpr size_t kCheckStateColumns = 9;
constexpr size_t kCheckNameColumns = 15;

Tone ToneOfCheck(CheckState state) {
  constexpr std::array kTones = {Tone::kGood, Tone::kBad, Tone::kWarning};
  return kTones[static_cast<size_t>(state)];
}

// Takes the unit off `name`, and gives the number with it.
std::string NumberWithUnit(std::string& name, double number) {
  const auto take = [&](std::string_view unit) {
    const bool has_unit = name.ends_with(unit);
    if (has_unit) name.resize(name.size() - unit.size());
    return has_unit;
  };
  const auto bytes = [&] { return HumanBytes(static_cast<uint64_t>(std::max(number, 0.0))); };
  if (take("_bytes_per_second")) return bytes() + "/s";
  if (take("_bytes")) return bytes();
  if (take("_ratio")) return fmt::format("{:.2f}x", number);
  if (!take("_seconds")) return fmt::format("{}", number);
  return number < 1 ? fmt::format("{:.1f} ms", 1000 * number) : fmt::format("{:.2f} s", number);
}

std::string FigureText(const Figure& figure) {
  std::string name = figure.first;
  std::string value;
  if (const auto* flag = std::get_if<bool>(&figure.second)) {
    value = *flag ? "yes" : "no";
  } else if (const auto* count = std::get_if<int64_t>(&figure.second)) {
    value = NumberWithUnit(name, static_cast<double>(*count));
  } else if (const auto* number = std::get_if<double>(&figure.second)) {
    value = NumberWithUnit(name, *number);
  } else if (const auto* text = std::get_if<std::string>(&figure.second)) {
    value = *text;
  } else {
    const auto& list = std::get<std::vector<std::string>>(figure.second);
    value = list.empty() ? "none" : Abridged(list, list.size());
  }
  std::ranges::replace(name, '_', ' ');
  return Printable(fmt::format("{}: {}", name, value));
}

}  // namespace

std::string_view NameOf(CheckState state) {
  constexpr std::array<std::string_view, 3> kNames = {"ok", "failed", "skipped"};
  return kNames[static_cast<size_t>(state)];
}

std::string CheckText(const DoctorCheck& check, const Theme& theme) {
  const std::string_view state = NameOf(check.state);
  const std::string lead =
      fmt::format("{:{}}{:{}}", state, kCheckStateColumns, check.name, kCheckNameColumns);
  std::string detail = check.detail;
  std::ranges::replace(detail, '\n', ' ');
  // Painted afterwards, since a colour's escapes would count as columns.
  std::string text = theme.Paragraph(lead, Printable(detail));
  text.replace(0, state.size(), theme.Paint(ToneOfCheck(check.state), state));
  std::vector<std::string> figures(check.figures.size());
  std::ranges::transform(check.figures, figures.begin(), FigureText);
  if (figures.empty()) return text;
  return text +
         theme.Paragraph(std::string(lead.size(), ' '), Abridged(figures, figures.size(), "; "));
}

std::string CheckSummaryText(std::span<const DoctorCheck> checks, const Theme& theme) {
  std::string text =
      fmt::format("{} ok", std::ranges::count(checks, CheckState::kOk, &DoctorCheck::state));
  for (const CheckState state : {CheckState::kFailed, CheckState::kSkipped}) {
    std::vector<std::string> names;
    for (const DoctorCheck& check : checks) {
      if (check.state == state) names.push_back(check.name);
    }
    text += fmt::format(", {} {}", names.size(), NameOf(state));
    if (!names.empty()) text += fmt::format(" ({})", Abridged(names, names.size()));
  }
  return theme.Paragraph("", text);
}

}  // namespace shardkeep
