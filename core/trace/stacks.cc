#include "core/trace/stacks.h"

#include <cstring>

#include "core/base/scope.h"
#include "core/base/text.h"

namespace memweir {

void AppendFrame(StackText& stack, const Frame& frame) {
  constexpr size_t kLongestName = 1024;
  stack.append(frame.file.substr(0, kLongestName)).push_back('\0');
  stack.append(frame.function.substr(0, kLongestName)).push_back('\0');
  stack.append(reinterpret_cast<const char*>(&frame.line), sizeof frame.line);
}

Frame TakeFrame(std::string_view& stack, std::string_view& text) {
  const std::string_view whole = stack;
  Frame frame{.file = TakeField(stack, '\0'), .function = TakeField(stack, '\0')};
  std::memcpy(&frame.line, stack.data(), sizeof frame.line);
  stack.remove_prefix(sizeof frame.line);
  text = whole.substr(0, whole.size() - stack.size());
  return frame;
}

StackId Stacks::Intern(StackText stack) {
  if (stack.empty()) return 0;
  if (const auto known = ids_.find(stack); known != ids_.end()) return known->second;
  if (vacant_.empty()) {
    MakeRoom(vacant_, texts_.size());
    texts_.emplace_back();
    vacant_.push_back(static_cast<StackId>(texts_.size() - 1));
  }
  auto text = std::make_shared<const StackText>(std::move(stack));
  const StackId id = vacant_.back();
  ids_.emplace(*text, id);
  vacant_.pop_back();
  texts_[id] = std::move(text);
  return id;
}

void Stacks::Sweep(const std::vector<bool>& used) {
  for (StackId id = 1; id < texts_.size(); ++id) {
    if (used[id] || !texts_[id]) continue;
    ids_.erase(*texts_[id]);
    texts_[id].reset();
    vacant_.push_back(id);
  }
  sweep_at_ = kAlwaysKept + (2 * ids_.size());
}

}  // namespace memweir
