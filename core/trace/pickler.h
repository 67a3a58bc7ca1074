#pragma once

#include <deque>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>

namespace memweir {

using ByteSink = std::function<void(std::string_view)>;

// Writes one value as a Python pickle, in pieces. It keeps to the opcodes that PyTorch's viewer
// knows. A dict takes keys and values in turn; each item of a list is followed by Append.
class Pickler {
 public:
  explicit Pickler(ByteSink sink);
  void Finish();

  void Number(uint64_t value);
  void Flag(bool value);
  void None();
  // Bytes that are not UTF-8 are replaced.
  void Text(std::string_view text);

  void BeginDict();
  void EndDict();
  void BeginList();
  void Append();

  // `write` runs only the first time that a key is given; after that its value is referred to.
  template <class Write>
  void Shared(std::string_view key, const Write& write) {
    if (Recall(values_, key)) return;
    write();
    Remember(values_, key);
  }

 private:
  using Memo = std::unordered_map<std::string_view, uint32_t>;

  bool Recall(const Memo& memo, std::string_view key);
  void Remember(Memo& memo, std::string_view key);
  void Put(char opcode, uint64_t operand = 0, size_t bytes = 0);
  void Flush();

  ByteSink sink_;
  std::string frame_;
  Memo texts_;
  Memo values_;
  std::deque<std::string> keys_;  // Of both memos, in the order of their indices.
};

}  // namespace memweir
