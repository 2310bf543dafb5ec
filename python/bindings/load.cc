#include "load/load.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <exception>

#include "base/error.h"
#include "bindings.h"
#include "load/array_loader.h"
#include "rules/apply.h"
#include "rules/derivation.h"
#include "run/added_metrics.h"
#include "tools/inspect/comparison.h"
#include "tree/match.h"
#include "tree/paths.h"
#include "tree/selection.h"

namespace shardkeep::python {
namespace {

using nb::literals::operator""_a;

using ByteArray = nb::ndarray<nb::numpy, uint8_t, nb::ndim<1>>;
using Wanted =
    std::tuple<size_t, std::string, std::optional<std::shared_ptr<const Shards>>, Residence>;

// The part keeps nothing, so that the memory is free as soon as the NumPy array is.
ByteArray TakeMemory(LoadedPart& part) {
  using Memory = std::shared_ptr<std::byte>;
  std::byte* data = part.memory.get();
  const nb::capsule owner(new Memory(std::move(part.memory)),
                          [](void* memory) noexcept { delete static_cast<Memory*>(memory); });
  return {data, {part.size()}, owner};
}

std::shared_ptr<ArrayLoader> StartLoading(const Checkpoint& checkpoint,
                                          const std::vector<Wanted>& requests,
                                          std::optional<uint64_t> batch_bytes, bool misalign,
                                          std::shared_ptr<ProgressMeter> meter,
                                          std::shared_ptr<Invitation> together) {
  std::vector<ArrayWanted> wanted;
  wanted.reserve(requests.size());
  for (const auto& [leaf, dtype, shards, residence] : requests) {
    wanted.push_back({leaf, DTypeNamed(dtype).value(), shards.value_or(nullptr), residence});
  }
  LoaderOptions options{
      .misalign = misalign, .meter = std::move(meter), .together = std::move(together)};
  options.batch_bytes = batch_bytes.value_or(options.batch_bytes);
  const Unlocked unlocked;
  return MakeDroppable<ArrayLoader>(checkpoint, std::move(wanted), options);
}

void BindLoader(nb::module_& module) {
  nb::class_<Shards>(module, "Shards")
      .def(nb::init<Dims, std::vector<Dims>>(), "shape"_a, "origins"_a)
      .def_ro("origins", &Shards::origins);
  nb::class_<LoadedPart>(module, "LoadedPart")
      .def_ro("array", &LoadedPart::array)
      .def_ro("shards", &LoadedPart::shards)
      .def_ro("piece_shape", &LoadedPart::piece_shape)
      .def_ro("piece_start", &LoadedPart::piece_start)
      .def_ro("completes_shards", &LoadedPart::completes_shards)
      .def_ro("stride", &LoadedPart::stride)
      .def("take_memory", TakeMemory);
  nb::class_<ArrayLoader>(module, "ArrayLoader")
      .def_prop_ro("done", &ArrayLoader::done)
      .def_prop_ro("next_is_oversized", &ArrayLoader::next_is_oversized)
      .def("next", &ArrayLoader::Next, nb::call_guard<Unlocked>())
      .def("close", &ArrayLoader::Close, nb::call_guard<Unlocked>());
  nb::class_<ReadTally>(module, "ReadTally")
      .def(nb::init<>())
      .def_prop_ro("local", [](ReadTally& self) { return self[ReadSource::kLocal].load(); })
      .def_prop_ro("peer", [](ReadTally& self) { return self[ReadSource::kPeer].load(); })
      .def_prop_ro("storage", [](ReadTally& self) { return self[ReadSource::kStorage].load(); });
}

// It applies the rules first, which changes the checkpoint's leaves.
std::vector<std::optional<size_t>> Match(Checkpoint& checkpoint, std::vector<Leaf> leaves,
                                         const std::vector<size_t>& any_arrays, bool keep_missing,
                                         bool ignore_extra, bool resizes,
                                         const std::vector<Rule>& rules) {
  std::vector<Target> targets;
  targets.reserve(leaves.size());
  for (Leaf& leaf : leaves) targets.push_back({std::move(leaf)});
  for (const size_t index : any_arrays) targets.at(index).any_array = true;
  const MatchOptions options{keep_missing, ignore_extra, resizes};
  ApplyRules(rules, {.wanted = &targets, .match = options}, checkpoint);
  return MatchTargets(checkpoint, targets, options);
}

// For a caller with rules of its own on what a target needs, as shardkeep.orbax has.
std::vector<std::optional<size_t>> PairByKeys(const Checkpoint& checkpoint,
                                              const std::vector<Path>& paths) {
  UnpairedLeaves stored(checkpoint.leaves, UnpairedLeaves::Ties::kStrict);
  std::vector<std::optional<size_t>> sources;
  sources.reserve(paths.size());
  for (const Path& path : paths) sources.push_back(stored.Take(path));
  return sources;
}

// What the core is shown in place of an exception of Python's. Only its code and number matter.
Error StandInFor(const nb::python_error& error) {
  int number = 0;
  nb::try_cast(nb::getattr(error.value(), "errno", nb::none()), number);
  for (const ErrorCode code :
       {ErrorCode::kNotFound, ErrorCode::kCorrupt, ErrorCode::kStorage, ErrorCode::kPeer}) {
    if (error.matches(ErrorClass(code))) return {code, "", number};
  }
  return {ErrorCode::kInvalid, ""};
}

template <typename... Arguments>
using Reader = nb::typed<nb::callable, nb::object(Arguments...)>;

nb::object ReadWithPython(const Location& location, const Reader<Checkpoint>& read) {
  return RunPythonReader([&](const CallReader& call) {
    ReadCheckpoint(location,
                   [&](Checkpoint opened) { call([&] { return read(std::move(opened)); }); });
  });
}

nb::object ReadOpenedWithPython(const Checkpoint& opened, const Reader<>& read) {
  return RunPythonReader(
      [&](const CallReader& call) { ReadOpened(opened, [&] { call([&] { return read(); }); }); });
}

nb::object ReadNewestWithPython(const Location& step, const std::function<Location()>& find_again,
                                const Reader<Location>& read) {
  return RunPythonReader([&](const CallReader& call) {
    ReadChosenSteps(
        {step}, [&] { return std::vector{find_again()}; },
        [&](const std::vector<Location>& steps) {
          call([&] { return read(Location(steps[0])); });
        });
  });
}

using NewName = nb::typed<nb::callable, nb::str(nb::str)>;

// With a function, it may be copied and destroyed only under the GIL.
void InitSelection(Selection* self, const std::vector<nb::str>& select,
                   const std::vector<std::pair<nb::str, nb::str>>& rename,
                   const std::optional<NewName>& new_name) {
  Selection selection;
  for (const nb::str& rule : select) selection.select.push_back(FromPython(rule));
  for (const auto& [from, to] : rename)
    selection.rename.emplace_back(FromPython(from), FromPython(to));
  if (new_name) {
    selection.new_name = [function = *new_name](const std::string& name) {
      const nb::gil_scoped_acquire gil;
      return FromPython(nb::borrow<nb::str>(function(ToPython(name))));
    };
  }
  new (self) Selection(std::move(selection));
}

}  // namespace

nb::object RunPythonReader(const std::function<void(const CallReader& call)>& run) {
  nb::object result;
  try {
    const Unlocked unlocked;
    run([&](const std::function<nb::object()>& read) {
      const nb::gil_scoped_acquire gil;
      result.reset();  // Two trees may not fit in memory.
      try {
        result = read();
      } catch (const nb::python_error& error) {
        if (error.matches(PyExc_Exception)) std::throw_with_nested(StandInFor(error));
        throw;
      }
    });
  } catch (const Error& error) {
    std::rethrow_if_nested(error);
    throw;
  }
  return result;
}

void BindLoad(nb::module_& module) {
  nb::class_<Selection>(module, "Selection")
      .def("__init__", InitSelection, "select"_a, "rename"_a, "new_name"_a.none());
  module.def("floating_dtype", [](const nb::str& name) {
    return std::string(NameOf(FloatingDTypeNamed(FromPython(name))));
  });
  module.def("takes_floating_cast", TakesFloatingCast);

  BindLoader(module);
  nb::class_<Checkpoint>(module, "Checkpoint")
      .def_static(
          "open", [](const Location& location) { return OpenForLoad(location); }, "location"_a,
          nb::call_guard<Unlocked>())
      .def_prop_ro("url", [](const Checkpoint& self) { return ToPython(self.location.Url()); })
      .def_prop_ro("sole_item", [](const Checkpoint& self) { return ToPython(self.sole_item); })
      .def_prop_ro("format", [](const Checkpoint& self) { return self.format; })
      .def_prop_ro("metadata", [](const Checkpoint& self) { return ToPython(self.metadata); })
      .def_prop_ro("metrics", [](const Checkpoint& self) { return ToPython(self.metrics); })
      .def_prop_ro("committed_ns", [](const Checkpoint& self) { return self.committed_ns; })
      .def_prop_ro("leaves",
                   [](const Checkpoint& self) -> const std::vector<Leaf>& { return self.leaves; })
      .def_rw("tally", &Checkpoint::tally)
      .def("apply",
           [](Checkpoint& self, const Selection& selection) { ApplySelection(selection, self); })
      .def("match", Match, "targets"_a, "any_arrays"_a, "keep_missing"_a, "ignore_extra"_a,
           "resizes"_a = false, "rules"_a = nb::list())
      .def("apply_rules",
           [](Checkpoint& self, const std::vector<Rule>& rules) { ApplyRules(rules, {}, self); })
      .def("resize", [](Checkpoint& self, size_t leaf,
                        const Dims& shape) { Resize(self.leaves.at(leaf), shape); })
      .def(
          "plan_entry",
          [](const Checkpoint& self, const Leaf& result, std::optional<size_t> leaf) {
            return ToPython(PlanEntry(result, leaf ? &self.leaves.at(*leaf) : nullptr));
          },
          "result"_a, "leaf"_a.none())
      .def("have_same_values", HaveSameValues, nb::call_guard<Unlocked>())
      .def(
          "include_added_metrics", [](Checkpoint& self) { self.metrics = AllMetricsOf(self); },
          nb::call_guard<Unlocked>())
      .def("pair_by_keys", PairByKeys, "paths"_a)
      .def("check_not_lost", [](const Checkpoint& self,
                                const std::vector<size_t>& leaves) { CheckNotLost(self, leaves); })
      .def("loader", StartLoading, "wanted"_a, "batch_bytes"_a.none(), "misalign"_a,
           "meter"_a = nb::none(), "together"_a = nb::none(), nb::keep_alive<0, 1>())
      .def("read_later", ReadOpenedWithPython, "read"_a)
      .def("warn_of_faults", WarnOfProblems)
      .def("warn_of_custom_items", WarnOfCustomItems);
  module.def("read_checkpoint", ReadWithPython, "location"_a, "read"_a);
  module.def("read_newest", ReadNewestWithPython, "step"_a, "find_again"_a, "read"_a);
}

}  // namespace shardkeep::python
