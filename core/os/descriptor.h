#pragma once

#include <mutex>

#include "core/base/scope.h"
#include "core/os/mutex.h"

namespace memweir::os {

// A file descriptor that a forked child closes at once. If the child kept a copy of a socket, the
// other end would not notice the parent's death.
class Descriptor : Immovable {
 public:
  Descriptor() = default;
  ~Descriptor() { Close(); }

  // It is -1 if there is none.
  [[nodiscard]] int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

  // Takes the result of a system call that never blocks, with no fork in between.
  template <class Call>
  bool Open(const Call& call) noexcept {
    Close();
    const std::scoped_lock lock(LeafMutex());
    Link(call());
    return number_ >= 0;
  }
  void Adopt(int number) noexcept {
    Open([number] { return number; });
  }
  void Close() noexcept;
  // Forgets the descriptor, which a driver has taken over.
  void Disown() noexcept;

  // The fork was made with LeafMutex held.
  static void CloseAllInChild() noexcept;

 private:
  void Link(int number) noexcept;
  int Unlink() noexcept;

  int number_ = -1;
  Descriptor* previous_ = nullptr;
  Descriptor* next_ = nullptr;
};

}  // namespace memweir::os
