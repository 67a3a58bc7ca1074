// A device's accounts, figures and lifetime.
#include "core/device/device.h"

#include <utility>

#include "core/heap/forecast.h"
#include "core/heap/sleeping.h"
#include "core/region/resizer.h"

namespace memweir {
namespace {

void CheckReserveFits(Bytes reserve, Bytes limit) {
  if (reserve <= limit) return;
  throw Error(Code::kInvalidArgument, "an account's limit (" + FormatBytes(limit) +
                                          ") cannot be below its reserve (" + FormatBytes(reserve) +
                                          ")");
}

}  // namespace

Device::Device(os::DeviceMutex& mutex, std::unique_ptr<Provider> provider, DeviceConfig config)
    : terminal_(std::move(provider)),
      log_(*terminal_),
      budget_(log_, config.budget, config.overflow),
      context_(mutex, budget_, std::move(config)),
      heaps_(context_),
      references_(context_, heaps_.deferred()),
      measurements_(context_.buffers.counters),
      watch_(context_, heaps_) {}

Grant Device::AllocateGrowable(const Request& request, Bytes max_size, StreamName stream,
                               Key heap) {
  NoteCaller();
  const ResolvedStream resolved = context_.native_streams.Resolve(stream);
  return Resizer(context_, heaps_, references_).Allocate(request, max_size, resolved, heap);
}

void Device::Resize(RangeId id, const Request& request) {
  Resizer(context_, heaps_, references_).Resize(id, request);
}

void Device::SleepHeap(Key key, bool keep, const Parking* parking) {
  PutToSleep(context_, heaps_, key, keep, parking);
}

void Device::WakeHeap(Key key, const Request& request) { Wake(context_, heaps_, key, request); }

void Device::ReleaseLeftovers() {
  bool any = false;
  heaps_.ForEach([&](Heap& heap) {
    any |= heap.cache().detour && heap.backing().residence() == Residence::kAwake;
  });
  if (!any) return;
  context_.streams.PollAll();
  heaps_.ForEach([](Heap& heap) {
    if (heap.cache().detour) heap.backing().AfterFree(nullptr, 0);
  });
}

void Device::TrimClosedHeaps() {
  bool any = false;
  heaps_.ForEach([&](const Heap& heap) { any |= heap.key == 0 && heap.figures().cached() != 0; });
  if (!any) return;
  context_.native_streams.LookForCaptures();
  heaps_.TrimClosed();
}

bool Device::WouldFit(std::span<const Fit> fits, StreamName stream, Key account) {
  const Stream* resolved = context_.native_streams.Resolve(stream).stream;
  (void)context_.buffers.accounts.GetOrNull(account);
  return memweir::WouldFit(context_, heaps_, fits, resolved != nullptr ? resolved->key : 0,
                           account);
}

std::vector<Key> Device::OpenHeaps() const {
  std::vector<Key> keys;
  heaps_.ForEach([&](const Heap& heap) {
    if (heap.key != 0) keys.push_back(heap.key);
  });
  return keys;
}

Key Device::CreateAccount(Key parent, std::string_view name, Bytes limit, Request room) {
  const Bytes reserve = room.size;
  CheckReserveFits(reserve, limit);
  Accounts& accounts = context_.buffers.accounts;
  Account& account = accounts.Create(accounts.GetOrNull(parent), name, limit);
  if (reserve == 0) return account.key;
  try {
    room.account = account.key;
    const Fit fit{.size = reserve, .alignment = kQuantum};
    SlowPath(context_, heaps_, 0, room, {}, fit, SlowPath::Goal::kRoom).Run();
  } catch (...) {
    accounts.Close(account);
    throw;
  }
  accounts.SetReserve(account, reserve);
  return account.key;
}

void Device::CloseAccount(Key key) {
  Accounts& accounts = context_.buffers.accounts;
  accounts.Close(accounts.Get(key));
  context_.lock.NotifyChange();
}

void Device::SetAccountLimit(Key key, Bytes limit) {
  Account& account = context_.buffers.accounts.Get(key);
  CheckReserveFits(account.reserve, limit);
  account.limit = limit;
  context_.lock.NotifyChange();
}

LedgerSnapshot Device::ReadLedger() {
  heaps_.Open(0).backing().UpdateFigures();
  return log_.ledger().Snapshot();
}

size_t Device::CountBlocks() const {
  size_t count = 0;
  heaps_.ForEach([&](const Heap& heap) { count += heap.backing().piece_count(); });
  return count;
}

std::optional<Bytes> Device::LargestFreeRange() const {
  if (!heaps_.Open(0).keeps_frees()) return std::nullopt;
  Bytes largest = 0;
  heaps_.ForEach([&](Heap& heap) {
    if (heap.asleep()) return;
    largest = std::max({largest, heap.objects().LargestBytes(),
                        heap.cache().LargestRange([](const Stream&) { return true; })});
  });
  return largest;
}

void Device::ResetPeaks() {
  heaps_.Open(0).backing().UpdateFigures();
  measurements_.CloseStretch();
  context_.buffers.counters.ResetPeaks();
  context_.buffers.counters.largest_allocation = 0;
  context_.buffers.accounts.ResetPeaks();
  context_.driver_heaps.ResetPeaks();
  heaps_.ForEach([](Heap& heap) { heap.ResetPeaks(); });
}

HolderTotal Device::EndEverything() {
  WaitForAllWork();
  defragmenter_.Abandon();
  watch_.ListLeaks("at close");
  HolderTotal live{.requested = counters().requested.current, .buffers = counters().live_buffers()};
  context_.streams.ForEach([&](const Stream& stream) { DestroyStream(stream.key, true); });
  references_.EndAll();
  context_.buffers.accounts.CloseAll();
  heaps_.CloseAll();
  return live;
}

bool Device::unused() const {
  return counters().live_buffers() == 0 && context_.streams.empty() && !lender_.any() &&
         context_.buffers.accounts.empty() && heaps_.only_default_is_open() &&
         !context_.lock.any_call_suspended() && !context_.native_streams.capturing();
}

void Device::ForgetOtherThreads() {
  context_.lock.ForgetOtherThreads();
  heaps_.deferred().ForgetOtherThreads();
  heaps_.ForEach([](Heap& heap) {
    heap.copies = 0;
    heap.torn_by_fork = heap.backing().residence() == Residence::kChanging;
    if (heap.backing().shareable()) heap.backing().MarkInherited();
  });
  lender_.EndAll();  // They are the parent's leases.
  // If the fork came from a callback, there is no telling whose pins these are.
  if (!context_.lock.any_call_suspended()) {
    context_.streams.ForEach([](Stream& stream) { stream.pins = 0; });
  }
  if (!context_.traits.ends_at_fork) return;
  context_.lost_in_fork = true;
  context_.rounding.CloseFastPath();
}

std::string Device::FirstBrokenInvariant() const {
  MemoryFigures sum;
  heaps_.ForEach([&](const Heap& heap) {
    sum.active.Add(heap.figures().active.current);
    sum.reserved.Add(heap.figures().on_device());
  });
  if (sum.active.current != counters().pooled() || sum.reserved.current != counters().held()) {
    return "the heaps' figures do not add up to the device's";
  }
  return context_.buffers.placement.FirstBrokenInvariant();
}

}  // namespace memweir
