#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "base/units.h"
#include "bindings.h"
#include "terminal/reports.h"
#include "tools/convert/average.h"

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
           "max_shard_size"_a.none(), "overwrite"_a);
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
      .def_prop_ro("text", [](Report self) { return ToPython(ConvertText(self)); });
  module.def(
      "convert",
      [](const Location& source, const Location& out, const ConvertOptions& options,
         ProgressMeter& meter) {
        return RunWithMeter({options}, meter,
                            [&](const auto& all) { return Convert(source, out, all); });
      },
      "source"_a, "out"_a, "options"_a, "meter"_a);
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
