#pragma once

#include <map>

#include "core/heap/heaps.h"
#include "core/region/references.h"

namespace memweir {

struct ShareOptions {
  bool keep_until_opened = false;
  bool any_heap = false;
  bool unordered = false;  // The opening does not wait for the buffer's work.
};

// Names an offer within its device, and proves the right to it.
struct Claim {
  Key key = 0;        // This is a buffer's, or with `kept` a lease's.
  bool kept = false;  // The offer holds the memory by itself, until it has been taken up.
  Secret secret{};
};

// The owner's side of sharing. A process that has opened a buffer has a lease on it. Like
// unfinished work, a lease does not stop a free, but keeps the memory from being reused.
class Lender {
 public:
  struct Lease {
    RangeId root = 0;
    Bytes size = 0;
    Pieces pieces;
    Work work;
    std::optional<Secret> secret;  // It has one if it stands for a kept offer.
  };

  Lender(HeapContext& context, Heaps& heaps, References& references)
      : context_(context), buffers_(context.buffers), heaps_(heaps), references_(references) {}

  // Throws as Share would, with the reason.
  void RequireShareable(RangeId id, bool any_heap);
  // It may drop the lock.
  Claim Share(RangeId id, const ShareOptions& options);

  // Returns the new lease's key. Throws unless the claim is good.
  Key Lend(const Claim& claim);
  // Returns the lease if the work before its offer has finished, or else null. It drops the lock.
  const Lease* Ready(Key lease);
  // These two do nothing for one that has ended.
  void End(Key lease) noexcept;
  void Withdraw(const Claim& kept) noexcept;

  void EndAll() noexcept;
  [[nodiscard]] bool any() const { return !leases_.empty(); }

  static Error Stale();

 private:
  void AddWorkOn(RangeId root, Work& work);
  Lease LeaseOn(RangeId id, const Work& work);
  Key Add(Lease lease);
  [[nodiscard]] const Lease* KeptOffer(const Claim& claim) const;

  HeapContext& context_;
  BufferTable& buffers_;
  Heaps& heaps_;
  References& references_;
  std::map<Key, Lease> leases_;
};

}  // namespace memweir
