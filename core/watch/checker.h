#pragma once

#include <map>
#include <string>

#include "core/heap/heaps.h"
#include "core/os/address_sanitizer.h"
#include "core/os/process.h"

namespace memweir {

// Looks for the user's mistakes, under the device's lock. It prints a finding at once, in case a
// crash follows. Only memory that the CPU can reach has guards and poison.
class Checker : Immovable {
 public:
  static constexpr Bytes kLeastGuard = 64;

  // With a sanitizer, which may be null, freed memory and guards are forbidden to all but us.
  Checker(const HeapContext& context, const Heaps& heaps, const os::AddressSanitizer* sanitizer);

  void Began(const Range& range) noexcept;
  // Checks its guard, which Began sets again later.
  void Suspended(const Range& range) noexcept;
  void Deactivated(const Range& range) noexcept;
  // Checks the poison here for the last time: the memory is about to be used, moved or released.
  void Forget(Extent memory) noexcept;

  void CheckAll() noexcept;
  // `when` ends the phrase "still live ...". Only the first call lists them.
  void ListLeaks(const char* when) noexcept;

 private:
  struct Freed {
    Address end;  // Of the part that is still poisoned.
    Extent buffer;
    std::string holder;
    const Backing* backing;
  };

  [[nodiscard]] bool can_reach() const;
  // False also for memory that a forked child shares with its parent.
  [[nodiscard]] bool CanReach(const Range& range) const;
  // The bytes from the first to the last that are not `expected`. It restores them.
  Extent Damage(Extent memory, unsigned char expected) noexcept;
  void CheckGuard(const Range& range) noexcept;
  void CheckPoison(Extent memory, const Freed& freed) noexcept;
  [[nodiscard]] std::string HolderOf(const Range& range) const;
  template <class Words>
  void Report(const Words& words) noexcept;

  const HeapContext& context_;
  const Heaps& heaps_;
  const os::AddressSanitizer* sanitizer_;
  uint64_t process_ = os::ProcessId();
  std::map<Address, Freed> poisoned_;
  uint64_t findings_ = 0;
  bool listed_leaks_ = false;
};

}  // namespace memweir
