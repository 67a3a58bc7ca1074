#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "core/trace/ring.h"

namespace memweir {

// A call stack as one text, innermost frame first, so that it is hashed and compared at once.
using StackText = std::string;

struct Frame {
  std::string_view file;
  std::string_view function;
  uint64_t line = 0;
};

void AppendFrame(StackText& stack, const Frame& frame);
// Removes the first frame. `text` receives all of its bytes.
Frame TakeFrame(std::string_view& stack, std::string_view& text);

// Each distinct stack once, under the pool's lock.
class Stacks {
 public:
  using Texts = std::vector<std::shared_ptr<const StackText>>;  // By id.

  StackId Intern(StackText stack);
  [[nodiscard]] const Texts& texts() const { return texts_; }

  // It has doubled since the last sweep, which takes a flag for each id.
  [[nodiscard]] bool wants_sweep() const { return ids_.size() >= sweep_at_; }
  void Sweep(const std::vector<bool>& used);

 private:
  static constexpr size_t kAlwaysKept = 4096;

  Texts texts_{1};
  std::vector<StackId> vacant_;
  std::unordered_map<std::string_view, StackId> ids_;
  size_t sweep_at_ = kAlwaysKept;
};

}  // namespace memweir
