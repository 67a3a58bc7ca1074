// memweir._native. Its functions are declared for type checkers in _native.pyi.
#include "bind.h"
#include "buffer_type.h"
#include "handles.h"
#include "interpreter.h"
#include "numpy_handler.h"
#include "properties.h"
#include "sharing.h"

namespace memweir::python {
namespace {

// Must come before any other call.
void Initialise(const std::string& bundled_path, py::handle make_error) {
  try {
    LoadLibrary(bundled_path);
  } catch (const std::runtime_error& error) {
    throw py::import_error(error.what());
  }
  SetErrorFactory(make_error);
}

// NumPy's default handler never ends, and a check at exit would take its spare blocks for leaks.
void PrepareForExit() {
  static const NoNumpySpares kFromNowOn;
  StopCallbacks();
}

void BindModule(py::module_& module) {
  py::register_local_exception_translator(TranslateError);
  module.attr("API_MAJOR") = MW_API_MAJOR;
  module.attr("VERSION") = MEMWEIR_PACKAGE_VERSION;
  module.def("initialise", &Initialise);
  module.def("stop_callbacks", &PrepareForExit);
  module.def("library_path", [] { return py::bytes(LibraryPath()); });
  module.def("library_version", [] { return FromText(Api().release); });
  module.def("parse_size", [](py::handle size) { return ToBytes(size, "the size"); });
  BindHandles(module);
  BindProperties(module);
  BindBuffer(module);
  BindAllocation(module);
  BindArrays(module);
  BindBlocks(module);
  BindStatistics(module);
  BindRecording(module);
  BindReplay(module);
  BindSharing(module);
  BindTermination(module);
  BindPlan(module);
  BindOrderSearch(module);
}

}  // namespace
}  // namespace memweir::python

PYBIND11_MODULE(_native, module) { memweir::python::BindModule(module); }
