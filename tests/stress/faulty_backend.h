#pragma once

#include <memweir/memweir.h>

#include <atomic>
#include <cstdint>

namespace memweir::stress {

// A caller's back end without storage, whose callbacks fail on request.
class FaultyBackend {
 public:
  // With `objects`, each buffer has a region of the back end's.
  [[nodiscard]] MW_Backend Callbacks(bool objects);

  // This thread's next callback that can fail gives the code.
  static void FailNext(MW_Error_Code code);
  // How many have failed on this thread.
  static uint64_t Failures();

  std::atomic<uint64_t> block_bytes{0};
  std::atomic<uint64_t> lost_bytes{0};  // Of blocks whose release failed.
  std::atomic<int64_t> regions{0};
};

}  // namespace memweir::stress
