#include "core/pool/buffers.h"

namespace memweir {

void Buffers::ThrowStale() {
  throw Error(Code::kInvalidArgument,
              "the buffer handle is stale: it was already freed, or never allocated");
}

RangeId Buffers::ByAddress(Address address) {
  const RangeId id = addresses_.Find(address);
  if (id == 0) {
    throw Error(Code::kNotFound, "unknown address " + FormatAddress(address) +
                                     ": no live buffer of this device's pool starts there");
  }
  return id;
}

void Buffers::BeginHeld(const Range& range) noexcept {
  Holders::Holder& holder = holders_[range.tenant.holder];
  const Bytes active = range.size;
  const Bytes wrapped = range.arena == kWrapped ? active : 0;
  holder.requested += range.tenant.requested;
  ++holder.buffers;
  ++holder.users;
  accounts_.Charge(holder.account.get(), active - wrapped);
  ForEachUpwards(holder.account.get(), [&](Account& account) {
    account.active.Add(active);
    account.requested += range.tenant.requested;
    account.wrapped += wrapped;
    ++account.num_allocs;
  });
}

void Buffers::EndHeld(const Range& range) noexcept {
  Holders::Holder& holder = holders_[range.tenant.holder];
  holder.requested -= range.tenant.requested;
  --holder.buffers;
  ForEachUpwards(holder.account.get(), [&](Account& account) {
    account.requested -= range.tenant.requested;
    ++account.num_frees;
  });
}

void Buffers::DeactivateHeld(const Range& range) noexcept {
  Holders::Holder& holder = holders_[range.tenant.holder];
  const Bytes active = range.size;
  const Bytes wrapped = range.arena == kWrapped ? active : 0;
  --holder.users;
  accounts_.Refund(holder.account.get(), active - wrapped);
  ForEachUpwards(holder.account.get(), [&](Account& account) {
    account.active.Subtract(active);
    account.wrapped -= wrapped;
  });
}

void Buffers::SetPending(RangeId id, bool pending) noexcept {
  const Range& range = state_.placement[id];
  state_.counters.pending_buffers += pending ? 1 : UINT64_MAX;
  if (range.arena == kWrapped) return;
  const uint64_t change = pending ? range.size : 0 - range.size;
  state_.counters.pending += change;
  if (range.tenant.holder == 0) return;
  ForEachUpwards(holders_[range.tenant.holder].account.get(),
                 [&](Account& account) { account.pending += change; });
}

void Buffers::ReserveExtras() {
  if (!vacant_extras_.empty()) return;
  MakeRoom(vacant_extras_, extras_.size() + 1);
  extras_.emplace_back();
  vacant_extras_.push_back(static_cast<uint32_t>(extras_.size()));
}

Extras& Buffers::ExtrasOf(RangeId id) {
  Tenant& tenant = state_.placement[id].tenant;
  if (tenant.extras == 0) {
    ReserveExtras();
    tenant.extras = vacant_extras_.back();
    vacant_extras_.pop_back();
  }
  return extras_[tenant.extras - 1];
}

void Buffers::DropExtras(const Range& range) noexcept {
  Extras& extras = extras_[range.tenant.extras - 1];
  // The last added goes first: the driver lets go before the memory does.
  state_.farewells.Add(std::move(extras.adopted));
  state_.farewells.Add(std::move(extras.import));
  extras.uses.clear();  // Its capacity serves the next buffer.
  extras = {.uses = std::move(extras.uses)};
  vacant_extras_.push_back(range.tenant.extras);
}

}  // namespace memweir
