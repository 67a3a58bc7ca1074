#include "core/device/registry.h"

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <utility>

#include "core/device/diagnostics.h"
#include "core/os/descriptor.h"
#include "core/os/process.h"

namespace memweir {

constinit std::array<DeviceSlot, kDeviceSlots> device_slots;

namespace {

// Held while a slot is found and filled. It comes before any slot's mutex.
constinit os::Mutex slots_mutex;

// Slot 0 stays empty, so that no handle is null and no small integer is a handle.
std::span<DeviceSlot> UsableSlots() { return std::span(device_slots).subspan(1); }

Handle HandleOf(const DeviceSlot& slot) {
  return (static_cast<Handle>(&slot - device_slots.data()) << kKeyBits) | slot.key;
}

// A fork happens with every lock held, so that the child finds each structure whole.
constinit size_t slots_ever_used = 0;

void LockAll() {
  slots_mutex.lock();
  for (DeviceSlot& slot : UsableSlots().first(slots_ever_used)) slot.mutex.LockForFork();
  os::LeafMutex().lock();
}

void UnlockAll() {
  os::LeafMutex().unlock();
  for (DeviceSlot& slot : UsableSlots().first(slots_ever_used)) slot.mutex.unlock();
  slots_mutex.unlock();
}

void UnlockAllInChild() {
  for (DeviceSlot& slot : UsableSlots().first(slots_ever_used)) {
    slot.background_calls = 0;
    if (slot.device != nullptr) slot.device->ForgetOtherThreads();
  }
  os::Descriptor::CloseAllInChild();
  UnlockAll();
}

// As the library loads: a fork that is already under way runs no handler that the first opening
// adds.
[[gnu::constructor(101)]] void GuardSlotsAcrossForks() {
  os::OnFork(LockAll, UnlockAll, UnlockAllInChild);
}

constinit std::atomic<bool> exiting{false};
constinit thread_local bool on_background_thread = false;

// The library's threads must be out of the driver before a device or the process ends. The wait
// is limited, since one may be in a callback that needs ours. The slot is locked.
void OutwaitBackgroundCalls(DeviceSlot& slot) {
  const os::Clock::time_point deadline = os::Clock::now() + std::chrono::seconds(5);
  while (slot.background_calls != 0 && !on_background_thread && os::Clock::now() < deadline) {
    slot.device->lock().WaitForChange(deadline);
  }
}

void StopIdleRelease() {
  exiting = true;
  for (DeviceSlot& slot : UsableSlots()) {
    const std::scoped_lock lock(slot.mutex);
    OutwaitBackgroundCalls(slot);
  }
}

// Ends by itself within an interval of the device's end. It keeps nothing alive.
void ReleaseIdleCache(Handle handle, std::chrono::milliseconds interval) {
  DeviceSlot& slot = device_slots[SlotOf(handle)];
  for (;;) {
    os::Sleep(interval);
    {
      // Not through an Access, which would take the ending of a closed device from its closer.
      const std::scoped_lock lock(slot.mutex);
      if (slot.device == nullptr || slot.key != KeyOf(handle) || exiting) return;
      if (slot.references == 0) continue;
    }
    try {
      const Access device(handle, Access::kHook);
      if (slot.key != KeyOf(handle) || exiting) return;
      if (slot.references == 0) continue;  // A lent driver may be gone.
      const BackgroundCall call(device);
      device->Trim(0, true);
    } catch (const Error& error) {
      if (error.code() == Code::kInvalidArgument) return;
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it is tried again.
    }
  }
}

std::optional<Handle> JoinShared(std::string_view name, const Settings& asked) {
  for (DeviceSlot& slot : UsableSlots().first(slots_ever_used)) {
    const std::scoped_lock lock(slot.mutex);
    if (slot.device == nullptr || !slot.shared || slot.device->config().name != name) continue;
    Settings open = slot.opened->settings;
    open.Set(Settings::kBudget, slot.device->budget());
    open.Set(Settings::kMode, static_cast<uint64_t>(slot.device->config().mode));
    asked.RequireSameAs(open, name);
    if (asked.Has(Settings::kTrackFailures) && asked[Settings::kTrackFailures] != 0) {
      slot.device->failures().tracker.AskToAttach();
    }
    ++slot.references;
    return HandleOf(slot);
  }
  return std::nullopt;
}

// A closed device whose last work was unfinished waits for some call to notice that it has ended.
void EndLingeringDevices() {
  size_t used = 0;
  {
    const std::scoped_lock slots(slots_mutex);
    used = slots_ever_used;
  }
  for (DeviceSlot& slot : UsableSlots().first(used)) {
    slot.mutex.lock();
    if (slot.device != nullptr && slot.references == 0 && slot.device->stream_driver() != nullptr) {
      Access::UnlockAndFinish(slot);
    } else {
      slot.mutex.unlock();
    }
  }
}

DeviceSlot& VacantSlot() {
  for (DeviceSlot& slot : UsableSlots().first(slots_ever_used)) {
    const std::scoped_lock lock(slot.mutex);
    if (slot.device == nullptr) return slot;
  }
  if (slots_ever_used == UsableSlots().size()) {
    throw Error(Code::kFailedPrecondition,
                "a process can have " + std::to_string(slots_ever_used) +
                    " devices at most; close some, and end their buffers, streams and accounts");
  }
  return UsableSlots()[slots_ever_used++];
}

}  // namespace

Handle OpenDevice(const Opening& opening) {
  EndLingeringDevices();
  const Settings asked = Settings::Parse(opening.name, opening.settings);
  auto opened = std::make_unique<Opened>(Opened{asked, opening.attachment});
  Settings& settings = opened->settings;
  const auto join = [&] {
    return opening.is_private ? std::nullopt : JoinShared(opening.name, asked);
  };
  {
    const std::scoped_lock slots(slots_mutex);
    if (const std::optional<Handle> shared = join()) return *shared;
  }
  settings.AddEnvironment(opening.name, opening.is_private);
  const Diagnostics diagnostics(settings);
  // Made before the locks and so destroyed after them: a driver may take long, or run users' code.
  std::unique_ptr<Provider> provider = opening.make_provider(settings);
  std::unique_ptr<Device> device;
  const std::scoped_lock slots(slots_mutex);
  if (const std::optional<Handle> shared = join()) return *shared;
  const auto milliseconds = [&](Settings::Name setting) {
    return std::chrono::milliseconds(settings[setting]);
  };

  DeviceSlot& slot = VacantSlot();
  const std::scoped_lock lock(slot.mutex);
  device = std::make_unique<Device>(
      slot.mutex, std::move(provider),
      DeviceConfig{.name = std::string(opening.name),
                   .mode = static_cast<PoolMode>(settings[Settings::kMode]),
                   .budget = settings[Settings::kBudget],
                   .overflow = settings[Settings::kOverflowLimit],
                   .warn_overflow = settings[Settings::kWarnOverflow] != 0,
                   .park_timeout = milliseconds(Settings::kParkTimeoutMs),
                   .track_failures = settings[Settings::kTrackFailures] != 0,
                   .first_generation = slot.next_generation,
                   .ordinal = opening.ordinal,
                   .blocks = {.min_size = settings[Settings::kMinBlockSize],
                              .max_size = settings[Settings::kMaxBlockSize],
                              .max_count = settings[Settings::kMaxBlockCount]},
                   .nearest_multiple = settings[Settings::kNearestMultiple],
                   .bookkeeping = opening.bookkeeping});
  diagnostics.Start(*device);
  slot.key = NewKey();
  const Handle handle = HandleOf(slot);
  if (const auto interval = milliseconds(Settings::kIdleReleaseMs); interval.count() != 0) {
    // After the driver has loaded, so that this runs before its own clean-up.
    static const int registered [[maybe_unused]] = std::atexit(StopIdleRelease);
    if (device->stream_driver() != nullptr) {  // That driver may have loaded since.
      static const int again [[maybe_unused]] = std::atexit(StopIdleRelease);
    }
    os::StartThread([handle, interval] { ReleaseIdleCache(handle, interval); });
  }
  const StreamDriver* streams = device->stream_driver();
  slot.identifier = streams != nullptr ? streams->identifier() : nullptr;
  slot.device = device.release();
  slot.opened = opened.release();
  slot.shared = !opening.is_private;
  slot.references = 1;
  return handle;
}

void CloseDevice(Handle handle) {
  const Access device(handle, Access::kDevice);
  DeviceSlot& slot = device_slots[SlotOf(handle)];
  if (--slot.references != 0) return;
  device->watch().ListLeaks("at close");
  OutwaitBackgroundCalls(slot);
  // A destroyed stream that has finished since it was last asked would keep the device alive.
  device->UpdateFigures();
  device->WindDown(true);
}

HolderTotal DestroyDevice(Handle handle) {
  const Access device(handle, Access::kDevice);
  DeviceSlot& slot = device_slots[SlotOf(handle)];
  if (slot.shared) {
    throw Error(Code::kFailedPrecondition,
                "cannot destroy a shared device, which others may use; only a private one");
  }
  OutwaitBackgroundCalls(slot);
  HolderTotal live = device->EndEverything();
  slot.references = 0;
  return live;
}

BackgroundCall::BackgroundCall(const Access& device) : slot_(device.slot()) {
  on_background_thread = true;
  ++slot_.background_calls;
}

BackgroundCall::~BackgroundCall() {
  // A forked child has set it to zero already.
  if (slot_.background_calls != 0) --slot_.background_calls;
  slot_.device->lock().NotifyChange();
}

void Access::UnlockAndFinish(DeviceSlot& slot) noexcept {
  // Destroyed in reverse order, after the unlock.
  std::unique_ptr<const Opened> opened;
  std::unique_ptr<Device> device;
  DeferredDeleters deleters;
  if (slot.references == 0) {
    if (slot.device->traits().driver_is_lent) OutwaitBackgroundCalls(slot);
    slot.device->WindDown(false);
  }
  slot.device->lock().HandOver(deleters);
  if (slot.references == 0 && slot.device->unused()) {
    slot.next_generation = slot.device->next_generation();
    slot.identifier = nullptr;
    device.reset(std::exchange(slot.device, nullptr));
    opened.reset(std::exchange(slot.opened, nullptr));
  }
  slot.mutex.unlock();
  if (device) Diagnostics::AtEnd(*device);
}

void Access::ThrowStale(Handle handle, Kind kind) {
  const std::string name = kind.name;
  if (handle == 0) throw Error(Code::kInvalidArgument, "the " + name + " handle is null");
  throw Error(Code::kInvalidArgument,
              "the " + name + " handle is stale: it was already freed or closed, or never made");
}

void Access::ThrowForeign(Kind kind) {
  throw Error(Code::kInvalidArgument,
              "the " + std::string(kind.name) + " belongs to another device");
}

}  // namespace memweir
