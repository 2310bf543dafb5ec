#include "open/passed_over.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <functional>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "open/locate.h"
#include "record/file_names.h"

namespace shardkeep {
namespace {

// Each look takes requests, and a run may hold any number of other things, such as a folder of
// samples for each step. So only this many are looked into, unless they are named like checkpoints
// or the run is about to start afresh.
constexpr size_t kMostEntriesExamined = 32;
constexpr size_t kMostNamedAsPassedOver = 8;

// The largest number in a name such as "epoch=3-step=1,200" or "2.5k". One with none, such as
// "final", may be of any step.
double LargestNumberIn(std::string name) {
  std::erase(name, ',');
  double largest = -1;
  for (size_t at = 0; (at = name.find_first_of("0123456789", at)) != std::string::npos;) {
    double number = 0;
    at = std::from_chars(name.data() + at, name.data() + name.size(), number).ptr - name.data();
    if (name[at] == 'k' || name[at] == 'K') number *= 1e3;
    if (name[at] == 'm' || name[at] == 'M') number *= 1e6;
    largest = std::max(largest, number);
  }
  return largest < 0 ? INFINITY : largest;
}

bool IsNamedLikeCheckpoint(std::string_view name) {
  constexpr auto kWords =
      std::to_array<std::string_view>({"checkpoint", "ckpt", "epoch", "iter", "step"});
  return name.find_first_of("0123456789") == 0 || name.ends_with(".msgpack") ||
         std::ranges::any_of(kWords, [&](auto word) { return name.starts_with(word); });
}

// A manager said so when it moved these there.
bool WasSetAside(std::string_view name) {
  return std::ranges::any_of(kSetAsideLabels, [&](std::string_view label) {
    return name.starts_with(fmt::format("{}.", label));
  });
}

// Why a folder that is named like a later step is none, or "" if it need not be mentioned.
std::string WhyNoStep(const Location& step) {
  Store& store = *step.store;
  // A save that is under way, or was killed, is no surprise. Nor is one that has ended since.
  if (!store.List(step.path, kClaimPrefix).empty() ||
      (IsStillCommitted(step) && !LacksCommitTime(step)))
    return "";
  return store.Stat(step.path) ? "not a committed checkpoint" : "";
}

std::string WhyNotNamedAsStep(const Location& entry, bool has_steps) {
  const PlaceKind kind = Identify(entry);
  if (kind == PlaceKind::kRun) return has_steps ? "" : "a run of its own";
  if (kind == PlaceKind::kNothing || kind == PlaceKind::kModel) return "";
  return "a checkpoint, but steps are named like 100 or ckpt_100";
}

}  // namespace

std::vector<std::string> PassedOver(const Location& run, const std::vector<FileInfo>& listing,
                                    const std::optional<StepName>& chosen) {
  const auto may_be_later = [&](const std::string& name) {
    return !chosen || LargestNumberIn(name) > static_cast<double>(chosen->number);
  };
  std::vector<std::string> found;
  const auto add = [&](std::string_view name, const std::string& reason) {
    if (!reason.empty()) found.push_back(fmt::format("{} ({})", Printable(name), reason));
  };
  const auto add_link = [&](std::string_view name, const std::string& target) {
    add(name, fmt::format("a link to {}, which is not there", Printable(target)));
  };
  if (const auto target = run.store->BrokenLinkAt(run.path)) add_link(BaseName(run.path), *target);
  for (const BrokenLink& link : run.store->BrokenLinks(run.path)) {
    if (!IsLitter(link.name) && may_be_later(link.name)) add_link(link.name, link.target);
  }

  std::vector<std::pair<double, const FileInfo*>> newest_first;
  for (const FileInfo& entry : listing) {
    if (IsLitter(entry.name) || IsTemporaryName(entry.name) || entry.name == kRunMetadataFolder ||
        (chosen && WasSetAside(entry.name)) ||
        !(entry.is_directory || IsNamedLikeCheckpoint(entry.name))) {
      continue;
    }
    newest_first.emplace_back(LargestNumberIn(entry.name), &entry);
  }
  std::ranges::sort(newest_first, std::greater());
  std::set<std::string> other_prefixes;
  size_t examined = 0;
  for (const auto& [number, entry] : newest_first) {
    const std::optional<StepName> step = ParseStepName(entry->name);
    const bool has_other_prefix = step && (!chosen || step->prefix != chosen->prefix);
    const bool matters = has_other_prefix ? !other_prefixes.contains(step->prefix)
                         : step           ? step->number > chosen->number
                                          : may_be_later(entry->name);
    if (!matters) continue;
    if (found.size() > kMostEntriesExamined) break;
    if (chosen && !IsNamedLikeCheckpoint(entry->name) && ++examined > kMostEntriesExamined)
      continue;
    const Location location = run / entry->name;
    try {
      if (has_other_prefix && IsStillCommitted(location)) {
        other_prefixes.insert(step->prefix);
        add(entry->name, "its prefix is not that of the run's steps");
      } else if (!step) {
        add(entry->name, WhyNotNamedAsStep(location, chosen.has_value()));
      } else if (!has_other_prefix || (!chosen && step->prefix.empty())) {
        add(entry->name, WhyNoStep(location));
      }
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kCancelled) throw;
      if (error.code() != ErrorCode::kNotFound) add(entry->name, "it cannot be read");
    }
  }
  return found;
}

std::string PassedOverWarning(const Location& run, const std::vector<FileInfo>& listing,
                              const std::optional<StepName>& chosen) {
  const std::vector<std::string> found = PassedOver(run, listing, chosen);
  if (found.empty()) return "";
  return fmt::format(
      "{} {}, passing over {}. To use one of those, give its own path.", run.Shown(),
      chosen ? fmt::format("has {} as its newest step", chosen->number) : "has no step",
      Abridged(found, kMostNamedAsPassedOver, "; "));
}

}  // namespace shardkeep
