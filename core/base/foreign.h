#pragma once

#include <memory>
#include <utility>

#include "core/base/scope.h"

namespace memweir {

// Something whose destructor runs a user's code or a system call, so never under a lock.
class Foreign : Immovable {
 public:
  virtual ~Foreign() = default;

 private:
  friend class Farewells;
  Foreign* next_ = nullptr;
};

// Foreign objects that have ended, and wait for the lock to be dropped. Adding cannot fail.
class Farewells : Immovable {
 public:
  ~Farewells() {
    while (first_ != nullptr) delete std::exchange(first_, first_->next_);
  }

  void Add(std::unique_ptr<Foreign> object) noexcept {
    if (!object) return;
    object->next_ = first_;
    first_ = object.release();
  }

  void Swap(Farewells& other) noexcept { std::swap(first_, other.first_); }
  [[nodiscard]] bool empty() const { return first_ == nullptr; }

 private:
  Foreign* first_ = nullptr;
};

}  // namespace memweir
