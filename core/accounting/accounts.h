#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "core/accounting/counters.h"
#include "core/base/slot_table.h"

namespace memweir {

// Every figure includes the accounts below.
struct Account : std::enable_shared_from_this<Account> {
  Key key = 0;
  std::shared_ptr<Account> parent;
  std::string path;
  Bytes limit = kNoLimit;
  Bytes reserve = 0;
  Bytes used = 0;  // Against the limit: its own pooled bytes, and each child's claim.
  Gauge active;
  Bytes requested = 0;
  Bytes wrapped = 0;
  Bytes pending = 0;
  uint64_t num_allocs = 0;
  uint64_t num_frees = 0;
  uint64_t num_oom = 0;

  [[nodiscard]] Bytes claim() const { return std::max(used, reserve); }
};

template <class Visitor>
void ForEachUpwards(Account* account, const Visitor& visit) {
  for (; account != nullptr; account = account->parent.get()) visit(*account);
}

struct Admission {
  const Account* refuser = nullptr;
  Bytes excess = 0;      // By how much it would pass the refuser's limit.
  Bytes unreserved = 0;  // If admitted: the part that no reservation covers.
};

// A device's tree of accounts, under the pool's lock.
class Accounts {
 public:
  // Both throw if the handle or the name is bad.
  [[nodiscard]] Account& Get(Key key) const;
  Account& Create(Account* parent, std::string_view name, Bytes limit);
  void Close(Account& account);
  void CloseAll() {
    open_.ForEach([&](const Account& account) { open_.Remove(account.key); });
  }

  // Whether an account, which may be null, could use `bytes` more.
  [[nodiscard]] static Admission Admit(const Account* account, Bytes bytes) noexcept;
  void Charge(Account* account, Bytes bytes) noexcept;
  void Refund(Account* account, Bytes bytes) noexcept;
  void SetReserve(Account& account, Bytes reserve) noexcept;

  // Room that reservations hold and have not used yet.
  [[nodiscard]] Bytes unspent() const { return unspent_; }
  [[nodiscard]] const Account* LargestReservation() const;

  [[nodiscard]] bool empty() const { return open_.empty(); }
  void ResetPeaks();

 private:
  // Adds `change`, which wraps round for a decrease, and passes on what the claims change by.
  void ChangeUse(Account* account, uint64_t change) noexcept;

  SlotTable<Account> open_;
  Bytes unspent_ = 0;
};

}  // namespace memweir
