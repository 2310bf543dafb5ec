#include "cli/json.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "base/clock.h"
#include "terminal/text_layout.h"
#include "tools/inspect/listing.h"

namespace shardkeep::cli {
namespace {

std::string JsonSharding(const Sharding* sharding) {
  if (sharding == nullptr) return "null";
  JsonText mesh;
  for (size_t i = 0; i < std::min(sharding->axis_names.size(), sharding->mesh_shape.size()); ++i) {
    mesh.Add(sharding->axis_names[i], std::to_string(sharding->mesh_shape[i]));
  }
  JsonText spec;
  for (const std::vector<std::string>& axes : sharding->spec) spec.Add(JsonStrings(axes));
  JsonText fields;
  fields.Add("mesh", mesh.Object());
  fields.Add("spec", spec.List());
  if (!sharding->device.empty()) fields.Add("device", JsonQuoted(sharding->device));
  return fields.Object();
}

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

JsonText PairFields(const std::array<Location, 2>& locations, bool is_equal,
                    const Differences& differences) {
  JsonText list;
  for (const LeafDifference& each : differences.leaves) list.Add(DifferenceFields(each).Object());
  JsonText fields;
  fields.Add("a", JsonQuoted(locations[0].Url()));
  fields.Add("b", JsonQuoted(locations[1].Url()));
  fields.Add("equal", JsonBool(is_equal));
  fields.Add("equal_leaves", std::to_string(differences.equal_leaves));
  fields.Add("differences", list.List());
  return fields;
}

}  // namespace

JsonText CopyFields(const CopyReport& report) {
  const auto steps = [&](const std::vector<int64_t>& numbers) {
    return report.is_run ? JsonShape(numbers) : "[]";
  };
  JsonText fields;
  fields.Add("source", JsonQuoted(report.source.Url()));
  fields.Add("path", JsonQuoted(report.destination.Url()));
  fields.Add("copied", steps(report.copied));
  fields.Add("present", steps(report.present));
  fields.Add("deleted", steps(report.deleted));
  fields.Add("bytes", std::to_string(report.bytes.sent));
  fields.Add("shared_bytes", std::to_string(report.bytes.shared));
  return fields;
}

JsonText ComparisonFields(const Comparison& comparison) {
  const auto& [a, b] = comparison.sides;
  JsonText steps;
  Differences all;
  for (const ComparedPair& pair : comparison.pairs) {
    const Differences& differences = pair.differences;
    all.leaves.insert(all.leaves.end(), differences.leaves.begin(), differences.leaves.end());
    all.equal_leaves += differences.equal_leaves;
    if (!pair.step) continue;
    JsonText fields = PairFields(pair.locations, differences.leaves.empty(), differences);
    fields.Add("step", std::to_string(*pair.step));
    steps.Add(fields.Object());
  }
  JsonText fields = PairFields(
      comparison.has_all_steps() ? std::array{a.path, b.path} : comparison.pairs[0].locations,
      comparison.is_equal(), all);
  fields.Add("steps", steps.List());
  fields.Add("steps_only_in_a", JsonShape(a.only_here));
  fields.Add("steps_only_in_b", JsonShape(b.only_here));
  return fields;
}

std::string JsonNumber(double value) {
  if (std::isfinite(value)) return fmt::format("{}", value);
  return JsonQuoted(std::isnan(value) ? "NaN" : (value > 0 ? "Infinity" : "-Infinity"));
}

std::string JsonBool(bool value) { return value ? "true" : "false"; }

std::string JsonStrings(const std::vector<std::string>& texts) {
  JsonText list;
  for (const std::string& text : texts) list.Add(JsonQuoted(text));
  return list.List();
}

std::string JsonShape(const Dims& shape) { return fmt::format("[{}]", fmt::join(shape, ",")); }

std::string JsonTime(int64_t unix_ns) {
  return unix_ns == 0 ? "null" : JsonQuoted(IsoTime(unix_ns));
}

std::string JsonPath(std::span<const Key> path) {
  JsonText keys;
  for (const Key& key : path) keys.Add(JsonQuoted(key.text()));
  return keys.List();
}

std::string JsonPaths(const std::vector<Path>& paths) {
  JsonText list;
  for (const Path& path : paths) list.Add(JsonPath(path));
  return list.List();
}

std::string JsonProblems(const std::vector<Problem>& problems) {
  JsonText list;
  for (const Problem& problem : problems) {
    JsonText fields;
    fields.Add("kind", JsonQuoted(problem.kind));
    fields.Add("message", JsonQuoted(problem.message));
    fields.Add("loses_data", JsonBool(problem.loses_data));
    list.Add(fields.Object());
  }
  return list.List();
}

JsonText LeafFields(const Leaf& leaf) {
  constexpr std::array kKinds = {"array", "string", "none", "empty", "integer", "static", "json"};
  JsonText fields;
  fields.Add("name", JsonQuoted(NameOf(leaf.path)));
  fields.Add("path", JsonPath(leaf.path));
  fields.Add("kind", JsonQuoted(kKinds[static_cast<size_t>(leaf.kind)]));
  if (!leaf.lost.empty()) fields.Add("lost", JsonQuoted(leaf.lost));
  if (!IsKnownArray(leaf)) return fields;
  const Array& array = leaf.array;
  fields.Add("dtype", JsonQuoted(NameOf(array.zarr.dtype)));
  fields.Add("shape", JsonShape(array.zarr.shape));
  fields.Add("bytes", std::to_string(array.zarr.bytes()));
  fields.Add("sharding", JsonSharding(array.sharding.get()));
  if (!array.key_impl.empty()) fields.Add("key_impl", JsonQuoted(array.key_impl));
  return fields;
}

}  // namespace shardkeep::cli
