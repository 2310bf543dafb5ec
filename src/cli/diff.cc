#include "tools/inspect/diff.h"

#include <fmt/core.h>

#include <array>

#include "base/text.h"
#include "cli/command.h"
#include "cli/json.h"
#include "open/attempt.h"
#include "open/open.h"

namespace shardkeep::cli {
namespace {

JsonText DifferenceFields(const LeafDifference& difference) {
  constexpr std::array kChanges = {"only_in_a", "only_in_b", "lost", "type", "value"};
  JsonText fields;
  fields.Add("name", JsonQuoted(NameOf(difference.path())));
  fields.Add("path", JsonPath(difference.path()));
  fields.Add("change", JsonQuoted(kChanges[static_cast<size_t>(difference.change)]));
  fields.Add("a", difference.a != nullptr ? LeafFields(*difference.a).Object() : "null");
  fields.Add("b", difference.b != nullptr ? LeafFields(*difference.b).Object() : "null");
  if (const std::optional<ValueDifference>& values = difference.values) {
    fields.Add("differing", std::to_string(values->count));
    fields.Add("largest", JsonNumber(values->largest));
    fields.Add("relative", JsonNumber(values->relative));
  }
  return fields;
}

JsonText DiffFields(const Checkpoint& a, const Checkpoint& b, const Differences& differences) {
  JsonText list;
  for (const LeafDifference& each : differences.leaves) list.Add(DifferenceFields(each).Object());
  JsonText fields;
  fields.Add("a", JsonQuoted(a.location.Url()));
  fields.Add("b", JsonQuoted(b.location.Url()));
  fields.Add("equal", JsonBool(list.empty()));
  fields.Add("equal_leaves", std::to_string(differences.equal_leaves));
  fields.Add("differences", list.List());
  return fields;
}

Table::Cell Explanation(const LeafDifference& difference) {
  const auto& [change, a, b, values] = difference;
  switch (change) {
    case Change::kOnlyInA:
      return {"only in a: " + Describe(*a), Tone::kBad};
    case Change::kOnlyInB:
      return {"only in b: " + Describe(*b), Tone::kGood};
    case Change::kLost:
      return {a->lost.empty() ? "lost in b" : (b->lost.empty() ? "lost in a" : "lost in both"),
              Tone::kBad};
    case Change::kType:
      return {fmt::format("{} in a, {} in b", Describe(*a), Describe(*b)), Tone::kWarning};
    case Change::kValue:
      break;
  }
  return {values ? Describe(*a) : Describe(*a) + " that differs"};
}

std::string DiffText(const Checkpoint& a, const Checkpoint& b, const Differences& differences,
                     const Theme& theme) {
  const std::string heading =
      fmt::format("a: {}\nb: {}\n", theme.Paint(Tone::kStrong, a.location.Shown()),
                  theme.Paint(Tone::kStrong, b.location.Shown()));
  const std::string equal = Counted(differences.equal_leaves, "leaf is", "leaves are");
  if (differences.leaves.empty())
    return fmt::format("{}No difference: {} equal.\n", heading, equal);
  Table table("lrrrl");
  table.AddHeading({"leaf", "largest", "relative", "differing"});
  for (const LeafDifference& each : differences.leaves) {
    std::vector<Table::Cell> row = {{Shown(each.path())}, {}, {}, {}, Explanation(each)};
    if (const std::optional<ValueDifference>& values = each.values) {
      row[1].text = fmt::format("{:.4g}", values->largest);
      row[2].text = fmt::format("{:.4g}", values->relative);
      row[3].text = fmt::format("{} of {}", values->count, Volume(each.a->array.zarr.shape));
    }
    table.Add(std::move(row));
  }
  return fmt::format("{}\n{}\n{}, and {} equal.\n", heading, table.Text(theme),
                     Counted(differences.leaves.size(), "leaf differs", "leaves differ"), equal);
}

class DiffImpl final : public Command {
 public:
  Usage usage() override {
    return {"diff",
            "Compare the structure and the values of two checkpoints",
            {{"A", "A checkpoint; a run means its newest step", &a_}, {"B", "Another", &b_}},
            "For each array that differs it gives the largest difference, max |a - b|, and the\n"
            "relative one, ||a - b|| / ||a||. NaN equals NaN. Kinds of container, shardings\n"
            "and metadata are not compared. The exit status is 1 if anything differs.",
            "  shardkeep diff runs/a/4100 runs/a/4200\n"
            "  shardkeep diff original mended --json"};
  }

  Status Run(Console& console) override {
    const Location first = console.Open(a_);
    const Location second = console.Open(b_);
    Checkpoint a;
    Checkpoint b;
    Differences differences;
    ReadConsistently([&](ReadAttempt& attempt) {
      attempt.Use(a = OpenCheckpoint(first));
      attempt.Use(b = OpenCheckpoint(second));
      differences = Diff(a, b, console.progress());
    });
    if (console.json()) {
      console.Print(DiffFields(a, b, differences));
    } else {
      console.Print(DiffText(a, b, differences, console.theme()));
    }
    return differences.leaves.empty() ? Status::kSuccess : Status::kFinding;
  }

 private:
  std::string a_;
  std::string b_;
};

}  // namespace

std::unique_ptr<Command> DiffCommand() { return std::make_unique<DiffImpl>(); }

}  // namespace shardkeep::cli
