// How the core's errors, log messages, interrupts and text meet the interpreter.

#include <nanobind/stl/string.h>

#include <chrono>
#include <new>

#include "base/error.h"
#include "base/json_cursor.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/text.h"
#include "base/units.h"
#include "bindings.h"
#include "terminal/text_layout.h"

namespace shardkeep::python {
namespace {

const char* ClassName(ErrorCode code) {
  switch (code) {
    case ErrorCode::kNotFound:
      return "NotFoundError";
    case ErrorCode::kExists:
      return "ExistsError";
    case ErrorCode::kMismatch:
      return "MismatchError";
    case ErrorCode::kCorrupt:
      return "CorruptError";
    case ErrorCode::kPeer:
      return "PeerError";
    case ErrorCode::kStorage:
      return "StorageError";
    case ErrorCode::kInvalid:
      return "ArgumentError";
    case ErrorCode::kCancelled:
      break;
  }
  return "Error";
}

nb::object ClassNamed(const char* name) {
  return nb::module_::import_("shardkeep._errors").attr(name);
}

void Translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    const nb::object type = ErrorClass(error.code());
    const nb::object value = type(ToPython(error.what()));
    if (error.error_number() != 0) value.attr("errno") = error.error_number();
    PyErr_SetObject(type.ptr(), value.ptr());
  } catch (const nb::python_error&) {
    throw;
  } catch (const nb::builtin_exception&) {
    throw;
  } catch (const std::bad_alloc&) {
    PyErr_SetString(ClassNamed("OutOfMemoryError").ptr(), kOutOfMemoryText);
  } catch (const std::exception& error) {
    PyErr_SetObject(ClassNamed("InternalError").ptr(), ToPython(BugText(error)).ptr());
  }
}

void LogToPython(LogLevel level, const std::string& message) {
  const nb::gil_scoped_acquire gil;
  const char* method =
      level == LogLevel::kInfo ? "info" : (level == LogLevel::kWarning ? "warning" : "error");
  try {
    nb::module_::import_("logging")
        .attr("getLogger")("shardkeep")
        .attr(method)("%s", ToPython(message));
  } catch (nb::python_error& error) {
    // A message may follow a commit, which an exception here must not turn into a failure.
    if (error.matches(PyExc_KeyboardInterrupt)) return PyErr_SetInterrupt();
    error.discard_as_unraisable("logging from shardkeep");
  }
}

// Runs Python's signal handlers, though not so often that taking the GIL costs anything.
void CheckSignals() {
  thread_local std::chrono::steady_clock::time_point next;
  const auto now = std::chrono::steady_clock::now();
  if (now < next) return;
  next = now + kInterruptPeriod / 2;
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

}  // namespace

Unlocked::Unlocked() : interrupts_(CheckSignals) {}

bool HoldsGil() {
#ifdef Py_LIMITED_API
  // The stable ABI lacks the call below. Since Python 3.12 a thread has a current state, and so
  // this dictionary, only while it holds the GIL.
  return PyThreadState_GetDict() != nullptr;
#else
  return PyGILState_Check() != 0;
#endif
}

nb::object ErrorClass(ErrorCode code) { return ClassNamed(ClassName(code)); }

std::string FromPython(const nb::str& text) {
  const auto bytes =
      nb::steal<nb::bytes>(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogatepass"));
  if (!bytes.is_valid()) throw nb::python_error();
  return {bytes.c_str(), bytes.size()};
}

nb::str ToPython(std::string_view text) {
  const auto size = static_cast<Py_ssize_t>(text.size());
  PyObject* result = PyUnicode_DecodeUTF8(text.data(), size, "surrogatepass");
  if (result == nullptr) {
    PyErr_Clear();
    result = PyUnicode_DecodeUTF8(text.data(), size, "surrogateescape");
  }
  if (result == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(result);
}

void BindRuntime(nb::module_& module) {
  nb::register_exception_translator(Translate);
  SetLogSink(LogToPython);
  module.def("json_depth", [](const std::string& json) {
    JsonCursor in(json);
    in.Skip();
    return in.deepest_skipped();
  });
  nb::class_<ProgressMeter>(module, "ProgressMeter")
      .def(nb::init<>())
      .def("line", [](const ProgressMeter& self, const nb::str& work, size_t width) {
        return self.total == 0
                   ? ""
                   : ProgressLine(Printable(FromPython(work)), self.done, self.total, width);
      });
  module.def("parse_size", [](const nb::str& text) { return ParseSize(FromPython(text)); });
  module.def("parse_duration", [](const nb::str& text) { return ParseDuration(FromPython(text)); });
  module.def("printable", [](const nb::str& text) { return Printable(FromPython(text)); });
}

}  // namespace shardkeep::python
