#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "array/to_double.h"
#include "base/error.h"
#include "base/json.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/json.h"
#include "load/load.h"
#include "terminal/tree_text.h"
#include "tools/inspect/listing.h"
#include "tools/inspect/slice.h"
#include "tools/inspect/statistics.h"

namespace shardkeep::cli {
namespace {

// A slice of up to this many elements is printed in full. JSON is for programs, and so has more.
constexpr int64_t kTextElements = 128;
constexpr int64_t kJsonElements = 65'536;
// The longest bar, which leaves room for its labels in 80 columns.
constexpr uint64_t kHistogramCells = 40;

std::string ElementText(DType dtype, const std::byte* element, bool json) {
  if (ClassOf(dtype) == DTypeClass::kInteger)
    return fmt::format("{:.0f}", ExactInteger(dtype, element));
  std::array<double, 2> parts{};
  ToDoubles(dtype, element, {parts.data(), ComponentsOf(dtype)});
  if (dtype == DType::kBool) return JsonBool(parts[0] != 0);
  if (ComponentsOf(dtype) == 1)
    return json ? JsonNumber(parts[0]) : fmt::format("{:.6g}", parts[0]);
  return json ? fmt::format("[{},{}]", JsonNumber(parts[0]), JsonNumber(parts[1]))
              : fmt::format("{:.6g}{:+.6g}j", parts[0], parts[1]);
}

// The corner of a slice, as nested lists.
class Values {
 public:
  Values(DType dtype, const Slice& slice, const Statistics& statistics, bool json)
      : shown_(slice.Kept(statistics.corner_shape)),
        whole_(slice.Kept(slice.box.shape)),
        json_(json) {
    for (size_t at = 0; at < statistics.corner.size(); at += ItemSize(dtype)) {
      elements_.push_back(ElementText(dtype, &statistics.corner[at], json));
      if (!json) width_ = std::max(width_, elements_.back().size());
    }
  }

  std::string Text() const { return elements_.empty() ? "[]" : Nested(0, 0); }

 private:
  std::string Nested(size_t axis, int64_t index) const {
    if (axis == shown_.size())
      return fmt::format("{:>{}}", elements_[index], std::max<size_t>(width_, 1));
    std::vector<std::string> parts;
    parts.reserve(shown_[axis] + 1);
    for (int64_t i = 0; i < shown_[axis]; ++i)
      parts.push_back(Nested(axis + 1, index * shown_[axis] + i));
    if (!json_ && shown_[axis] < whole_[axis]) parts.emplace_back("...");
    const std::string between = axis + 1 == shown_.size() ? " " : "\n" + std::string(axis + 1, ' ');
    return fmt::format("[{}]", fmt::join(parts, json_ ? "," : between));
  }

