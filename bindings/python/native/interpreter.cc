#include "interpreter.h"

#include <atomic>
#include <chrono>
#include <thread>

namespace memweir::python {
namespace {

std::atomic<bool> callbacks_stopped = false;
// The interpreter would never let these finish, and the library's exit would then wait for its
// idle-release thread in vain.
std::atomic<int> callbacks_under_way = 0;

// `step` calls only C, so the one thing that can unwind out of it is pthread_exit.
template <typename Step>
auto SleepIfShutDown(const Step& step) {
  try {
    return step();
  } catch (...) {
    for (;;) {
      std::this_thread::sleep_for(std::chrono::hours(1));
    }
  }
}

}  // namespace

WithoutGil::~WithoutGil() {
  SleepIfShutDown([this] { PyEval_RestoreThread(thread_); });
}

CallbackScope::CallbackScope() {
  ++callbacks_under_way;
  if (!callbacks_stopped) {
    gil_ = SleepIfShutDown([] { return PyGILState_Ensure(); });
    PyErr_Fetch(&error_type_, &error_value_, &error_traceback_);
    entered_ = true;
  }
}

CallbackScope::~CallbackScope() {
  if (entered_) {
    PyErr_Restore(error_type_, error_value_, error_traceback_);
    PyGILState_Release(gil_);
  }
  --callbacks_under_way;
}

PyObject* CallFromLibrary(PyObject* callable, PyObject* arguments) {
  return SleepIfShutDown([&] { return PyObject_CallObject(callable, arguments); });
}

void StopCallbacks() {
  callbacks_stopped = true;
  // Bounded, because a forked child inherits the count but not the threads that would lower it.
  constexpr int kMaxWaitMs = 1000;
  for (int waited_ms = 0; callbacks_under_way > 0 && waited_ms < kMaxWaitMs; ++waited_ms) {
    const WithoutGil unlocked;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace memweir::python
