#include "core/device/registry.h"

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <utility>

#include "core/device/diagnostics.h"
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
  for (DeviceSlot& slot : UsableSlots().first(slots_ever_used)) slot.mutex.lock();
  for (size_t lane = 0; lane < Lanes::kCount; ++lane) Crowd::LockOf(lane).lock();
  os::LeafMutex().lock();
}

void UnlockAll() {
  os::LeafMutex().unlock();
  for (size_t lane = 0; lane < Lanes::kCount; ++lane) Crowd::LockOf(lane).unlock();
  for (DeviceSlot& slot : UsableSlots().first(slots_ever_used)) slot.mutex.unlock();
  slots_mutex.unlock();
}

void UnlockAllInChild() {
  for (DeviceSlot& slot : UsableSlots().first(slots_ever_used)) {
    slot.releasing_idle = false;
    if (slot.pool != nullptr) slot.pool->ForgetOtherThreads();
  }
  UnlockAll();
}

// As the library loads: a fork that is already under way runs no handler that the first opening
// adds.
[[gnu::constructor(101)]] void GuardSlotsAcrossForks() {
  os::OnFork(LockAll, UnlockAll, UnlockAllInChild);
}

constinit std::atomic<bool> exiting{false};
constinit thread_local bool on_idle_thread = false;

// The idle-release thread must be out of the driver before a device or the process ends. The wait
// is limited, since that thread may be in a callback that needs ours. The slot is locked.
void OutwaitIdleRelease(DeviceSlot& slot) {
  const os::Clock::time_point deadline = os::Clock::now() + std::chrono::seconds(5);
  while (slot.releasing_idle && !on_idle_thread && os::Clock::now() < deadline) {
    slot.pool->state().WaitForChange(deadline);
  }
}

void StopIdleRelease() {
  exiting = true;
  for (DeviceSlot& slot : UsableSlots()) {
    const std::scoped_lock lock(slot.mutex);
    OutwaitIdleRelease(slot);
  }
}

// Ends by itself within an interval of the device's end. It keeps nothing alive.
void ReleaseIdleCache(Handle device, std::chrono::milliseconds interval) {
  DeviceSlot& slot = device_slots[SlotOf(device)];
  on_idle_thread = true;
  for (;;) {
    os::Sleep(interval);
    {
      // Not through an Access, which would take the ending of a closed pool from its closer.
      const std::scoped_lock lock(slot.mutex);
      if (slot.pool == nullptr || slot.key != KeyOf(device) || exiting) return;
      if (slot.references == 0) continue;
    }
    try {
      const Access pool(device, Access::kHook);
      if (slot.key != KeyOf(device) || exiting) return;
      if (slot.references == 0) continue;  // A lent driver may be gone.
      slot.releasing_idle = true;
      const AtScopeEnd done([&] {
        slot.releasing_idle = false;
        pool->state().changed.NotifyAll();
      });
      pool->Trim(0, true);
    } catch (const Error& error) {
      if (error.code() == Code::kInvalidArgument) return;
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): it is tried again.
    }
  }
}

std::optional<Handle> JoinShared(std::string_view name, const Settings& asked) {
  for (DeviceSlot& slot : UsableSlots().first(slots_ever_used)) {
    const std::scoped_lock lock(slot.mutex);
    if (slot.pool == nullptr || !slot.shared || slot.pool->name() != name) continue;
    Settings open = slot.opened->settings;
    open.Set(Settings::kBudget, slot.pool->budget());
    open.Set(Settings::kMode, static_cast<uint64_t>(slot.pool->mode()));
    asked.RequireSameAs(open, name);
    if (asked.Has(Settings::kTrackFailures) && asked[Settings::kTrackFailures] != 0) {
      slot.pool->failures().AskToAttach();
    }
    ++slot.references;
    return HandleOf(slot);
  }
  return std::nullopt;
}

// A closed pool whose last work was unfinished waits for some call to notice that it has ended.
void EndLingeringPools() {
  size_t used = 0;
  {
    const std::scoped_lock slots(slots_mutex);
    used = slots_ever_used;
  }
  for (DeviceSlot& slot : UsableSlots().first(used)) {
    slot.mutex.lock();
    if (slot.pool != nullptr && slot.references == 0 && slot.pool->has_driver_streams()) {
      Access::UnlockAndFinish(slot);
    } else {
      slot.mutex.unlock();
    }
  }
}

