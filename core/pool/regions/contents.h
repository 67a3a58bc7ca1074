#pragma once

#include <span>

#include "core/pool/pool.h"

namespace memweir {

struct BufferInfo {
  Address address = 0;
  Bytes size = 0;
  Bytes active = 0;
  bool host_accessible = false;
  bool read_only = false;
  bool wrapped = false;
  bool mappable = false;
  Address host = 0;  // Where the CPU could reach it, or 0.
  BufferKey owner = 0;
  Bytes owner_offset = 0;
  BlockOffset place;    // No block on a device whose buffers are only addresses.
  uint64_t object = 0;  // Its root's own, or 0.
};

// Where a buffer's or a crop's bytes are, and the CPU's ways to them. All but Describe may drop
// the lock.
class Contents {
 public:
  Contents(Pool& pool, RangeId id) : pool_(pool), id_(id), root_(pool.references().RootOf(id)) {}

  [[nodiscard]] BufferInfo Describe() const;
  Address Map();
  void Unmap();
  void Sync(bool invalidate);
  void Upload(Bytes offset, std::span<const std::byte> data);
  void Download(Bytes offset, std::span<std::byte> data);
  void Clear();

 private:
  class Turn;

  // The root is held.
  void SyncBytes(const BufferInfo& info, Bytes offset, Bytes size, bool invalidate);
  // `copy` moves one piece between the caller's data and a mapping; the other does it all.
  template <class Copy, class CopyByAddress>
  void Transfer(Bytes offset, Bytes size, bool upload, const Copy& copy,
                const CopyByAddress& copy_by_address);
  template <class Copy>
  void TransferStaged(const BufferInfo& info, Bytes offset, Bytes size, bool upload,
                      const Copy& copy);

  Pool& pool_;
  RangeId id_;
  RangeId root_;
};

}  // namespace memweir
