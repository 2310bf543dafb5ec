#include "run/manager.h"

#include <nanobind/stl/function.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"
#include "orbax_extras/extensions.h"
#include "run/removal.h"
#include "run/resume.h"
#include "terminal/run_reports.h"
#include "tools/verify/verify.h"

namespace shardkeep::python {
namespace {

using nb::literals::operator""_a;

void BindOptions(nb::module_& module) {
  using Count = std::optional<int64_t>;
  using Seconds = std::optional<double>;
  nb::class_<Retention>(module, "Retention")
      .def(nb::init<Count, Count, Count, Seconds, std::string, bool, bool>(), "newest"_a.none(),
           "multiple"_a.none(), "best"_a.none(), "interval_s"_a.none(), "metric"_a,
           "higher_is_better"_a, "has_mode"_a = true);
  nb::class_<TriggerOptions>(module, "TriggerOptions")
      .def(nb::init<Seconds, std::vector<int>, Seconds>(), "period_s"_a.none(), "signals"_a,
           "grace_s"_a.none())
      .def_rw("overhead", &TriggerOptions::overhead)
      .def_rw("local_period_s", &TriggerOptions::local_period_s)
      .def_rw("local_overhead", &TriggerOptions::local_overhead);
  module.attr("DEFAULT_COPY_RATE") = kDefaultCopyBytesPerSecond;
  nb::class_<LocalOptions>(module, "LocalOptions")
      .def(nb::init<Location, Count, std::optional<int>, double, std::shared_ptr<Network>>(),
           "folder"_a, "every_steps"_a.none(), "copies"_a.none(), "bytes_per_s"_a, "network"_a);
  nb::class_<StepNaming>(module, "StepNaming")
      .def(nb::init<std::optional<std::string>, std::optional<int>>(), "prefix"_a.none(),
           "digits"_a.none());
  nb::class_<ManagerOptions>(module, "ManagerOptions")
      .def(nb::init<Count, TriggerOptions, Retention, StepNaming, std::string, bool, bool, bool>(),
           "every_steps"_a.none(), "trigger"_a, "retention"_a, "naming"_a, "metadata"_a,
           "read_only"_a, "shared"_a, "incremental"_a = false)
      .def_rw("start_from", &ManagerOptions::start_from)
      .def_rw("trigger", &ManagerOptions::trigger)
      .def_rw("local", &ManagerOptions::local)
      .def_rw("notice_s", &ManagerOptions::notice_s)
      .def(
          "follow_orbax",
          [](ManagerOptions& self, bool create, bool remove_temporaries, std::string trash,
             std::optional<Location> trash_elsewhere, std::optional<int> mode) {
            self.takes_notes = false;
            self.extension = OrbaxRun(
                {create, remove_temporaries, std::move(trash), std::move(trash_elsewhere), mode});
          },
          "create"_a, "remove_temporaries"_a, "trash"_a, "trash_elsewhere"_a.none(),
          "mode"_a.none());
  nb::enum_<Due>(module, "Due")
      .value("NO", Due::kNo)
      .value("YES", Due::kYes)
      .value("LOCAL", Due::kLocal)
      .value("BOTH", Due::kBoth)
      .value("PREEMPTED", Due::kPreempted);
}

// `finite` is this process's rank and the number of processes, which share that search.
std::optional<int64_t> ResumeAsWished(Manager& manager, const TryLoad& try_load,
                                      std::optional<Group> readers,
                                      const std::optional<std::string>& step,
                                      std::optional<std::pair<int, int>> finite) {
  ResumeWishes wishes;
  if (step) wishes.step = StepChoice::Parse(*step);
  if (finite) {
    wishes.find_non_finite = [finite](const Location& location) {
      return FindNonFinite(location, finite->first, finite->second);
    };
  }
  return manager.Resume(try_load, std::move(readers), std::move(wishes));
}

void BindEvaluators(nb::module_& module) {
  const nb::call_guard<Unlocked> unlocked;
  nb::class_<RunCost>(module, "RunCost")
      .def(nb::init<int64_t, double, double>())
      .def_ro("saves", &RunCost::saves)
      .def_ro("paused_s", &RunCost::paused_s)
      .def_ro("elapsed_s", &RunCost::elapsed_s)
      .def_prop_ro("share", &RunCost::share)
      .def_prop_ro("text", CostText);
  nb::class_<RunFollower>(module, "RunFollower")
      .def("next", &RunFollower::Next, "timeout_s"_a, unlocked)
      .def("release", &RunFollower::Release, unlocked);
  module.def("step_at", StepAt, "path"_a, "step"_a.none(), unlocked);
  module.def("signal_name", SignalName);
}

}  // namespace

void BindManager(nb::module_& module) {
  ProtectForkedChildren();
  BindOptions(module);
  BindEvaluators(module);
  const nb::call_guard<Unlocked> unlocked;
  nb::class_<Manager>(module, "Manager")
      .def_static(
          "open",
          [](const Location& directory, const ManagerOptions& options, Group& group) {
            return MakeDroppable<Manager>(directory, options, std::exchange(group, {}));
          },
          unlocked)
      .def("check", &Manager::Check, unlocked)
      .def("take_notice", &Manager::TakeNotice, unlocked)
      .def("start_save", &Manager::StartSave, "step"_a, "due"_a, "capture"_a,
           "unwanted"_a = std::vector<int64_t>(), unlocked)
      .def("still_unwanted", &Manager::StillUnwanted, unlocked)
      .def("where", &Manager::Where, "step"_a, unlocked)
      .def("base", &Manager::Base)
      .def("mirror", &Manager::Mirror, nb::sig("def mirror(self) -> SaveMirror | None"))
      .def("local_work", &Manager::LocalWork, nb::sig("def local_work(self) -> PendingSave | None"))
      .def("local_steps", &Manager::LocalSteps, unlocked)
      .def_prop_ro("local_folder", &Manager::local_folder)
      .def("wait_for_durable", &Manager::WaitForDurable, unlocked)
      .def("wait", &Manager::Wait, unlocked)
      .def("resume", ResumeAsWished, "try_load"_a, "readers"_a.none(), "step"_a.none(),
           "finite"_a.none(), unlocked)
      .def_prop_ro("latest", &Manager::latest)
      .def_prop_ro("preemption_signal", &Manager::preemption_signal)
      .def("has_just_saved", &Manager::HasJustSaved, unlocked)
      .def(
          "while_saving",
          [](Manager& self, const nb::callable& work) {
            nb::object result;
            self.WhileSaving([&] { result = work(); });
            return result;
          },
          nb::sig("def while_saving(self, work: collections.abc.Callable[[], typing.Any]) -> "
                  "typing.Any"))
      .def("finish", &Manager::Finish, unlocked)
      .def("has_finished", &Manager::HasFinished, unlocked)
      .def("cost", &Manager::Cost, unlocked)
      .def(
          "follow",
          [](const Manager& self, int64_t after, Group& group) {
            return MakeDroppable<RunFollower>(self.RunToFollow(), after, std::exchange(group, {}));
          },
          "after"_a, "group"_a)
      .def(
          "add_metrics",
          [](Manager& self, const std::string& step, const std::string& json) {
            self.AddMetrics(StepChoice::Parse(step), json);
          },
          "step"_a, "json"_a, unlocked)
      .def("prepare_to_save", &Manager::PrepareToSave, "options"_a, "bytes"_a, "transfers"_a,
           unlocked)
      .def("steps", &Manager::Steps, unlocked)
      .def(
          "find",
          [](Manager& self, const std::string& step) { return self.Find(StepChoice::Parse(step)); },
          "step"_a, unlocked)
      .def("best", &Manager::Best, unlocked)
      .def("metadata",
           [](Manager& self) {
             const std::string json = (Unlocked(), self.Metadata());
             return ToPython(json);
           })
      .def("wait_for_steps", &Manager::WaitForSteps, unlocked)
      .def("delete", &Manager::Delete, unlocked)
      .def("delete_local_steps", &Manager::DeleteLocalSteps, unlocked)
      .def("rewind", &Manager::Rewind, unlocked)
      .def("close", &Manager::Close, unlocked)
      .def("release", &Manager::Release, unlocked)
      .def("abandon", &Manager::Abandon, unlocked);
  module.def("is_interval_over", &IsIntervalOver, "elapsed_s"_a, "interval_s"_a);
  module.def(
      "delete_abandoned_step",
      [](const Location& step) { DeleteStep(step, {.takes_all_for_dead = true}); }, "step"_a,
      unlocked);
  module.def("load_newest_of", &LoadNewestOf, "folder"_a, "names"_a, "group"_a, "try_load"_a,
             unlocked);
}

}  // namespace shardkeep::python
