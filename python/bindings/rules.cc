#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "rules/rule.h"

namespace shardkeep::python {
namespace {

using nb::literals::operator""_a;

void InitRule(Rule* self, const std::vector<nb::str>& targets, const std::vector<nb::str>& sources,
              const std::optional<nb::str>& axes, std::optional<int64_t> join, Dims parts,
              const std::vector<std::pair<nb::str, int64_t>>& sizes, bool pad, double scale,
              double offset, const std::optional<nb::str>& dtype) {
  Rule rule{.join = join, .parts = std::move(parts), .pad = pad, .scale = scale, .offset = offset};
  for (const nb::str& name : targets) rule.targets.push_back(FromPython(name));
  for (const nb::str& name : sources) rule.sources.push_back(FromPython(name));
  for (const auto& [name, size] : sizes) rule.sizes.emplace(FromPython(name), size);
  if (axes) rule.axes = FromPython(*axes);
  if (dtype) rule.dtype = RuleDTypeNamed(FromPython(*dtype));
  CheckRule(rule);
  new (self) Rule(std::move(rule));
}

}  // namespace

void BindRules(nb::module_& module) {
  nb::class_<Rule>(module, "Rule")
      .def("__init__", InitRule, "targets"_a, "sources"_a, "axes"_a.none(), "join"_a.none(),
           "parts"_a, "sizes"_a, "pad"_a, "scale"_a, "offset"_a, "dtype"_a.none());
  module.def("check_writable", [](const nb::str& url) { CheckWritable(FromPython(url)); });
  module.def("read_rules", ReadRules, "file"_a, nb::call_guard<Unlocked>());
}

}  // namespace shardkeep::python
