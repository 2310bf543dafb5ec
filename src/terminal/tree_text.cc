#include "terminal/tree_text.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>
#include <vector>

#include "base/clock.h"
#include "base/json.h"
#include "base/text.h"
#include "tools/inspect/listing.h"

namespace shardkeep {
namespace {

// Bounds that keep the display compact: on a leaf's value, on the text of the metadata or the
// metrics, and on the list of meshes.
constexpr size_t kMaxValueBytes = 30;
constexpr size_t kMaxFactBytes = 400;
constexpr size_t kMeshesShown = 3;
// About what fits on a screen.
constexpr size_t kMostRowsUnfolded = 30;

using Row = std::vector<Table::Cell>;
constexpr std::string_view kAlignment = "llllrl";

// What both forms show.
struct Outline {
  std::vector<std::string> facts;
  std::vector<TreeNode> nodes;
  std::vector<std::string> notes;
};

std::string_view EmptyText(ContainerKind kind) {
  if (kind == ContainerKind::kList) return "[]";
  return kind == ContainerKind::kTuple || kind == ContainerKind::kNamedTuple ? "()" : "{}";
}

// The cells after the name: type, shape or value, sharding, size.
Row LeafCells(const Leaf& leaf) {
  const Array& array = leaf.array;
  switch (leaf.kind) {
    case LeafKind::kArray:
      break;
    case LeafKind::kString:
      return {{"str"}, {fmt::format("\"{}\"", Clipped(leaf.text, kMaxValueBytes))}};
    case LeafKind::kNone:
      return {{"None"}};
    case LeafKind::kEmpty:
      return {{std::string(EmptyText(leaf.empty.kind))}};
    case LeafKind::kInteger:
      return {{"int"}, {Clipped(leaf.text, kMaxValueBytes)}};
    case LeafKind::kStatic:
      return {{"static"}, {Clipped(leaf.text, kMaxValueBytes)}};
    case LeafKind::kJson:
      return {{"json"}, {Clipped(StrictJson(leaf.text), kMaxValueBytes)}};
  }
  if (!IsKnownArray(leaf)) return {{"unknown"}};
  std::string type(array.form == ArrayForm::kBytes ? "bytes" : NameOf(array.zarr.dtype));
  Dims shape = array.zarr.shape;
  if (!array.key_impl.empty() && !shape.empty()) {
    type = fmt::format("key<{}>", Printable(array.key_impl));
    shape.pop_back();
  }
  return {{type},
          {ShapeText(shape)},
          {ShardingText(array), Tone::kFaint},
          {HumanBytes(array.zarr.bytes())}};
}

Row RowOf(const TreeNode& node, const std::string& guide) {
  const std::string_view key =
      node.depth == 0 ? "<root>" : std::string_view(node.path().back().text());
  Row row = node.is_leaf() ? LeafCells(node.leaves[0])
                           : Row{{Counted(node.leaves.size(), "leaf", "leaves"), Tone::kFaint},
                                 {},
                                 {},
                                 {HumanBytes(node.bytes), Tone::kFaint}};
  row.insert(row.begin(), {guide + (key.empty() ? "\"\"" : Printable(key))});
  const auto lost =
      std::ranges::count_if(node.leaves, [](auto& leaf) { return !leaf.lost.empty(); });
  row.resize(kAlignment.size());
  if (lost > 0) row.back() = {node.is_leaf() ? "lost" : fmt::format("{} lost", lost), Tone::kBad};
  return row;
}

std::vector<Row> RowsOf(std::span<const TreeNode> nodes) {
  std::vector<Row> rows;
  rows.reserve(nodes.size());
  std::vector<std::string> stems(kMaxTreeDepth + 2);  // What comes before the branch, by depth.
  for (const TreeNode& node : nodes) {
    const std::string& stem = stems.at(node.depth);
    rows.push_back(RowOf(node, node.depth == 0 ? "" : stem + (node.is_last ? "└─ " : "├─ ")));
    if (!node.is_leaf()) stems.at(node.depth + 1) = stem + (node.is_last ? "   " : "│  ");
  }
  return rows;
}

std::vector<std::string> FactsOf(const Checkpoint& checkpoint) {
  std::vector<std::string> facts = {fmt::format("{}, {}, {}", checkpoint.format,
                                                Counted(checkpoint.leaves.size(), "leaf", "leaves"),
                                                HumanBytes(ArrayBytes(checkpoint.leaves)))};
  if (checkpoint.committed_ns != 0) facts[0] += ", saved " + TimeText(checkpoint.committed_ns);
  if (!checkpoint.sole_item.empty()) facts.push_back("item: " + Printable(checkpoint.sole_item));
  std::set<const Sharding*> seen;
  std::set<std::string> meshes;
  for (const Leaf& leaf : checkpoint.leaves) {
    const Sharding* sharding = leaf.array.sharding.get();
    if (sharding != nullptr && !sharding->mesh_shape.empty() && seen.insert(sharding).second) {
      meshes.insert(MeshText(*sharding));
    }
  }
  if (!meshes.empty()) {
    facts.push_back("mesh: " + Abridged({meshes.begin(), meshes.end()}, kMeshesShown, "; "));
  }
  const auto add_json = [&](const std::string& name, const std::string& json) {
    const std::string text = StrictJson(json);
    if (text != "null" && text != "{}") facts.push_back(name + Clipped(text, kMaxFactBytes));
  };
  add_json("metrics: ", checkpoint.metrics);
  add_json("metadata: ", checkpoint.metadata);
  return facts;
}

Outline OutlineOf(const Checkpoint& checkpoint, const TreeLimits& limits) {
  std::vector<TreeNode> nodes = TreeNodes(checkpoint.leaves, limits.depth);
  const size_t all = nodes.size();
  while (nodes.size() > limits.rows) {
    const size_t deepest = std::ranges::max(nodes, {}, &TreeNode::depth).depth;
    if (deepest == 1)
      nodes.resize(limits.rows);
    else
      std::erase_if(nodes, [&](const TreeNode& node) { return node.depth == deepest; });
  }
  Outline outline{FactsOf(checkpoint), nodes};
  const std::string where = ShellWord(checkpoint.location);
  if (nodes.size() < all) {
    outline.notes.push_back(fmt::format("{} more rows are left out. See them with: shardkeep ls {}",
                                        all - nodes.size(), where));
  }
  if (!checkpoint.problems.empty()) {
    outline.notes.push_back(fmt::format("It has {}. Run: shardkeep verify {}",
                                        Counted(checkpoint.problems.size(), "fault", "faults"),
                                        where));
  }
  return outline;
}

std::string HtmlEscaped(std::string_view text) {
  std::string out;
  for (const char c : text) {
    // Notebooks take the text between dollar signs for a formula.
    const bool special = std::string_view("&<>\"'$").find(c) != std::string_view::npos;
    out += special ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return out;
}

std::string HtmlRow(const Row& row) {
  std::string html;
  for (const Table::Cell& cell : row) {
    if (cell.text.empty()) continue;
    const char* tone =
        cell.tone == Tone::kBad ? ";color:#d33" : (cell.tone == Tone::kFaint ? ";opacity:.6" : "");
    html += fmt::format(R"(<span style="white-space:pre;padding-right:1.2em{}">{}</span>)", tone,
                        HtmlEscaped(cell.text));
  }
  return html;
}

// A container folds, with no script. A small tree starts unfolded.
std::string HtmlNodes(std::span<const TreeNode> nodes) {
  std::string html;
  for (size_t i = 0; i < nodes.size(); ++i) {
    const size_t depth = nodes[i].depth;
    const size_t next_depth = i + 1 < nodes.size() ? nodes[i + 1].depth : nodes[0].depth;
    const std::string row = HtmlRow(RowOf(nodes[i], ""));
    html += next_depth > depth
                ? fmt::format(
                      R"(<details{}><summary style="display:list-item;cursor:pointer">{}</summary>)"
                      R"(<div style="margin-left:1.5em">)",
                      nodes.size() <= kMostRowsUnfolded ? " open" : "", row)
                : fmt::format(R"(<div style="margin-left:1.1em">{}</div>)", row);
    for (size_t level = next_depth; level < depth; ++level) html += "</div></details>";
    html += '\n';
  }
  return html;
}

}  // namespace

std::string TreeText(const Checkpoint& checkpoint, const TreeLimits& limits, const Theme& theme) {
  const Outline outline = OutlineOf(checkpoint, limits);
  std::string text = theme.Paint(Tone::kStrong, checkpoint.location.Shown()) + "\n";
  for (const std::string& fact : outline.facts) text += fact + "\n";
  Table table{std::string(kAlignment)};
  for (Row& row : RowsOf(outline.nodes)) table.Add(std::move(row));
  text += table.Text(theme);
  for (const std::string& note : outline.notes) text += theme.Paint(Tone::kWarning, note) + "\n";
  return text;
}

std::string TreeHtml(const Checkpoint& checkpoint, const TreeLimits& limits) {
  const Outline outline = OutlineOf(checkpoint, limits);
  std::string html = fmt::format(R"(<div class="tex2jax_ignore"><b>{}</b>)",
                                 HtmlEscaped(checkpoint.location.Shown()));
  for (const std::string& fact : outline.facts)
    html += fmt::format("<div>{}</div>", HtmlEscaped(fact));
  html +=
      fmt::format(R"(<div style="max-height:40em;overflow:auto;font-family:monospace">{}</div>)",
                  HtmlNodes(outline.nodes));
  for (const std::string& note : outline.notes)
    html += fmt::format("<div>{}</div>", HtmlEscaped(note));
  return html + "</div>";
}

std::string ShardingText(const Array& array) {
  if (!array.sharding) return "";
  if (!array.sharding->device.empty()) return Printable(array.sharding->device);
  std::vector<std::string> entries;
  for (const std::vector<std::string>& axes : array.sharding->spec) {
    const std::string names = fmt::format("'{}'", fmt::join(axes, "', '"));
    entries.push_back(axes.empty() ? "None" : (axes.size() == 1 ? names : "(" + names + ")"));
  }
  return Printable(fmt::format("P({})", fmt::join(entries, ", ")));
}

std::string MeshText(const Sharding& sharding) {
  std::vector<std::string> axes;
  for (size_t i = 0; i < std::min(sharding.axis_names.size(), sharding.mesh_shape.size()); ++i) {
    axes.push_back(fmt::format("{}={}", Printable(sharding.axis_names[i]), sharding.mesh_shape[i]));
  }
  return Abridged(axes, axes.size());
}

}  // namespace shardkeep
