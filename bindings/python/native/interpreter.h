// Leaving and entering the interpreter, safely also while it shuts down.
//
// Before Python 3.14, a thread that asks for the GIL during shutdown is ended with pthread_exit,
// and unwinding through the library's noexcept frames aborts the process. So this extension uses
// these classes instead of pybind11's: they put such a thread to sleep, as 3.14 does.
#pragma once

#include <Python.h>

#include "library.h"

namespace memweir::python {

class WithoutGil {
 public:
  WithoutGil() : thread_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* thread_;
};

// Holds the GIL for a callback, on any thread, and sets aside an exception that is being raised.
// It is false once callbacks have been stopped, and Python must then not be touched.
class CallbackScope {
 public:
  CallbackScope();
  CallbackScope(const CallbackScope&) = delete;
  CallbackScope& operator=(const CallbackScope&) = delete;
  ~CallbackScope();
  explicit operator bool() const { return entered_; }

 private:
  bool entered_ = false;
  PyGILState_STATE gil_ = PyGILState_UNLOCKED;
  PyObject* error_type_ = nullptr;
  PyObject* error_value_ = nullptr;
  PyObject* error_traceback_ = nullptr;
};

// As PyObject_CallObject, for use inside a CallbackScope.
PyObject* CallFromLibrary(PyObject* callable, PyObject* arguments);

// Runs at exit, while the interpreter is still whole.
void StopCallbacks();

template <typename Args>
MW_Error* InvokeWithoutGil(MW_Error* (*function)(Args*), Args& args) {
  const WithoutGil unlocked;
  return function(&args);
}

template <typename Args>
Args CallWithoutGil(MW_Error* (*function)(Args*), Args args) {
  Check(InvokeWithoutGil(function, args));
  return args;
}

}  // namespace memweir::python

// As MEMWEIR_CALL, for whatever may block or call the driver.
#define MEMWEIR_CALL_WITHOUT_GIL(function, ...) \
  CallWithoutGil(Api().function, MEMWEIR_ARGS(function, __VA_ARGS__))
