#include "tree/tree.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"

namespace shardkeep::python {
namespace {

using nb::literals::operator""_a;

void BindEnums(nb::module_& module) {
  nb::enum_<Residence>(module, "Residence")
      .value("HOST", Residence::kHost)
      .value("DEVICE", Residence::kDevice)
      .value("OFFLOADED", Residence::kOffloaded);
  nb::enum_<ContainerKind>(module, "ContainerKind")
      .value("DICT", ContainerKind::kDict)
      .value("LIST", ContainerKind::kList)
      .value("TUPLE", ContainerKind::kTuple)
      .value("NAMED_TUPLE", ContainerKind::kNamedTuple)
      .value("ORDERED_DICT", ContainerKind::kOrderedDict)
      .value("OBJECT", ContainerKind::kObject)
      .value("PER_PROCESS", ContainerKind::kPerProcess);
  nb::enum_<KeyType>(module, "KeyType")
      .value("STRING", KeyType::kString)
      .value("INDEX", KeyType::kIndex)
      .value("INTEGER", KeyType::kInteger)
      .value("LITERAL", KeyType::kLiteral);
  nb::enum_<ArrayForm>(module, "ArrayForm")
      .value("NUMPY", ArrayForm::kNumpy)
      .value("JAX", ArrayForm::kJax)
      .value("NUMPY_SCALAR", ArrayForm::kNumpyScalar)
      .value("PYTHON_SCALAR", ArrayForm::kPythonScalar)
      .value("BYTES", ArrayForm::kBytes);
  nb::enum_<LeafKind>(module, "LeafKind")
      .value("ARRAY", LeafKind::kArray)
      .value("STRING", LeafKind::kString)
      .value("NONE", LeafKind::kNone)
      .value("EMPTY", LeafKind::kEmpty)
      .value("INTEGER", LeafKind::kInteger)
      .value("STATIC", LeafKind::kStatic)
      .value("JSON", LeafKind::kJson);
}

void BindPath(nb::module_& module) {
  nb::class_<Container>(module, "Container")
      .def(
          "__init__",
          [](Container* self, ContainerKind kind, const std::string& type_name) {
            new (self) Container{kind, type_name};
          },
          "kind"_a, "type_name"_a = "")
      .def_ro("kind", &Container::kind)
      .def_prop_ro("type_name", [](const Container& self) { return ToPython(self.type_name); });
  nb::class_<Key>(module, "Key")
      .def("__init__",
           [](Key* self, const nb::str& text, KeyType type, const Container& parent) {
             new (self) Key{FromPython(text), type, parent};
           })
      .def_prop_ro("text", [](const Key& self) { return ToPython(self.text()); })
      .def_prop_ro("type", &Key::type)
      .def_prop_ro("parent", &Key::parent);
  module.def("shown", [](const Path& path) { return Shown(path); });
  module.attr("MAX_TREE_DEPTH") = kMaxTreeDepth;
}

void BindSharding(nb::module_& module) {
  using Names = std::vector<std::string>;
  nb::class_<Sharding>(module, "Sharding")
      .def(nb::init<Dims, Names, Names, Dims, std::vector<Names>, std::string, std::string>(),
           "mesh_shape"_a, "axis_names"_a, "axis_types"_a, "device_ids"_a, "spec"_a, "device"_a,
           "memory_kind"_a)
      .def_ro("mesh_shape", &Sharding::mesh_shape)
      .def_ro("axis_names", &Sharding::axis_names)
      .def_ro("axis_types", &Sharding::axis_types)
      .def_ro("device_ids", &Sharding::device_ids)
      .def_ro("spec", &Sharding::spec)
      .def_ro("device", &Sharding::device)
      .def_ro("memory_kind", &Sharding::memory_kind);
}

void BindLeaf(nb::module_& module) {
  module.def("is_dtype", [](std::string_view name) { return DTypeNamed(name).has_value(); });
  nb::class_<Leaf>(module, "Leaf")
      .def_static(
          "of_array",
          [](Path path, std::string_view dtype, Dims shape, ArrayForm form, std::string key_impl,
             const std::optional<std::shared_ptr<const Sharding>>& sharding) {
            return Leaf{.path = std::move(path),
                        .kind = LeafKind::kArray,
                        .array = {{.dtype = DTypeNamed(dtype).value(), .shape = std::move(shape)},
                                  form,
                                  std::move(key_impl),
                                  sharding.value_or(nullptr)}};
          },
          "path"_a, "dtype"_a, "shape"_a, "form"_a, "key_impl"_a = "", "sharding"_a = nb::none())
      .def_static("of_text",
                  [](Path path, LeafKind kind, const nb::str& text) {
                    return Leaf{.path = std::move(path), .kind = kind, .text = FromPython(text)};
                  })
      .def_static("of_empty",
                  [](Path path, const Container& container) {
                    return Leaf{
                        .path = std::move(path), .kind = LeafKind::kEmpty, .empty = container};
                  })
      .def_ro("path", &Leaf::path)
      .def_ro("kind", &Leaf::kind)
      .def_ro("empty", &Leaf::empty)
      .def_prop_ro("name", [](const Leaf& self) { return ToPython(NameOf(self.path)); })
      .def_prop_ro("text", [](const Leaf& self) { return ToPython(self.text); })
      .def_prop_ro("lost", [](const Leaf& self) { return ToPython(self.lost); })
      .def_prop_ro("dtype", [](const Leaf& self) { return NameOf(self.array.zarr.dtype); })
      .def_prop_ro("shape", [](const Leaf& self) { return self.array.zarr.shape; })
      .def_prop_ro("chunk_shape", [](const Leaf& self) { return self.array.zarr.chunk_shape; })
      .def_prop_rw(
          "tie", [](const Leaf& self) { return self.array.tie; },
          [](Leaf& self, uint64_t tie) { self.array.tie = tie; })
      .def_prop_ro("form", [](const Leaf& self) { return self.array.form; })
      .def_prop_ro("key_impl", [](const Leaf& self) { return ToPython(self.array.key_impl); })
      .def_prop_ro("sharding",
                   [](const Leaf& self) {
                     const std::shared_ptr<const Sharding>& shared = self.array.sharding;
                     return shared ? std::optional(shared) : std::nullopt;
                   })
      .def_prop_ro("per_process_depth",
                   [](const Leaf& self) { return PerProcessDepth(self.path); });
}

}  // namespace

void BindTree(nb::module_& module) {
  BindEnums(module);
  BindPath(module);
  BindSharding(module);
  BindLeaf(module);
}

}  // namespace shardkeep::python
