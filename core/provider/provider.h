#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "core/base/bytes.h"
#include "core/base/scope.h"
#include "core/base/slot_table.h"
#include "core/provider/ledger.h"
#include "core/provider/physical.h"

namespace memweir {

// A provider's answer. It allocates nothing, so a call can always be undone and reported.
struct [[nodiscard]] Status {
  enum class Kind : uint8_t { kOk, kOverBudget, kOutOfMemory, kAtLimit, kFailed };

  static Status OverBudget() { return {Kind::kOverBudget, "the budget does not allow it"}; }
  static Status OutOfMemory(const char* why) { return {Kind::kOutOfMemory, why}; }
  // The device has as many blocks as the limit of this name allows.
  static Status AtLimit(const char* name) { return {Kind::kAtLimit, name}; }
  static Status Failed(const char* why, Code code = Code::kInternal) {
    return {Kind::kFailed, why, code};
  }
  // Not the device's lack: no other size, mode or trim would help.
  static Status NoBookkeeping() {
    return Failed("out of host memory for the library's own bookkeeping", Code::kResourceExhausted);
  }
  [[nodiscard]] bool ok() const { return kind == Kind::kOk; }

  Kind kind = Kind::kOk;
  const char* why = "";         // Static text.
  Code code = Code::kInternal;  // Of a failure.
};

inline Error DriverError(const Status& status) {
  return {status.kind == Status::Kind::kFailed ? status.code : Code::kResourceExhausted,
          std::string("the driver failed: ") + status.why};
}

enum class MemorySource : uint8_t {
  kUnknown,
  kDriver,
  kBudget,
  kHeapEstimate,
  kSystem,
  kCgroup,
  kSimulated
};

// The figures of a cache that the driver keeps.
struct DriverPoolUsage {
  Bytes reserved = 0;
  Bytes peak_reserved = 0;  // Since the last sample.
  Bytes used = 0;
};

struct MemoryInfo {
  Bytes free = 0;
  Bytes total = 0;
  MemorySource source = MemorySource::kUnknown;
  Bytes grantable = 0;  // Free, less what we hold that the system does not count yet.
  Bytes budget = kNoLimit;
  Bytes budget_room = kNoLimit;
  Status health;  // Not ok once the device is lost.
  std::optional<DriverPoolUsage> driver_pool;

  [[nodiscard]] Bytes headroom() const { return std::min(grantable, budget_room); }
  [[nodiscard]] bool budget_is_the_limit() const { return budget_room < grantable; }
};

struct ProviderTraits {
  enum class Pages : uint8_t {
    kNone,
    kAliased,  // A page can be mapped at several addresses at once.
    kMoved,    // A page has one address, which Move changes.
  };

  Pages pages = Pages::kNone;
  const char* why_no_pages = "";      // If it is a surprise.
  const char* why_blocks_first = "";  // If there are pages, but only for those who insist.
  const char* why_no_overflow = "it is no GPU with memory of its own";  // Empty if it can overflow.
  const char* why_no_sharing = "no other process can map its memory";   // Empty if it can share.
  Bytes granularity = 2 * kMiB;   // Of every size and address. A power of two.
  Bytes largest_page = 2 * kMiB;  // Above the granularity where mapping costs by the page.
  bool host_accessible = false;
  bool zeroes_lazily = false;   // It is private anonymous memory, which nothing has pinned.
  bool huge_pages = false;      // Such memory asks the kernel for huge pages.
  bool stream_ordered = false;  // Only streams touch it, so a stream may reuse its own frees.
  bool imports = false;         // Host memory must be imported before the device can use it.
  bool adopts_its_own = false;  // What a caller gives it is device memory, and needs no import.
  bool conforms_all = false;    // Even a request without properties must go to the RegionDriver.
  bool scarce = false;          // Blocks start as small as they can.
  bool ends_at_fork = false;    // A child cannot use it.
  bool exports_all = false;     // Its memory can be exported whether or not its heap is shareable.
  bool driver_is_lent =
      false;  // The caller may destroy the driver once all its handles have ended.
  Bytes largest_block = kLargestSize;
  Bytes block_alignment = kNoLimit;  // The most that a block can be asked for.
  const char* largest_block_name = "";
  uint64_t most_blocks = kNoLimit;
  const char* most_blocks_name = "";
  std::array<uint8_t, kMemoryKinds> driver_heap_of{};
};

struct PageRef {
  uint64_t handle = 0;
  Bytes size = 0;
  const os::SharedFile* file = nullptr;  // As in Physical.
};

// Later work on one stream is to wait until another has reached a point.
struct StreamWait {
  Key waiter = 0;
  Key awaited = 0;
  uint64_t point = 0;
  StreamRef waiters_stream;
  DriverStream* awaited_stream = nullptr;
};

class RegionDriver;
class Copier;
class DriverPool;
class Exporter;

// Obtains memory, and decides nothing. Calls come from any thread, with no pool lock held.
// A call that fails has changed nothing, except that a failed Release must not be repeated.
class Provider : Immovable {
 public:
  virtual ~Provider() = default;

  [[nodiscard]] virtual const ProviderTraits& traits() const noexcept = 0;
  [[nodiscard]] virtual const Ledger& ledger() const noexcept = 0;
  virtual RegionDriver* regions() noexcept { return nullptr; }
  virtual StreamDriver* streams() noexcept { return nullptr; }
  virtual Copier* copier() noexcept { return nullptr; }
  virtual DriverPool* driver_pool() noexcept { return nullptr; }
  virtual Exporter* exporter() noexcept { return nullptr; }

