#include "orbax_extras/items.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "orbax_extras/folders.h"

namespace shardkeep::python {

void BindItems(nb::module_& module) {
  using nb::literals::operator""_a;
  const nb::call_guard<Unlocked> unlocked;
  nb::class_<Items>(module, "Items")
      .def_ro("started_ns", &Items::started_ns)
      .def_ro("committed_ns", &Items::committed_ns)
      .def_ro("handlers", &Items::handlers)
      .def_ro("absent", &Items::absent)
      .def_prop_ro("url", [](const Items& self) { return ToPython(self.location().Url()); })
      .def_prop_ro("metadata", [](const Items& self) { return ToPython(self.metadata); })
      .def_prop_ro("metrics", [](const Items& self) { return ToPython(self.metrics); })
      .def("below", &Items::Below, "item"_a, unlocked)
      .def("open_tree", &Items::OpenTree, "item"_a, unlocked)
      .def(
          "read_json",
          [](const Items& self, const std::string& item, const std::string& file) {
            const std::string json = (Unlocked(), self.ReadJson(item, file));
            return ToPython(json);
          },
          "item"_a, "file"_a)
      .def("check_files", &Items::CheckFiles, "item"_a, unlocked)
      .def("expect_direct_read", &Items::ExpectDirectRead, "item"_a, unlocked);
  module.def(
      "read_items",
      [](const Location& top, const nb::typed<nb::callable, nb::object(Items)>& read) {
        return RunPythonReader([&](const CallReader& call) {
          ReadItems(top, [&](Items items) { call([&] { return read(std::move(items)); }); });
        });
      },
      "top"_a, "read"_a);

  module.def(
      "list_folder",
      [](const Location& folder) -> std::optional<nb::typed<nb::dict, nb::str, bool>> {
        const auto entries = (Unlocked(), ListFolder(folder));
        if (!entries) return std::nullopt;
        nb::dict names;
        for (const auto& [name, is_folder] : *entries) names[ToPython(name)] = is_folder;
        return names;
      },
      "folder"_a);
  module.def("is_finished", IsFinished, "folder"_a, "needs_marker"_a, unlocked);
  module.def("discard_step", DiscardStep, "step"_a, "trash"_a.none(), unlocked);
  module.def("snapshot_step", SnapshotStep, "step"_a, "to"_a, unlocked);
  module.def("merge_parts", MergeParts, "parts"_a, "out"_a, "metadata"_a, "options"_a, unlocked);
}

}  // namespace shardkeep::python
