#include "terminal/verify_text.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "tools/inspect/listing.h"
#include "tools/verify/other_items.h"

namespace shardkeep {
namespace {

constexpr size_t kLeavesShown = 100;

Tone ToneOf(Health state) {
  if (state == Health::kHealthy) return Tone::kGood;
  return state == Health::kRecoverable ? Tone::kWarning : Tone::kBad;
}

std::string Section(std::string_view title, const std::string& lines, const Style& style) {
  return lines.empty() ? "" : fmt::format("\n{}\n{}", style.Paint(Tone::kStrong, title), lines);
}

std::string Indented(const std::vector<std::string>& lines) {
  return lines.empty() ? "" : fmt::format("  {}\n", Abridged(lines, kLeavesShown, "\n  "));
}

std::string NonFiniteSection(const std::vector<NonFiniteLeaf>& leaves, const Style& style) {
  std::vector<std::string> lines;
  lines.reserve(leaves.size());
  for (const auto& [path, nan, infinite] : leaves) {
    lines.push_back(fmt::format("{}: {} NaN, {} infinite", Shown(path), nan, infinite));
  }
  return Section("Values that are not finite:", Indented(lines), style);
}

std::string Findings(const Verdict& verdict, const Style& style) {
  return ProblemsSection(verdict.problems, style) +
         LeavesSection("Lost", PathsOf(verdict.lost), style) +
         NonFiniteSection(verdict.non_finite, style);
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

std::string RunText(const Location& run, const Verification& verification, const Style& style) {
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
               {std::string(NameOf(verdict->state)), ToneOf(verdict->state)},
               {HumanBytes(verdict->bytes)},
               {Note(*verdict)}});
    if (verdict->has_findings()) {
      details += fmt::format("\n{}{}", VerdictHeading(*verdict, style), Findings(*verdict, style));
    }
  }
  const StepVerdict* intact = verification.NewestIntact();
  return fmt::format(
      "{}\n{}{}\n{}\n", style.Paint(Tone::kStrong, run.Shown()), table.Text(style, "  "), details,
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

std::vector<Path> PathsOf(const std::vector<LostLeaf>& leaves) {
  std::vector<Path> paths;
  paths.reserve(leaves.size());
  for (const LostLeaf& leaf : leaves) paths.push_back(leaf.path);
  return paths;
}

std::string VerdictHeading(const Verdict& verdict, const Style& style) {
  std::string text = fmt::format("{}: {}\n", style.Paint(Tone::kStrong, verdict.location.Shown()),
                                 style.Paint(ToneOf(verdict.state), NameOf(verdict.state)));
  if (verdict.format.empty()) return text;
  return text + fmt::format("{}, {}, {}{}\n{}", verdict.format,
                            Counted(verdict.leaves, "leaf", "leaves"), HumanBytes(verdict.bytes),
                            verdict.lost.empty() ? "" : " readable",
                            OtherItemsLine(verdict.other_items));
}

std::string ProblemsSection(const std::vector<Problem>& problems, const Style& style) {
  std::string lines;
  for (const Problem& problem : problems) lines += style.Paragraph("  - ", problem.message);
  return Section("Problems:", lines, style);
}

std::string LeavesSection(std::string_view title, const std::vector<Path>& paths,
                          const Style& style) {
  std::vector<std::string> names;
  names.reserve(paths.size());
  for (const Path& path : paths) names.push_back(Shown(path));
  return Section(fmt::format("{} ({}):", title, Counted(paths.size(), "leaf", "leaves")),
                 Indented(names), style);
}

std::string NextStep(const Verification& verification) {
  const StepVerdict* intact = verification.NewestIntact();
  return Advice(verification, intact != nullptr && intact->verdict
                                  ? ShellWord(intact->verdict->location)
                                  : "OTHER_STEP");
}

std::string VerificationText(const Verification& verification, const Style& style) {
  std::string text = verification.run
                         ? RunText(*verification.run, verification, style)
                         : VerdictHeading(verification, style) + Findings(verification, style);
  const bool says_it_for_all =
      !verification.run || verification.quick || verification.checksums() != "all";
  if (const std::string caveat = Caveat(verification); !caveat.empty() && says_it_for_all) {
    if (verification.has_findings()) text += '\n';
    text += style.Paragraph("", caveat);
  }
  const std::string next = NextStep(verification);
  return next.empty() ? text : fmt::format("{}\n{}\n", text, next);
}

}  // namespace shardkeep
