#pragma once

#include "core/base/bytes.h"

namespace memweir {

// What all host pools of the process hold together, since they draw on one machine. Thread-safe.
struct HostFootprint {
  static void Acquired(Bytes size) noexcept;
  static void Released(Bytes size) noexcept;
  static Bytes held() noexcept;

  // A note that there is no memory for is left out. Its bytes then seem untouched, which is safe.
  static void Committed(Extent memory) noexcept;
  static void Decommitted(Extent memory) noexcept;

  // Asks the kernel about every committed page.
  static Bytes CountResident();
};

}  // namespace memweir
