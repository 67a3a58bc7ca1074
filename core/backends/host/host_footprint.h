#pragma once

#include "core/base/bytes.h"

namespace memweir {

// What all host pools of the process hold together, since they draw on one machine. Thread-safe.
struct HostFootprint {
  static void Acquired(Bytes size) noexcept;
  static void Released(Bytes size) noexcept;
  static Bytes held() noexcept;

  // False if the reservation could not be noted.
  static bool Reserved(Address address) noexcept;
  static void Committed(Address address, Bytes size) noexcept;
  static void Unreserved(Address address) noexcept;

  // Asks the kernel about every page that was ever committed in a reservation.
  static Bytes CountResident();
};

}  // namespace memweir
