#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <memory>

#include "core/provider/provider.h"
#include "core/provider/stream_source.h"

namespace memweir {

// The numbers of these three are the C interface's.
enum class Visibility : uint8_t { kDefault, kHostOnly, kDeviceOnly, kHostToDevice, kDeviceToHost };
enum class Usage : uint8_t {
  kDefault,
  kStaticStorage,
  kDynamicStorage,
  kUniformStorage,
  kTransferSource,
  kTransferDestination,
  kTransferBoth
};
enum class Caching : uint8_t { kDefault, kCached, kUncached, kCachedCoherent, kUncachedCoherent };

struct Properties {
  Visibility visibility = Visibility::kDefault;
  Usage usage = Usage::kDefault;
  Caching caching = Caching::kDefault;
  bool dedicated = false;
  bool own_object = false;
  bool device_address = false;
  uint32_t memory_type_bits = 0;
  bool optimal_tiling = false;
  uint64_t dedicated_image = 0;
  uint64_t dedicated_buffer = 0;
};

// What a request comes to on one device.
struct Fit {
  Bytes size = 0;
  Bytes alignment = 0;
  std::array<MemoryKind, 32> kinds{};  // Best first.
  uint8_t kind_count = 1;
  bool dedicated = false;
  bool own_object = false;
  bool unmappable = false;  // Even if its block is mapped.
  Dedication dedication;
};

// A place in a block.
struct BlockOffset {
  const Physical* block = nullptr;
  Bytes offset = 0;
};

// The side of a back end that deals with parts of blocks. Only those have one whose buffers are
// more than an address. Calls come from any thread, with no pool lock held.
class RegionDriver : Immovable {
 public:
  virtual ~RegionDriver() = default;

  // May raise the size and alignment. Throws if the device has no such memory.
  virtual void Conform(const Properties& properties, Fit& fit) = 0;
  virtual void ConformBlock(Physical& /*block*/) noexcept {}

  virtual Status CreateObject(BlockOffset place, Bytes size, uint64_t& object) noexcept = 0;
  virtual void DestroyObject(uint64_t object) noexcept = 0;

  // Only for a block that is not coherent. The range is a multiple of 256 bytes.
  virtual Status Sync(BlockOffset /*place*/, Bytes /*size*/, bool /*invalidate*/) noexcept {
    return {};
  }

  // Why Copy cannot reach a block, or null if it can. Copy returns when it is done.
  [[nodiscard]] virtual const char* WhyNoCopy(const Physical& /*block*/) const noexcept {
    return "its back end gave no mapping";
  }
  virtual Status Copy(BlockOffset /*from*/, BlockOffset /*to*/, Bytes /*size*/) noexcept {
    return Status::Failed("the back end cannot copy");
  }

  // Around the caller's object, or around a new one if that is 0. Null if the device has none.
  virtual std::unique_ptr<StreamSource> MakeSource(uint64_t /*native*/) { return nullptr; }
};

// Addresses for blocks that have none. Each is aligned to at least its block's size, so that an
// aligned address is an aligned offset too. They are never reused.
class InventedAddresses {
 public:
  // 0 once they have run out, and for an alignment that would soon use them up.
  Address Next(const Physical& block) noexcept {
    if (block.alignment > 64 * kGiB) return 0;
    const Bytes alignment = std::max(std::bit_ceil(block.size), block.alignment);
    Address next = next_.load();
    for (;;) {
      const Address address = AlignUp(next, alignment);
      if (address > kLargestSize) return 0;
      if (next_.compare_exchange_weak(next, address + block.size)) return address;
    }
  }

 private:
  std::atomic<Address> next_{Address{1} << 48U};  // Above any real pointer.
};

}  // namespace memweir
