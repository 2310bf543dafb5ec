// What the files of the extension module `shardkeep._core` share: helpers for the GIL, errors and
// text, and a Bind function for each area, which module.cc calls as the module is imported.

#pragma once

#include <nanobind/nanobind.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/forks.h"
#include "base/interrupt.h"

namespace shardkeep::python {

namespace nb = nanobind;

// Lets other Python threads run, and Ctrl-C through, while the core works.
// Anything that waits for a thread of the core must be inside one, as that thread may need the GIL.
class Unlocked {
 public:
  Unlocked();

 private:
  InterruptScope interrupts_;
  nb::gil_scoped_release release_;
};

// Whether the calling thread holds the GIL.
bool HoldsGil();

// For a class whose destructor waits for threads of the core. Python drops objects while it holds
// the GIL, and a KeyboardInterrupt can make it drop one before any code has had a chance to end it.
// A forked child has none of those threads, so it never destroys an object that it has inherited.
template <typename T, typename... Arguments>
std::shared_ptr<T> MakeDroppable(Arguments&&... arguments) {
  return {new T(std::forward<Arguments>(arguments)...), [origin = Origin()](const T* object) {
            if (origin.forked()) return;
            std::optional<nb::gil_scoped_release> release;
            if (Py_IsInitialized() != 0 && HoldsGil()) release.emplace();
            delete object;
          }};
}

// The class in shardkeep._errors that an Error with this code becomes.
nb::object ErrorClass(ErrorCode code);

// Runs a reader that is written in Python under one of the core's functions that may repeat it; see
// open/attempt.h. `run` calls that function, without the GIL, and passes each call of the reader
// through `call`. Returns what the last returned, or raises its exception with its traceback.
using CallReader = std::function<void(const std::function<nb::object()>&)>;
nb::object RunPythonReader(const std::function<void(const CallReader& call)>& run);

// Any Python string survives the round trip, lone surrogates included; any bytes become a string.
std::string FromPython(const nb::str& text);
nb::str ToPython(std::string_view text);

void BindRuntime(nb::module_& module);
void BindTree(nb::module_& module);
void BindStore(nb::module_& module);
void BindGroup(nb::module_& module);
void BindRules(nb::module_& module);
void BindSave(nb::module_& module);
void BindLoad(nb::module_& module);
void BindItems(nb::module_& module);
void BindManager(nb::module_& module);
void BindTools(nb::module_& module);
void BindConvert(nb::module_& module);

}  // namespace shardkeep::python
