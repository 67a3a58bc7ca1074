#include "core/device/registry.h"

#include <mutex>
#include <optional>
#include <utility>

#include "core/device/catalog.h"
#include "core/os/process.h"

namespace memweir {

constinit std::array<DeviceSlot, kDeviceSlots> device_slots;

namespace {

// Held while a device is opened, which runs no user's code. It comes before any slot's mutex.
constinit os::Mutex opening;

// Slot 0 stays empty, so that no handle is null and no small integer is a handle.
std::span<DeviceSlot> UsableSlots() { return std::span(device_slots).subspan(1); }

Handle HandleOf(const DeviceSlot& slot) {
  return (static_cast<Handle>(&slot - device_slots.data()) << kKeyBits) | slot.key;
}

// A fork happens with every lock held, so that the child finds each structure whole.
constinit size_t slots_ever_used = 0;

void LockAll() {
  opening.lock();
  for (DeviceSlot& slot : UsableSlots().first(slots_ever_used)) slot.mutex.lock();
  os::LeafMutex().lock();
}

void UnlockAll() {
  os::LeafMutex().unlock();
  for (DeviceSlot& slot : UsableSlots().first(slots_ever_used)) slot.mutex.unlock();
  opening.unlock();
}

void UnlockAllInChild() {
  for (const DeviceSlot& slot : UsableSlots().first(slots_ever_used)) {
    if (slot.pool != nullptr) slot.pool->ForgetOtherThreads();
  }
  UnlockAll();
}

// Ends by itself within an interval of the device's end. It keeps nothing alive.
void ReleaseIdleCache(Handle device, std::chrono::milliseconds interval) {
  const DeviceSlot& slot = device_slots[SlotOf(device)];
  for (;;) {
    os::Sleep(interval);
    try {
      const Access pool(device, Access::kHook);
      if (slot.key != KeyOf(device)) return;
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
    Settings open = *slot.settings;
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

Handle OpenDevice(std::string_view name, std::span<const char* const> texts, bool is_private) {
  static std::once_flag fork_handlers;
  std::call_once(fork_handlers, [] { os::OnFork(LockAll, UnlockAll, UnlockAllInChild); });

  const CatalogEntry& entry = FindInCatalog(name);
  auto settings = std::make_unique<Settings>(Settings::Parse(name, texts));
  const std::scoped_lock one_opening(opening);
  if (!is_private) {
    if (const std::optional<Handle> shared = JoinShared(name, *settings)) return *shared;
    settings->AddEnvironment(name);
  }
  std::unique_ptr<Provider> provider = entry.make_provider(*settings);
  const auto milliseconds = [&](Settings::Name setting) {
    return std::chrono::milliseconds((*settings)[setting]);
  };

  DeviceSlot& slot = VacantSlot();
  const std::scoped_lock lock(slot.mutex);
  auto pool = std::make_unique<Pool>(
      slot.mutex, std::move(provider),
      PoolConfig{.name = entry.name,
                 .mode = static_cast<PoolMode>((*settings)[Settings::kMode]),
                 .budget = (*settings)[Settings::kBudget],
                 .park_timeout = milliseconds(Settings::kParkTimeoutMs),
                 .track_failures = (*settings)[Settings::kTrackFailures] != 0,
                 .first_generation = slot.next_generation});
  slot.key = NewKey();
  const Handle handle = HandleOf(slot);
  if (const auto interval = milliseconds(Settings::kIdleReleaseMs); interval.count() != 0) {
    os::StartThread([handle, interval] { ReleaseIdleCache(handle, interval); });
  }
  slot.pool = pool.release();
  slot.settings = settings.release();
  slot.shared = !is_private;
  slot.references = 1;
  return handle;
}

void CloseDevice(Handle device) {
  const Access pool(device, Access::kDevice);
  // A destroyed stream that has finished since it was last asked would keep the device alive.
  if (--device_slots[SlotOf(device)].references == 0) pool->PollStreams();
}

void Access::UnlockAndFinish(DeviceSlot& slot) noexcept {
  // Destroyed in reverse order, after the unlock.
  std::unique_ptr<const Settings> settings;
  std::unique_ptr<Pool> pool;
  Farewells farewells;
  farewells.Swap(slot.pool->state().farewells);
  if (slot.references == 0 && slot.pool->unused()) {
    slot.next_generation = slot.pool->buffers().next_generation();
    pool.reset(std::exchange(slot.pool, nullptr));
    settings.reset(std::exchange(slot.settings, nullptr));
  }
  slot.mutex.unlock();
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
