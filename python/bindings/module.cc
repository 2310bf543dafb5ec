#include "bindings.h"

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  namespace python = shardkeep::python;
  module.doc() = "The C++ core of shardkeep. Private: use the package instead.";
  module.attr("VERSION") = SHARDKEEP_VERSION;
  // Caches and other threads may still hold objects when the interpreter exits.
  nanobind::set_leak_warnings(false);
  python::BindRuntime(module);
  python::BindTree(module);
  python::BindStore(module);
  python::BindGroup(module);
  python::BindRules(module);
  python::BindSave(module);
  python::BindLoad(module);
  python::BindItems(module);
  python::BindManager(module);
  python::BindTools(module);
  python::BindConvert(module);
}
