#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "core/accounting/accounts.h"

namespace memweir {

struct HolderTotal {
  std::string account;
  std::string tag;
  Bytes requested = 0;
  uint64_t buffers = 0;
};

using HolderId = uint32_t;  // 0: no account and no tag, which is counted by subtraction.

// Totals for each pair of account and tag, under the pool's lock.
class Holders {
 public:
  struct Holder {
    std::shared_ptr<Account> account;  // Frees in flight may outlast its closing.
    std::string tag;
    Bytes requested = 0;
    uint64_t buffers = 0;
    uint64_t users = 0;  // Live buffers, and frees in flight.
  };

  // An id with no users is good only until the next call. Allocates only for a new pair.
  HolderId Intern(Account* account, std::string_view tag);
  Holder& operator[](HolderId id) { return *holders_[id - 1]; }

  // Largest first.
  [[nodiscard]] std::vector<HolderTotal> Totals(const Counters& device, size_t most) const;

  // If set, it flags the ids that must keep their meaning though they have no users.
  std::function<void(std::vector<bool>& named)> mark_named;

 private:
  using Name = std::pair<const Account*, std::string_view>;
  struct NameHash {
    size_t operator()(const Name& name) const noexcept {
      return std::hash<std::string_view>()(name.second) ^ std::hash<const Account*>()(name.first);
    }
  };

  // Unused pairs stay for the next round of a loop, but one-off tags must not pile up.
  void DropUnused();

  static constexpr size_t kAlwaysKept = 4096;

  std::vector<std::unique_ptr<Holder>> holders_;
  std::vector<HolderId> vacant_;
  std::unordered_map<Name, HolderId, NameHash> ids_;
  size_t drop_at_ = kAlwaysKept;
  HolderId last_ = 0;  // Requests come in runs, and hashing costs a third of a warm one.
};

}  // namespace memweir
