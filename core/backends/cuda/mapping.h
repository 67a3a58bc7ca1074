#pragma once

#include <list>

#include "core/backends/cuda/peers.h"

namespace memweir::cuda {

// Reserves a GPU's addresses, and maps pages at them: its own, and those of other processes.
class Mapper : Immovable {
 public:
  Mapper(std::shared_ptr<Context> context, const Contexts& all, bool with_peers, Bytes granularity)
      : context_(std::move(context)),
        accessors_(all, *context_, with_peers),
        granularity_(granularity) {}

  ~Mapper() { EndRetired(); }

  [[nodiscard]] Context& context() const { return *context_; }
  Accessors& accessors() { return accessors_; }

  // These are as in Provider.
  Status ReserveAddresses(Bytes size, Bytes alignment, Address& address) const noexcept;
  Status ReleaseAddresses(Address address, Bytes size) const noexcept;
  Status Map(Address address, std::span<const PageRef> pages) noexcept;
  Status Unmap(Address address, Bytes size) const noexcept;

  struct Reservation {
    Extent addresses;
    Bytes mapped = 0;
  };
  // Unmaps and releases these. That could invalidate a graph capture, so during one they are left
  // to a later EndRetired.
  void Retire(std::list<Reservation>& unused) noexcept;
  void EndRetired() noexcept;

 private:
  Result SetAccess(Address address, Bytes size) noexcept;

  std::shared_ptr<Context> context_;
  Accessors accessors_;
  Bytes granularity_;
  std::list<Reservation> retired_;  // LeafMutex guards it.
};

}  // namespace memweir::cuda