DeviceSlot& VacantSlot() {
  for (DeviceSlot& slot : UsableSlots().first(slots_ever_used)) {
    const std::scoped_lock lock(slot.mutex);
    if (slot.pool == nullptr) return slot;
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
  EndLingeringPools();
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
  std::unique_ptr<Pool> pool;
  const std::scoped_lock slots(slots_mutex);
  if (const std::optional<Handle> shared = join()) return *shared;
  const auto milliseconds = [&](Settings::Name setting) {
    return std::chrono::milliseconds(settings[setting]);
  };

  DeviceSlot& slot = VacantSlot();
  const std::scoped_lock lock(slot.mutex);
  pool =
      std::make_unique<Pool>(slot.mutex, std::move(provider),
                             PoolConfig{.name = std::string(opening.name),
                                        .mode = static_cast<PoolMode>(settings[Settings::kMode]),
                                        .budget = settings[Settings::kBudget],
                                        .park_timeout = milliseconds(Settings::kParkTimeoutMs),
                                        .track_failures = settings[Settings::kTrackFailures] != 0,
                                        .first_generation = slot.next_generation,
                                        .ordinal = opening.ordinal,
                                        .blocks = {.min_size = settings[Settings::kMinBlockSize],
                                                   .max_size = settings[Settings::kMaxBlockSize],
                                                   .max_count = settings[Settings::kMaxBlockCount]},
                                        .nearest_multiple = settings[Settings::kNearestMultiple],
                                        .bookkeeping = opening.bookkeeping});
  diagnostics.Start(*pool);
  slot.key = NewKey();
  const Handle handle = HandleOf(slot);
  if (const auto interval = milliseconds(Settings::kIdleReleaseMs); interval.count() != 0) {
    // After the driver has loaded, so that this runs before its own clean-up.
    static const int registered [[maybe_unused]] = std::atexit(StopIdleRelease);
    if (pool->has_driver_streams()) {  // That driver may have loaded since.
      static const int again [[maybe_unused]] = std::atexit(StopIdleRelease);
    }
    os::StartThread([handle, interval] { ReleaseIdleCache(handle, interval); });
  }
  slot.pool = pool.release();
  slot.opened = opened.release();
  slot.shared = !opening.is_private;
  slot.references = 1;
  return handle;
}

void CloseDevice(Handle device) {
  const Access pool(device, Access::kDevice);
  DeviceSlot& slot = device_slots[SlotOf(device)];
  if (--slot.references != 0) return;
  Diagnostics::AtClose(*pool);
  OutwaitIdleRelease(slot);
  // A destroyed stream that has finished since it was last asked would keep the device alive.
  pool->PollStreams();
  pool->WindDown(true);
}

HolderTotal DestroyDevice(Handle device) {
  const Access pool(device, Access::kDevice);
  DeviceSlot& slot = device_slots[SlotOf(device)];
  if (slot.shared) {
    throw Error(Code::kFailedPrecondition,
                "cannot destroy a shared device, which others may use; only a private one");
  }
  OutwaitIdleRelease(slot);
  HolderTotal live = pool->EndEverything(Diagnostics::AtClose);
  slot.references = 0;
  return live;
}

void Access::UnlockAndFinish(DeviceSlot& slot) noexcept {
  // Destroyed in reverse order, after the unlock.
  std::unique_ptr<const Opened> opened;
  std::unique_ptr<Pool> pool;
  Farewells farewells;
  if (slot.references == 0) slot.pool->WindDown(false);
  farewells.Swap(slot.pool->state().farewells);
  if (slot.references == 0 && slot.pool->unused()) {
    slot.next_generation = slot.pool->buffers().next_generation();
    slot.crowd.Reset();
    pool.reset(std::exchange(slot.pool, nullptr));
    opened.reset(std::exchange(slot.opened, nullptr));
  }
  slot.mutex.unlock();
  if (pool) Diagnostics::AtEnd(*pool);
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