  Dims shown_;
  Dims whole_;
  bool json_;
  std::vector<std::string> elements_;
  size_t width_ = 0;
};

std::string HistogramText(const Statistics& statistics, const Theme& theme) {
  if (statistics.bins.size() < 2) return "";
  const uint64_t fullest = std::ranges::max(statistics.bins);
  Table table("rrl");
  table.AddHeading({"from", "count"});
  for (size_t i = 0; i < statistics.bins.size(); ++i) {
    const uint64_t count = statistics.bins[i];
    std::string bar;
    for (uint64_t cell = 0; cell < (count * kHistogramCells + fullest / 2) / fullest; ++cell)
      bar += "█";
    if (bar.empty() && count > 0) bar = "▏";
    table.Add({{fmt::format("{:.4g}", statistics.edges[i])}, {std::to_string(count)}, {bar}});
  }
  return "\n" + table.Text(theme);
}

std::string StatisticsText(const Statistics& statistics, const Theme& theme) {
  if (statistics.count < 2) return "";
  std::string text = "\n";
  if (statistics.finite() > 0) {
    text += fmt::format("min {:.6g}  max {:.6g}  mean {:.6g}  std {:.6g}\n", statistics.min,
                        statistics.max, statistics.mean, statistics.deviation);
  }
  const Tone tone = statistics.finite() < statistics.count ? Tone::kBad : Tone::kPlain;
  text += fmt::format(
      "{} elements: {} zero, {}\n", statistics.count, statistics.zeros,
      theme.Paint(tone, fmt::format("{} NaN, {} infinite", statistics.nan, statistics.infinite)));
  return text + HistogramText(statistics, theme);
}

std::string JsonStatistics(const Statistics& statistics) {
  JsonText fields;
  fields.Add("count", std::to_string(statistics.count));
  fields.Add("zeros", std::to_string(statistics.zeros));
  fields.Add("nan", std::to_string(statistics.nan));
  fields.Add("infinite", std::to_string(statistics.infinite));
  for (const auto& [name, value] : {std::pair{"min", statistics.min},
                                    {"max", statistics.max},
                                    {"mean", statistics.mean},
                                    {"std", statistics.deviation}}) {
    fields.Add(name, statistics.finite() > 0 ? JsonNumber(value) : "null");
  }
  fields.Add("histogram",
             fmt::format(R"({{"edges":[{}],"counts":[{}]}})", fmt::join(statistics.edges, ","),
                         fmt::join(statistics.bins, ",")));
  return fields.Object();
}

std::string Heading(const Leaf& leaf, const Theme& theme) {
  std::string text =
      fmt::format("{}: {}", theme.Paint(Tone::kStrong, Shown(leaf.path)), Describe(leaf));
  if (leaf.kind == LeafKind::kArray) text += ", " + HumanBytes(leaf.array.zarr.bytes());
  if (const auto& sharding = leaf.array.sharding) {
    text += ", " + ShardingText(leaf.array);
    if (!sharding->mesh_shape.empty()) text += " over " + MeshText(*sharding);
  }
  return text + "\n";
}

std::string ArrayOutput(const ArraySource& source, std::string_view indices, Console& console) {
  const Leaf& leaf = *source.leaf;
  const ZarrArray& zarr = leaf.array.zarr;
  const Slice slice = ParseSlice(indices, zarr.shape);
  const Statistics statistics = ComputeStatistics(
      source, slice.box, console.json() ? kJsonElements : kTextElements, console.progress());
  const std::string values = Values(zarr.dtype, slice, statistics, console.json()).Text();
  if (console.json()) {
    JsonText fields = LeafFields(leaf);
    fields.Add("slice_shape", JsonShape(slice.Kept(slice.box.shape)));
    fields.Add("statistics", JsonStatistics(statistics));
    fields.Add("values", statistics.corner_shape == slice.box.shape ? values : "null");
    return fields.Object() + "\n";
  }
  std::string text = Heading(leaf, console.theme());
  if (!indices.empty()) {
    text += fmt::format("[{}] has the shape {}\n", Printable(indices),
                        ShapeText(slice.Kept(slice.box.shape)));
  }
  return text + values + "\n" + StatisticsText(statistics, console.theme());
}

std::string OtherOutput(const Leaf& leaf, const Console& console) {
  const bool is_json = leaf.kind == LeafKind::kJson;
  const bool has_text =
      is_json || leaf.kind == LeafKind::kString || leaf.kind == LeafKind::kInteger;
  if (!console.json()) {
    return Heading(leaf, console.theme()) +
           (has_text ? Printable(is_json ? StrictJson(leaf.text) : leaf.text) + "\n" : "");
  }
  JsonText fields = LeafFields(leaf);
  if (has_text) fields.Add("value", is_json ? StrictJson(leaf.text) : JsonQuoted(leaf.text));
  return fields.Object() + "\n";
}

class ShowImpl final : public Command {
 public:
  Usage usage() override {
    return {"show",
            "Print one leaf or a slice of it, with statistics and a histogram",
            {{"PATH", "A checkpoint; a run means its newest step", &path_},
             {"LEAF", "Its keys joined by dots, and then perhaps a slice in brackets", &name_},
             StepArgument(step_)},
            "A slice is as in NumPy, without steps. Of a large one only a corner is printed,\n"
            "but the statistics cover all of it. Complex values count by their magnitude.",
            "  shardkeep show runs/a/4200 params.embed\n"
            "  shardkeep show runs/a/4200 'params.embed[17, :8]'"};
  }

  Status Run(Console& console) override {
    std::string output;
    ReadCheckpoint(console.Open(path_, step_),
                   [&](const Checkpoint& checkpoint) { output = Output(checkpoint, console); });
    console.json() ? console.PrintAsItIs(output) : console.Print(output);
    return Status::kSuccess;
  }

 private:
  std::string Output(const Checkpoint& checkpoint, Console& console) const {
    const auto [name, indices] = SplitOffSlice(checkpoint);
    const Leaf& leaf = FindLeaf(checkpoint, name);
    CheckNotLost(checkpoint, std::array{static_cast<size_t>(&leaf - checkpoint.leaves.data())});
    if (leaf.kind == LeafKind::kArray) return ArrayOutput({&checkpoint, &leaf}, indices, console);
    if (indices.empty()) return OtherOutput(leaf, console);
    Fail(ErrorCode::kInvalid, "{} is {}, which has no slices", Shown(leaf.path), Describe(leaf));
  }

  // A key may end with brackets too.
  std::pair<std::string, std::string> SplitOffSlice(const Checkpoint& checkpoint) const {
    const size_t open = name_.rfind('[');
    const auto is_named_so = [&](const Leaf& leaf) { return NameOf(leaf.path) == name_; };
    if (open == std::string::npos || !name_.ends_with(']') ||
        std::ranges::any_of(checkpoint.leaves, is_named_so)) {
      return {name_, ""};
    }
    return {name_.substr(0, open), name_.substr(open + 1, name_.size() - open - 2)};
  }

  std::string path_;
  std::optional<std::string> step_;
  std::string name_;
};

}  // namespace

std::unique_ptr<Command> ShowCommand() { return std::make_unique<ShowImpl>(); }

}  // namespace shardkeep::cli
