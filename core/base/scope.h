#pragma once

#include <cstddef>
#include <utility>
#include <vector>

namespace memweir {

// The base of whatever stays where it was made.
class Immovable {
 public:
  Immovable(const Immovable&) = delete;
  Immovable(Immovable&&) = delete;
  Immovable& operator=(const Immovable&) = delete;
  Immovable& operator=(Immovable&&) = delete;

 protected:
  Immovable() = default;
  ~Immovable() = default;
};

template <class Action>
class AtScopeEnd : Immovable {
 public:
  explicit AtScopeEnd(Action action) : action_(std::move(action)) {}
  ~AtScopeEnd() { action_(); }

 private:
  Action action_;
};

// Does any allocating now, so that the next `count` insertions cannot throw.
template <class T>
void MakeRoom(std::vector<T>& items, size_t count = 1) {
  if (items.capacity() - items.size() < count) items.reserve((2 * items.size()) + count);
}

}  // namespace memweir
