#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <memory>

#include "base/units.h"
#include "bindings.h"
#include "terminal/reports.h"
#include "tools/convert/average.h"
#include "tools/convert/export_model.h"

namespace shardkeep::python {
namespace {

using nb::literals::operator""_a;

void InitOptions(ConvertOptions* self, const Selection& selection,
                 const std::optional<std::string>& dtype, const std::optional<nb::str>& compression,
                 const std::optional<nb::str>& max_shard_size, bool overwrite) {
  ConvertOptions options{.selection = selection, .overwrite = overwrite};
  if (dtype) options.dtype = FloatingDTypeNamed(*dtype);
  if (compression) options.compression = CompressionNamed(FromPython(*compression));
  if (max_shard_size) options.max_shard_bytes = ParseSize(FromPython(*max_shard_size));
  new (self) ConvertOptions(std::move(options));
}

// The options may hold a Python function, so they are copied and destroyed under the GIL.
template <typename Tool>
ConvertReport RunWithMeter(AverageOptions options, ProgressMeter& meter, Tool tool) {
  options.on_progress = meter.AsProgress();
  const Unlocked unlocked;
  return tool(options);
}

// `fetch` yields where each piece starts, and a NumPy array. The result holds the two functions, so
// it may be copied and destroyed only under the GIL.
void InitTree(TreeToExport* self, std::vector<Leaf> leaves, std::vector<size_t> spread,
              const nb::object& fetch, const nb::object& stage) {
  const auto fetch_box = [fetch](size_t array, const Box& box, const auto& use) {
    const nb::gil_scoped_acquire gil;
    for (const nb::handle piece : fetch(array, box.origin, box.shape)) {
      Py_buffer buffer;
      // Without a format, which NumPy cannot give for the types of ml_dtypes.
      if (PyObject_GetBuffer(piece[1].ptr(), &buffer, PyBUF_STRIDES) != 0) throw nb::python_error();
      const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> held(&buffer, PyBuffer_Release);
      const ConstView view{
          {nb::cast<Dims>(piece[0]), Dims(buffer.shape, buffer.shape + buffer.ndim)},
          static_cast<const std::byte*>(buffer.buf),
          Dims(buffer.strides, buffer.strides + buffer.ndim)};
      const nb::gil_scoped_release release;
      use(view);
    }
  };
  const auto stage_arrays = [stage](const Location& folder, const std::vector<size_t>& arrays) {
    const nb::gil_scoped_acquire gil;
    stage(Location(folder), arrays);
  };
  new (self) TreeToExport{std::move(leaves), std::move(spread), fetch_box, stage_arrays};
}

ConvertReport ExportWithMeter(const std::variant<Location, TreeToExport>& source,
                              const Location& out, const ConvertOptions& common,
                              const std::optional<Location>& like, bool keep_missing,
                              bool ignore_extra, Group& group, ProgressMeter& meter) {
  ModelOptions options{common, like, {keep_missing, ignore_extra}};
  options.on_progress = meter.AsProgress();
  const Unlocked unlocked;
  return ExportModel(source, out, options, group);
}

template <typename Item, typename Text>
std::vector<nb::str> Texts(const std::vector<Item>& items, Text text_of) {
  std::vector<nb::str> texts;
  texts.reserve(items.size());
  for (const Item& item : items) texts.push_back(ToPython(std::invoke(text_of, item)));
  return texts;
}

}  // namespace

void BindConvert(nb::module_& module) {
  using Report = const ConvertReport&;
  nb::class_<ConvertOptions>(module, "ConvertOptions")
      .def("__init__", InitOptions, "selection"_a, "dtype"_a.none(), "compression"_a.none(),
           "max_shard_size"_a.none(), "overwrite"_a)
      .def_rw("rules", &ConvertOptions::rules)
      .def_rw("metadata", &ConvertOptions::metadata)
      .def_rw("dry_run", &ConvertOptions::dry_run);
  nb::class_<TreeToExport>(module, "TreeToExport")
      .def("__init__", InitTree, "leaves"_a, "spread"_a, "fetch"_a, "stage"_a);
  nb::class_<ConvertReport>(module, "ConvertReport")
      .def_prop_ro("sources", [](Report self) { return Texts(self.sources, &Location::Url); })
      .def_prop_ro("url", [](Report self) { return ToPython(self.out.Url()); })
      .def_prop_ro("files", [](Report self) { return Texts(self.files, std::identity()); })
      .def_ro("leaves", &ConvertReport::leaves)
      .def_ro("bytes", &ConvertReport::bytes)
      .def_ro("left_out", &ConvertReport::left_out)
      .def_prop_ro("other_items",
                   [](Report self) { return Texts(self.other_items, std::identity()); })
      .def_prop_ro("omissions", [](Report self) { return Texts(Omissions(self), std::identity()); })
      .def_prop_ro("plan", [](Report self) { return ToPython(self.plan.value_or("")); })
      .def_prop_ro("text", [](Report self) { return ToPython(ConvertText(self)); });
  module.def(
      "convert",
      [](const Location& source, const Location& out, const ConvertOptions& options,
         ProgressMeter& meter) {
        return RunWithMeter({options}, meter,
                            [&](const auto& all) { return Convert(source, out, all); });
      },
      "source"_a, "out"_a, "options"_a, "meter"_a);
  module.def("export_model", ExportWithMeter, "source"_a, "out"_a, "options"_a, "template"_a.none(),
             "keep_missing"_a, "ignore_extra"_a, "group"_a, "meter"_a);
  module.def(
      "average",
      [](const std::vector<Location>& sources, const Location& out, const ConvertOptions& options,
         std::optional<uint64_t> last, const std::vector<double>& weights,
         const std::vector<std::string>& steps, ProgressMeter& meter) {
        return RunWithMeter({options, last, weights, steps}, meter,
                            [&](const auto& all) { return Average(sources, out, all); });
      },
      "sources"_a, "out"_a, "options"_a, "last"_a.none(), "weights"_a, "steps"_a, "meter"_a);
}

}  // namespace shardkeep::python
