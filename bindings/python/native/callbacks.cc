#include "callbacks.h"

#include "interpreter.h"
#include "numpy_handler.h"

namespace memweir::python {
namespace {

py::object Invoke(py::handle callable, const py::tuple& arguments = py::tuple()) {
  PyObject* result = CallFromLibrary(callable.ptr(), arguments.ptr());
  if (result == nullptr) {
    throw py::error_already_set();
  }
  return py::reinterpret_steal<py::object>(result);
}

void ReportCallbackException(PyObject* callable) {
  RaiseCurrentException();
  if (PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) != 0) {
    // Ctrl-C was meant for the program: raise it again once the library has returned.
    PyErr_Clear();
    PyErr_SetInterrupt();
  } else {
    PyErr_WriteUnraisable(callable);
  }
}

// Gives zero if `body` throws, or if the interpreter is shutting down.
template <typename Body>
auto InPython(void* context, const Body& body) {
  auto* callable = static_cast<PyObject*>(context);
  using Result = decltype(body(callable));
  const CallbackScope scope;
  if (!scope) {
    return Result();
  }
  try {
    return body(callable);
  } catch (const std::exception&) {
    ReportCallbackException(callable);
    return Result();
  }
}

}  // namespace

bool OnFailure(void* callable, const MW_Error* error, uint32_t retries) {
  return InPython(callable, [&](py::handle handler) {
    return Invoke(handler, py::make_tuple(OutOfMemoryFields(error), retries)).ptr() == Py_True;
  });
}

bool OnLogRecord(void* callable, const MW_LogRecord* record) {
  return InPython(callable, [&](py::handle sink) {
    const py::tuple arguments = py::make_tuple(FromText(record->operation), record->address,
                                               record->size, FromOptionalText(record->failure));
    return Invoke(sink, arguments).ptr() == Py_True;
  });
}

uint64_t OnStreamWait(void* callables, uint64_t point, uint64_t timeout_ns) {
  return InPython(callables, [&](py::handle pair) {
    const py::handle wait = PyTuple_GetItem(pair.ptr(), 0);
    const double timeout_seconds = static_cast<double>(timeout_ns) / 1e9;
    return ToCount(Invoke(wait, py::make_tuple(point, timeout_seconds)), "the result of wait");
  });
}

void OnStreamRelease(void* callables) {
  InPython(callables, [](py::handle pair) {
    const py::handle release = PyTuple_GetItem(pair.ptr(), 1);
    if (!release.is_none()) {
      Invoke(release);
    }
  });
  DropCallable(callables);
}

void DropCallable(void* callable) {
  InPython(callable, [](py::handle owned) { owned.dec_ref(); });
}

void CallAndDropCallable(void* callable) {
  InPython(callable, [](py::handle release) { Invoke(release); });
  DropCallable(callable);
}

void CollectGarbage(void* /*unused*/) {
  // Unlike PyGC_Collect, gc.collect works also in a program that has disabled the collector.
  InPython(nullptr, [](py::handle) {
    Invoke(py::module_::import("gc").attr("collect"));
    ReturnNumpySpares();
  });
}

}  // namespace memweir::python
