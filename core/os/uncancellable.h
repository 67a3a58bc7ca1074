#pragma once

#include <pthread.h>

#include "core/base/scope.h"

namespace memweir::os {

// Calls on files are cancellation points, and a cancellation cannot unwind through the C ABI.
class Uncancellable : Immovable {
 public:
  Uncancellable() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &former_); }
  ~Uncancellable() { pthread_setcancelstate(former_, &former_); }

 private:
  int former_ = 0;
};

}  // namespace memweir::os