  // The figures of a kind's heap. With `about_to_acquire`, figures that are a little old will do if
  // they leave ample room for it.
  virtual MemoryInfo Sample(Bytes about_to_acquire, MemoryKind kind) noexcept = 0;

  virtual Status Acquire(Physical& memory) noexcept = 0;
  // No work uses it, and a page is mapped nowhere.
  virtual Status Release(Physical& memory) noexcept = 0;

  virtual Status ReserveAddresses(Bytes size, Bytes alignment, Address& address) noexcept = 0;
  // A whole reservation, with nothing mapped in it.
  virtual Status ReleaseAddresses(Address address, Bytes size) noexcept = 0;
  // Maps the pages end to end, and makes them accessible.
  virtual Status Map(Address address, std::span<const PageRef> pages) noexcept = 0;
  // Whole pages, which no work uses at these addresses.
  virtual Status Unmap(Address address, Bytes size) noexcept = 0;
  // Neighbouring pages, as if they were one, which no work uses. Their contents may be lost.
  virtual Status Move(Address from, Address to, const PageRef& run) noexcept = 0;

  virtual Status OrderAfter(const StreamWait& wait) noexcept = 0;

  // Lets the device use host memory where it lies. Null if it cannot, or would do so slowly.
  virtual std::unique_ptr<Import> ImportHostMemory(Address /*address*/, Bytes /*size*/,
                                                   bool /*read_only*/) {
    return nullptr;
  }
};

// Passes everything on, so that a decorator overrides only its own concern.
class ProviderDecorator : public Provider {
 public:
  explicit ProviderDecorator(Provider& inner) : inner_(inner) {}

  [[nodiscard]] const ProviderTraits& traits() const noexcept override { return inner_.traits(); }
  [[nodiscard]] const Ledger& ledger() const noexcept override { return inner_.ledger(); }
  RegionDriver* regions() noexcept override { return inner_.regions(); }
  StreamDriver* streams() noexcept override { return inner_.streams(); }
  Copier* copier() noexcept override { return inner_.copier(); }
  DriverPool* driver_pool() noexcept override { return inner_.driver_pool(); }
  Exporter* exporter() noexcept override { return inner_.exporter(); }
  MemoryInfo Sample(Bytes about_to_acquire, MemoryKind kind) noexcept override {
    return inner_.Sample(about_to_acquire, kind);
  }
  Status Acquire(Physical& memory) noexcept override { return inner_.Acquire(memory); }
  Status Release(Physical& memory) noexcept override { return inner_.Release(memory); }
  Status ReserveAddresses(Bytes size, Bytes alignment, Address& address) noexcept override {
    return inner_.ReserveAddresses(size, alignment, address);
  }
  Status ReleaseAddresses(Address address, Bytes size) noexcept override {
    return inner_.ReleaseAddresses(address, size);
  }
  Status Map(Address address, std::span<const PageRef> pages) noexcept override {
    return inner_.Map(address, pages);
  }
  Status Unmap(Address address, Bytes size) noexcept override {
    return inner_.Unmap(address, size);
  }
  Status Move(Address from, Address to, const PageRef& run) noexcept override {
    return inner_.Move(from, to, run);
  }
  Status OrderAfter(const StreamWait& wait) noexcept override { return inner_.OrderAfter(wait); }
  std::unique_ptr<Import> ImportHostMemory(Address address, Bytes size, bool read_only) override {
    return inner_.ImportHostMemory(address, size, read_only);
  }

 private:
  Provider& inner_;
};

// The base of a back end: it keeps the ledger that all decorators above it share.
class TerminalProvider : public Provider {
 public:
  explicit TerminalProvider(const ProviderTraits& traits) : traits_(traits) {}

  [[nodiscard]] const ProviderTraits& traits() const noexcept final { return traits_; }
  [[nodiscard]] const Ledger& ledger() const noexcept final { return ledger_; }

  Status Acquire(Physical& memory) noexcept final {
    const Status status = Obtain(memory);
    if (!status.ok() || ledger_.PublishAcquired(memory.ticket, memory.size)) return status;
    (void)GiveBack(memory);
    return Status::Failed("the ledger would overflow");
  }

  Status Release(Physical& memory) noexcept final {
    const Status status = GiveBack(memory);
    if (!status.ok() || ledger_.PublishReleased(memory.ticket)) return status;
    return Status::Failed("the ledger would underflow");
  }

  // A back end overrides these if it has pages, or streams that can wait for each other.
  Status ReserveAddresses(Bytes /*size*/, Bytes /*alignment*/,
                          Address& /*address*/) noexcept override {
    return Absent();
  }
  Status ReleaseAddresses(Address /*address*/, Bytes /*size*/) noexcept override {
    return Absent();
  }
  Status Map(Address /*address*/, std::span<const PageRef> /*pages*/) noexcept override {
    return Absent();
  }
  Status Unmap(Address /*address*/, Bytes /*size*/) noexcept override { return Absent(); }
  Status Move(Address /*from*/, Address /*to*/, const PageRef& /*run*/) noexcept override {
    return Absent();
  }
  Status OrderAfter(const StreamWait& /*wait*/) noexcept override { return Absent(); }

 private:
  static Status Absent() { return Status::Failed("the device has no such operation"); }

  virtual Status Obtain(Physical& memory) noexcept = 0;
  virtual Status GiveBack(const Physical& memory) noexcept = 0;

  ProviderTraits traits_;
  Ledger ledger_;
};

inline PageRef RefTo(const Physical& page) {
  return {.handle = page.handle, .size = page.size, .file = page.file.get()};
}

inline Bytes TotalSize(std::span<const PageRef> pages) {
  Bytes total = 0;
  for (const PageRef& page : pages) total += page.size;
  return total;
}

}  // namespace memweir
