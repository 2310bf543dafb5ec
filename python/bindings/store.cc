#include "bindings.h"
#include "store/local_store.h"

namespace shardkeep::python {

void BindStore(nb::module_& module) {
  nb::class_<Location>(module, "Location").def_prop_ro("url", [](const Location& self) {
    return ToPython(self.Url());
  });
  module.def("open_local", [](const nb::bytes& path) {
    return OpenLocal({path.c_str(), path.size()});
  });
}

}  // namespace shardkeep::python
