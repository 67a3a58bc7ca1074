#pragma once

#include <memory>

#include "core/os/shared_file.h"
#include "core/provider/ledger.h"
#include "core/provider/stream_driver.h"

namespace memweir {

// A device's memory comes in kinds that never share a block. Most devices have only kind 0.
using MemoryKind = uint8_t;
inline constexpr size_t kMemoryKinds = 256;

// The one image or buffer of the caller's that a block is made for.
struct Dedication {
  uint64_t image = 0;
  uint64_t buffer = 0;
  Bytes size = 0;  // Exactly as the driver asked for it.
};

// A block in its driver's terms, where its address is not all there is to it.
struct NativeBlock {
  uint64_t memory = 0;
  uint64_t object = 0;  // Spans the block.
  uint64_t device_address = 0;
  Address host = 0;  // Where it is mapped, or 0.
  uint32_t memory_type = 0;
  bool coherent = true;
};

// One piece of physical memory.
struct Physical {
  enum class Form : uint8_t { kBlock, kPage };

  Form form = Form::kPage;
  Bytes size = 0;
  Bytes alignment = 0;  // Of a block.
  MemoryKind kind = 0;
  bool overflow = false;   // It is the host's memory, standing in for the device's.
  bool shareable = false;  // Its heap is.
  // The host's shareable pages lie in this. Their handle is their offset, and is set beforehand.
  std::shared_ptr<const os::SharedFile> file;
  Dedication dedication;
  StreamRef stream;  // While a DriverPool's block is acquired: the stream that may use it at once.
  bool freed = false;   // By DriverPool::FreeOn, so that its release is only published.
  uint64_t handle = 0;  // Set by Acquire, like `native`. For a block, its address.
  NativeBlock native;
  Ticket ticket;

  [[nodiscard]] bool acquired() const { return ticket.state == Ticket::State::kAcquired; }
};

// Host memory that the driver has taken as a block, until this is destroyed.
struct Import : Foreign {
  Physical block;
};

}  // namespace memweir
