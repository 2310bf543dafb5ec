#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>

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

// Any Python string survives the round trip, lone surrogates included; any bytes become a string.
std::string FromPython(const nb::str& text);
nb::str ToPython(std::string_view text);

void BindRuntime(nb::module_& module);
void BindTree(nb::module_& module);
void BindStore(nb::module_& module);
void BindGroup(nb::module_& module);
void BindSave(nb::module_& module);
void BindLoad(nb::module_& module);
void BindItems(nb::module_& module);
void BindManager(nb::module_& module);
void BindTools(nb::module_& module);
void BindConvert(nb::module_& module);

}  // namespace shardkeep::python
