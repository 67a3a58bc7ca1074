// The C callbacks that lead into Python. Each takes a callable as its user context.
//
// An exception cannot travel through the library, so it goes to sys.unraisablehook, and the
// callback gives its most careful answer: no retry, record dropped, no progress.
#pragma once

#include "convert.h"

namespace memweir::python {

bool OnFailure(void* callable, const MW_Error* error, uint32_t retries);
bool OnLogRecord(void* callable, const MW_LogRecord* record);

// These two share a context: the tuple (wait, release), where release may be None.
uint64_t OnStreamWait(void* callables, uint64_t point, uint64_t timeout_ns);
void OnStreamRelease(void* callables);

// Release callbacks: they drop the reference that was handed to the library.
void DropCallable(void* callable);
void CallAndDropCallable(void* callable);

void CollectGarbage(void* unused);

// Runs `call`, which hands `callable` to the library together with a release callback.
template <typename Call>
auto HandOver(py::object callable, const Call& call) {
  auto result = call();
  callable.release();
  return result;
}

}  // namespace memweir::python
