#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "core/device/device.h"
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
  // Called only if a device is to be made, with no lock held.
  std::function<std::unique_ptr<Provider>(const Settings&)> make_provider;
  std::pmr::memory_resource* bookkeeping = os::TableMemory();
  std::shared_ptr<void> attachment;  // The opener's, kept until the device is gone.
};

// This outlives its device by a moment.
struct Opened {
  Settings settings;
  std::shared_ptr<void> attachment;
};

// Slots are never freed or destroyed, so any handle leads to a mutex that can be locked, even while
// another thread closes the device or the process exits.
struct alignas(64) DeviceSlot {
  os::DeviceMutex mutex;
  bool shared = false;
  uint8_t background_calls = 0;  // So many of the library's own threads are in the middle of one.
  Key key = 0;
  Device* device = nullptr;
  uint64_t references = 0;
  std::atomic<StreamDriver::Identifier> identifier{nullptr};  // It is read without the lock.
  const Opened* opened = nullptr;
  uint64_t next_generation = 0;
};

extern constinit std::array<DeviceSlot, kDeviceSlots> device_slots;

Handle OpenDevice(const Opening& opening);
void CloseDevice(Handle handle);
// Returns what was still live.
HolderTotal DestroyDevice(Handle handle);

// Returns the identity of a driver's raw stream, or 0 if there is none or the device must ask for
// itself. No lock is held.
[[gnu::always_inline]] inline uint64_t IdentifyStream(Handle on_device, uint64_t stream) noexcept {
  if (stream == 0) return 0;
  const StreamDriver::Identifier identify =
      device_slots[SlotOf(on_device)].identifier.load(std::memory_order_acquire);
  return identify != nullptr ? identify(stream) : 0;
}

// Holds a device's lock for one call. As it ends, it does what had to wait for the lock to be
// dropped: users' release callbacks, and destroying a device that nothing refers to any more.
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
  static constexpr Kind kHeap{"heap", false};
  static constexpr Kind kHook{"hook", false};
  static constexpr Kind kMeasurement{"measurement", false};

  [[gnu::always_inline]] Access(Handle handle, Kind kind)
      : slot_(SlotFor(handle)), handle_(handle) {
    slot_.mutex.lock();
    device_ = slot_.device;
    if (Rarely(device_ == nullptr) ||
        (kind.is_device && (Rarely(slot_.key != KeyOf(handle)) || Rarely(slot_.references == 0)))) {
      slot_.mutex.unlock();
      ThrowStale(handle, kind);
    }
  }

  [[gnu::always_inline]] ~Access() {
    if (Rarely(slot_.references == 0) ||
        (Rarely(device_->lock().has_deferred_deleters()) && !no_callbacks_)) {
      UnlockAndFinish(slot_);
    } else {
      slot_.mutex.unlock();
    }
  }

  // Leaves release callbacks that other calls have made due to those calls.
  void RunNoCallbacks(bool none) { no_callbacks_ = none; }

  Device* operator->() const { return device_; }
  Device& operator*() const { return *device_; }
  [[nodiscard]] void* attachment() const { return slot_.opened->attachment.get(); }

  [[nodiscard]] Handle HandleFor(Key key) const { return HandleBeside(handle_, key); }

  // The key of a second handle in the same call, or 0 for none.
  [[nodiscard, gnu::always_inline]] Key KeyHere(Handle other, Kind kind) const {
    if (other == 0) return 0;
    const Key key = other - (handle_ - KeyOf(handle_));
    if (Rarely(key - 1 >= KeyOf(UINT64_MAX))) ThrowForeign(kind);
    return key;
  }

  static void UnlockAndFinish(DeviceSlot& slot) noexcept;
  [[nodiscard]] DeviceSlot& slot() const { return slot_; }

 private:
  [[gnu::always_inline]] static DeviceSlot& SlotFor(Handle handle) {
    DeviceSlot* slot = &device_slots[SlotOf(handle)];
    asm("" : "+r"(slot));  // GCC would otherwise work out the address anew at each use.
    return *slot;
  }
  [[noreturn]] static void ThrowStale(Handle handle, Kind kind);
  [[noreturn]] static void ThrowForeign(Kind kind);

  DeviceSlot& slot_;
  Device* device_;
  Handle handle_;
  bool no_callbacks_ = false;
};

// Marks a call of one of the library's own threads. Whoever ends the device waits for that, since
// the driver may go next.
class BackgroundCall : Immovable {
 public:
  explicit BackgroundCall(const Access& device);
  ~BackgroundCall();

 private:
  DeviceSlot& slot_;
};

}  // namespace memweir
