#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "base/error.h"
#include "bindings.h"
#include "cli/json.h"
#include "cli/run.h"
#include "terminal/reports.h"
#include "terminal/run_reports.h"
#include "terminal/tree_text.h"

namespace shardkeep::python {
namespace {

using nb::literals::operator""_a;

using Locator = nb::typed<nb::callable, Location(nb::bytes)>;

// The command line reports an Error, so what the package raises becomes one again.
Location OpenThrough(const Locator& locate, const std::string& url) {
  const nb::gil_scoped_acquire gil;
  try {
    return nb::cast<Location>(locate(nb::bytes(url.data(), url.size())));
  } catch (const nb::python_error& error) {
    const ErrorCode code = error.matches(PyExc_OSError) ? ErrorCode::kStorage : ErrorCode::kInvalid;
    Fail(code, "{}", FromPython(nb::str(error.value())));
  }
}

// Yields each check as it ends, and None while it waits, so that a signal is seen.
using DeviceChecker = nb::typed<nb::callable, nb::typed<nb::iterable, std::optional<DoctorCheck>>(
                                                  Location, uint64_t)>;

void CheckDevicesThrough(const DeviceChecker& checker, const Location& scratch, uint64_t size_bytes,
                         const CheckSink& report) {
  const nb::gil_scoped_acquire gil;
  try {
    // Dropping the generator, as an interrupt does, closes it, and that stops its work.
    for (const nb::handle check : checker(Location(scratch), size_bytes)) {
      CheckInterrupt();
      if (!check.is_none()) report(nb::cast<DoctorCheck>(check));
    }
  } catch (const nb::python_error& error) {
    report({"devices", CheckState::kFailed, FromPython(nb::repr(error.value()))});
  }
}

int RunCommandLine(const std::vector<nb::bytes>& words, const Locator& locate,
                   const DeviceChecker& check_devices) {
  std::vector<std::string> arguments;
  arguments.reserve(words.size());
  for (const nb::bytes& word : words) arguments.emplace_back(word.c_str(), word.size());
  const Unlocked unlocked;
  return cli::Run(
      arguments, [&](const std::string& url) { return OpenThrough(locate, url); },
      [&](const Location& scratch, uint64_t size_bytes, const CheckSink& report) {
        CheckDevicesThrough(check_devices, scratch, size_bytes, report);
      });
}

std::vector<std::tuple<Path, uint64_t, uint64_t>> NonFinite(const Verdict& verdict) {
  std::vector<std::tuple<Path, uint64_t, uint64_t>> leaves;
  leaves.reserve(verdict.non_finite.size());
  for (const auto& [path, nan, infinite] : verdict.non_finite)
    leaves.emplace_back(path, nan, infinite);
  return leaves;
}

std::vector<std::tuple<int64_t, Verification>> Steps(const Verification& run) {
  std::vector<std::tuple<int64_t, Verification>> steps;
  for (const auto& [step, verdict] : run.steps) {
    if (verdict) steps.emplace_back(step.number, Verification{*verdict});
  }
  return steps;
}

std::vector<nb::str> OtherItemsOf(const Verdict& verdict) {
  std::vector<nb::str> folders;
  folders.reserve(verdict.other_items.size());
  for (const std::string& folder : verdict.other_items) folders.push_back(ToPython(folder));
  return folders;
}

void BindVerify(nb::module_& module) {
  nb::class_<Problem>(module, "Problem")
      .def_ro("kind", &Problem::kind)
      .def_ro("loses_data", &Problem::loses_data)
      .def_prop_ro("message", [](const Problem& self) { return ToPython(self.message); });
  nb::class_<Verdict>(module, "Verdict")
      .def_prop_ro("url", [](const Verdict& self) { return ToPython(self.location.Url()); })
      .def_prop_ro("state", [](const Verdict& self) { return NameOf(self.state); })
      .def_ro("problems", &Verdict::problems)
      .def_prop_ro("lost", [](const Verdict& self) { return PathsOf(self.lost); })
      .def_prop_ro("non_finite", NonFinite)
      .def_prop_ro("other_items", OtherItemsOf)
      .def_prop_ro("checksums", &Verdict::checksums);
  nb::class_<Verification, Verdict>(module, "Verification")
      .def_prop_ro("steps", Steps)
      .def_prop_ro("newest_intact",
                   [](const Verification& self) {
                     const StepVerdict* intact = self.NewestIntact();
                     return intact != nullptr ? std::optional(intact->step.number) : std::nullopt;
                   })
      .def_prop_ro("text",
                   [](const Verification& self) { return ToPython(VerificationText(self, {})); });
  module.def(
      "verify",
      [](const Location& location, bool quick, bool nan, ProgressMeter& meter) {
        return Verify(location, {quick, nan, meter.AsProgress()});
      },
      "location"_a, "quick"_a, "nan"_a, "meter"_a, nb::call_guard<Unlocked>());
}

void BindRepair(nb::module_& module) {
  nb::class_<RepairReport>(module, "RepairReport")
      .def_ro("found", &RepairReport::found)
      .def_ro("actions", &RepairReport::actions)
      .def_ro("changed", &RepairReport::changed)
      .def_ro("filled", &RepairReport::filled)
      .def_ro("lost", &RepairReport::lost)
      .def_ro("obstacle", &RepairReport::obstacle)
      .def_prop_ro("text", [](const RepairReport& self) { return ToPython(RepairText(self, {})); });
  module.def(
      "repair",
      [](const Location& location, const std::optional<Location>& out, bool in_place, bool dry_run,
         const std::optional<Location>& fill_from, ProgressMeter& meter) {
        const Unlocked unlocked;
        return Repair(location, {out, in_place, dry_run, fill_from, meter.AsProgress()});
      },
      "location"_a, "out"_a.none(), "in_place"_a, "dry_run"_a, "fill_from"_a.none(), "meter"_a);
}

void BindCopyAndDiff(nb::module_& module) {
  using Texts = std::vector<std::string>;
  module.def(
      "copy",
      [](const Location& source, const Location& destination, const Texts& steps,
         ProgressMeter& meter) {
        const CopyReport report =
            (Unlocked(), CopyRun(source, destination, {steps, meter.AsProgress()}));
        return std::pair(ToPython(cli::CopyFields(report).Object()), ToPython(CopyText(report)));
      },
      "source"_a, "destination"_a, "steps"_a, "meter"_a,
      "Returns the command's JSON and its text.");
  module.def(
      "diff",
      [](const Location& a, const Location& b, const Selection& selection, const Texts& steps,
         ProgressMeter& meter) {
        const Comparison comparison =
            (Unlocked(), ComparePaths(a, b, {selection.select, steps, meter.AsProgress()}));
        return std::pair(ToPython(cli::ComparisonFields(comparison).Object()),
                         ToPython(ComparisonText(comparison, {})));
      },
      "a"_a, "b"_a, "selection"_a, "steps"_a, "meter"_a,
      "Returns the command's JSON and its text.");
}

void BindDoctor(nb::module_& module) {
  nb::enum_<CheckState>(module, "CheckState")
      .value("OK", CheckState::kOk)
      .value("FAILED", CheckState::kFailed)
      .value("SKIPPED", CheckState::kSkipped);
  nb::class_<DoctorCheck>(module, "DoctorCheck")
      .def(
          "__init__",
          [](DoctorCheck* self, std::string name, CheckState state, const nb::str& detail,
             std::vector<Figure> figures) {
            new (self) DoctorCheck{std::move(name), state, FromPython(detail), std::move(figures)};
          },
          "name"_a, "state"_a, "detail"_a, "figures"_a);
  module.def(
      "remove_all", [](const Location& location) { location.store->RemoveAll(location.path); },
      "location"_a, nb::call_guard<Unlocked>());
}

}  // namespace

void BindTools(nb::module_& module) {
  BindVerify(module);
  BindRepair(module);
  BindCopyAndDiff(module);
  BindDoctor(module);
  module.def(
      "tree_text",
      [](const Checkpoint& checkpoint, std::optional<size_t> rows) {
        return ToPython(TreeText(checkpoint, {.rows = rows.value_or(SIZE_MAX)}, {}));
      },
      "checkpoint"_a, "rows"_a = nb::none());
  module.def(
      "tree_html",
      [](const Checkpoint& checkpoint, size_t rows) {
        return ToPython(TreeHtml(checkpoint, {.rows = rows}));
      },
      "checkpoint"_a, "rows"_a);
  module.def("run_command_line", RunCommandLine, "arguments"_a, "locate"_a, "check_devices"_a);
}

}  // namespace shardkeep::python
