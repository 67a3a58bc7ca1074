#pragma once

#include <array>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "core/device/crowd.h"
#include "core/device/settings.h"

namespace memweir {

// What a caller holds: a device slot's number above the key of something in that device.
using Handle = uint64_t;
inline constexpr size_t kDeviceSlots = size_t{1} << (64 - kKeyBits);

constexpr size_t SlotOf(Handle handle) { return handle >> kKeyBits; }
constexpr Key KeyOf(Handle handle) { return handle & ((Handle{1} << kKeyBits) - 1); }

constexpr Handle HandleBeside(Handle other, Key key) { return (other - KeyOf(other)) | key; }

struct Opening {
  std::string_view name;
  std::span<const char* const> settings;
  bool is_private = false;
  int64_t ordinal = 0;
  // Called only if a pool is to be made, with no lock held.
  std::function<std::unique_ptr<Provider>(const Settings&)> make_provider;
  std::pmr::memory_resource* bookkeeping = os::TableMemory();
  std::shared_ptr<void> attachment;  // The opener's, kept until the pool is gone.
};

// What outlives a device's pool by a moment.
struct Opened {
  Settings settings;
  std::shared_ptr<void> attachment;
};

// Slots are never freed or destroyed, so any handle leads to a mutex that can be locked, even while
// another thread closes the device or the process exits.
struct alignas(64) DeviceSlot {
  os::Mutex mutex;
  bool shared = false;
  bool releasing_idle = false;  // The idle-release thread is in the middle of a trim.
  Crowd crowd;
  Key key = 0;
  Pool* pool = nullptr;
  // What plain calls need not check again. Both are 0 from the start of an Access to its end.
  std::atomic<Handle> plain_device{0};  // The device, while it is open and takes plain calls.
  Handle quiet_stream = 0;              // The last that Pool::NoteIfQuiet accepted.
  const Opened* opened = nullptr;
  uint64_t references = 0;
  uint64_t next_generation = 0;

  // Without the lock it is only a hint.
  [[nodiscard]] Handle PlainDevice() const { return plain_device.load(std::memory_order_relaxed); }
};

extern constinit std::array<DeviceSlot, kDeviceSlots> device_slots;

Handle OpenDevice(const Opening& opening);
void CloseDevice(Handle device);
// Returns what was still live.
HolderTotal DestroyDevice(Handle device);

// Holds a device's lock for one call. As it ends, it does what had to wait for the lock to be
// dropped: users' release callbacks, and destroying a pool that nothing refers to any more.
class Access : Immovable {
 public:
  // What a handle should name. A device must be open; anything else outlasts the last close.
  struct Kind {
    const char* name;
    bool is_device;
  };
  static constexpr Kind kDevice{"device", true};
  static constexpr Kind kBuffer{"buffer", false};
  static constexpr Kind kStream{"stream", false};
  static constexpr Kind kAccount{"account", false};
  static constexpr Kind kHook{"hook", false};
  static constexpr Kind kMeasurement{"measurement", false};

  enum class Purpose : uint8_t {
    kAny,
    kAllocateOrFree,  // These can do without clearing the pool's shelves.
    kLaneCall,        // One of those that a lane could have served.
  };

  Access(Handle handle, Kind kind, Purpose purpose = Purpose::kAny)
      : slot_(device_slots[SlotOf(handle)]), handle_(handle) {
    slot_.mutex.lock();
    if (slot_.pool == nullptr ||
        (kind.is_device && (slot_.key != KeyOf(handle) || slot_.references == 0))) [[unlikely]] {
      slot_.mutex.unlock();
      ThrowStale(handle, kind);
    }
    slot_.plain_device.store(0, std::memory_order_relaxed);
    slot_.quiet_stream = 0;
    if (slot_.crowd.gathered()) [[unlikely]] {
      slot_.crowd.Recall(*slot_.pool, purpose == Purpose::kLaneCall);
    }
    if (purpose == Purpose::kAny && slot_.pool->has_shelved()) slot_.pool->ClearShelves();
  }

  ~Access() {
    if (slot_.references != 0 && (slot_.pool->state().farewells.empty() || no_callbacks_))
        [[likely]] {
      if (slot_.pool->takes_plain_calls() && !slot_.crowd.gathered()) {
        slot_.plain_device.store(HandleFor(slot_.key), std::memory_order_relaxed);
      }
      slot_.mutex.unlock();
    } else {
      UnlockAndFinish(slot_);
    }
  }

  // Leaves release callbacks that other calls have made due to those calls.
  void RunNoCallbacks(bool none) { no_callbacks_ = none; }

  Pool* operator->() const { return slot_.pool; }
  Pool& operator*() const { return *slot_.pool; }
  [[nodiscard]] void* attachment() const { return slot_.opened->attachment.get(); }

  [[nodiscard]] Handle HandleFor(Key key) const { return HandleBeside(handle_, key); }

  // The key of a second handle in the same call, or 0 for none.
  [[nodiscard]] Key KeyHere(Handle other, Kind kind) const {
    if (other != 0 && (SlotOf(other) != SlotOf(handle_) || KeyOf(other) == 0)) [[unlikely]] {
      ThrowForeign(kind);
    }
    return KeyOf(other);
  }

  static void UnlockAndFinish(DeviceSlot& slot) noexcept;

 private:
  [[noreturn]] static void ThrowStale(Handle handle, Kind kind);
  [[noreturn]] static void ThrowForeign(Kind kind);

  DeviceSlot& slot_;
  Handle handle_;
  bool no_callbacks_ = false;
};

}  // namespace memweir
