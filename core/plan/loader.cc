#include "core/plan/loader.h"

#include <set>

#include "core/plan/sorting.h"
#include "core/pool/regions/contents.h"

namespace memweir::plan {
namespace {

constexpr Properties kHostSpace{.visibility = Visibility::kHostOnly};

// Plays requests against a copy of a pool's free pieces, and the room that it has to grow.
class Forecast {
 public:
  Forecast(Pool& pool, Key stream, Bytes headroom) : pool_(pool) {
    PoolState& state = pool.state();
    Bytes stuck = 0;  // Cached, but it cannot be exchanged for new memory.
    for (const MemoryKind kind : state.kinds) {
      for (const ListId list : state.idle_by_kind[kind]) {
        state.placement.ForEach(list, 0,
                                [&](RangeId id) { stuck += AddIdle(state.placement[id]); });
      }
    }
    state.streams.ForEach([&](const Stream& owner) {
      if (!owner.has_cache()) return;
      for (const ListId list : owner.cache) {
        state.placement.ForEach(list, 0, [&](RangeId id) {
          const Range& range = state.placement[id];
          if (owner.key == stream && pool.mode() == PoolMode::kPages) {
            stuck += AddIdle(range);  // Its own pages can be stitched.
            return;
          }
          stuck += range.size;
          if (owner.key == stream) pieces_.emplace(range.kind, range.size);
        });
      }
    });
    room_ = SaturatingAdd(headroom, SaturatingSub(state.counters.cached(), stuck));
  }

  bool Take(const Fit& fit) {
    const MemoryKind kind = fit.kinds[0];
    const ProviderTraits& traits = pool_.state().traits;
    const auto piece = pieces_.lower_bound({kind, fit.size + fit.alignment - kQuantum});
    if (!fit.dedicated && piece != pieces_.end() && piece->first == kind) {
      pieces_.emplace(kind, piece->second - fit.size);
      pieces_.erase(piece);
      return true;
    }
    const BlockLimits& limits = pool_.config().blocks;
    const Bytes growth = AlignUp(std::max(fit.size, limits.min_size), traits.granularity);
    if (growth > room_) return false;
    if (pool_.mode() == PoolMode::kBlocks &&
        (growth > traits.largest_block || (limits.max_size != 0 && growth > limits.max_size) ||
         (limits.max_count != 0 && pool_.block_count() + ++blocks_ > limits.max_count + empty_))) {
      return false;
    }
    room_ -= growth;
    if (!fit.dedicated) pieces_.emplace(kind, growth - fit.size);
    return true;
  }

 private:
  // Returns the bytes that are of use only where they are.
  Bytes AddIdle(const Range& range) {
    if (pool_.mode() == PoolMode::kBlocks && range.spans_alone()) {
      ++empty_;
      return 0;
    }
    const Bytes page = pool_.state().traits.granularity;
    const Address first = AlignUp(range.address, page);
    const Address end = AlignDown(range.end(), page);
    if (pool_.mode() == PoolMode::kBlocks || first >= end) {
      pieces_.emplace(range.kind, range.size);
      return range.size;
    }
    pieces_.emplace(range.kind, first - range.address);
    pieces_.emplace(range.kind, range.end() - end);
    return range.size - (end - first);
  }

  Pool& pool_;
  std::multiset<std::pair<MemoryKind, Bytes>> pieces_;
  Bytes room_ = 0;
  uint64_t empty_ = 0;
  uint64_t blocks_ = 0;
};

bool WouldFit(Pool& pool, const std::vector<Fit>& fits, Key stream, Key account) {
  Bytes total = 0;
  for (const Fit& fit : fits) total = SaturatingAdd(total, fit.size);
  if (total == 0) return true;
  if (total > kLargestSize) return false;
  pool.PollForMemory();
  const MemoryInfo device = pool.SampleDevice(total, fits.front().kinds[0]);
  if (!device.health.ok()) throw DriverError(device.health);
  const Accounts& accounts = pool.buffers().accounts();
  const Admission admission =
      Accounts::Admit(account != 0 ? &accounts.Get(account) : nullptr, total);
  if (admission.excess != 0) return false;
  const Bytes set_aside =
      admission.unreserved != 0 ? accounts.unspent() - (total - admission.unreserved) : 0;
  if (SaturatingAdd(pool.state().counters.pooled() + set_aside, total) > pool.budget())
    return false;
  pool.lanes().Dissolve();  // As a miss would.
  Forecast forecast(pool, stream, SaturatingSub(device.headroom(), set_aside));
  return std::ranges::all_of(fits, [&](const Fit& fit) { return forecast.Take(fit); });
}

class Loader {
 public:
  Loader(const Executable& executable, const Destination& destination, std::span<Handle> table)
      : allocations_(executable.allocations), destination_(destination), table_(table) {
    std::vector<uint64_t> keys;
    keys.reserve(allocations_.size());
    for (const Allocation& allocation : allocations_) keys.push_back(~allocation.size);
    // Largest first, which leaves the fewest holes and fails soonest.
    for (const Index index : Ascending(keys)) {
      if (table[index] == 0) missing_.push_back(index);
    }
  }

  void CheckBound() const {
    std::vector<Index> bound;
    std::vector<uint64_t> addresses(table_.size());
    std::vector<uint64_t> slots(table_.size());
    for (Index index = 0; index < table_.size(); ++index) {
      if (table_[index] == 0) continue;
      addresses[index] = CheckedAddress(index);
      slots[index] = SlotOf(table_[index]);
      if (allocations_[index].size != 0) bound.push_back(index);
    }
    SortBy(bound, addresses);
    SortBy(bound, slots);
    const auto end = [&](Index index) { return addresses[index] + allocations_[index].size; };
    Index furthest = kNone;
    for (const Index index : bound) {
      const bool same_device = furthest != kNone && slots[furthest] == slots[index];
      if (same_device && end(furthest) > addresses[index] &&
          (allocations_[furthest].written() || allocations_[index].written())) {
        Refuse(index, "overlaps that of allocation " + std::to_string(furthest) +
                          ", and the program writes to one of them");
      }
      if (!same_device || end(index) > end(furthest)) furthest = index;
    }
  }

  // Adds what is missing on one device.
  void Measure(Handle device, bool forecast, Needs& needs) const {
    const Access pool(device, Access::kDevice);
    const Request common = RequestOn(pool, device);
    const PinnedStream stream = pool->ResolveStream(common.stream, common.stream_handle);
    if (common.account != 0) (void)pool->buffers().accounts().Get(common.account);
    std::vector<Fit> fits;
    for (const Index index : missing_) {
      const Allocation& allocation = allocations_[index];
      if (DeviceFor(allocation) != device) continue;
      const Fit fit =
          pool->Conform(allocation.size, allocation.alignment, PropertiesFor(allocation));
      Bytes& sum = allocation.space == Space::kHost ? needs.host : needs.device;
      sum = SaturatingAdd(sum, fit.size);
      if (allocation.size != 0) fits.push_back(fit);
    }
    if (forecast && !WouldFit(*pool, fits, stream.key(), common.account)) needs.fits = false;
  }

  void AllocateMissing() {
    try {
      for (const Index index : missing_) {
        const Allocation& allocation = allocations_[index];
        const Access pool(DeviceFor(allocation), Access::kDevice);
        pool->state().NoteCaller();
        Request request = RequestOn(pool, DeviceFor(allocation));
        request.size = allocation.size;
        request.alignment = allocation.alignment;
        request.properties = PropertiesFor(allocation);
        table_[index] = pool.HandleFor(pool->AllocateOnDriverStream(request, 0).key);
      }
    } catch (...) {
      for (const Index index : missing_) GiveBack(std::exchange(table_[index], 0));
      throw;
    }
  }

 private:
  [[noreturn]] static void Refuse(Index index, const std::string& why) {
    throw Error(Code::kInvalidArgument,
                "the buffer bound to allocation " + std::to_string(index) + " " + why);
  }

  static void GiveBack(Handle buffer) {
    if (buffer == 0) return;
    try {
      const Access pool(buffer, Access::kBuffer);
      // No work has used it, so it need not queue on its stream, which could fail for lack of heap.
      // Only a stream with a cache can have given it bytes that earlier work still uses.
      const RangeId id = pool->buffers().ByKey(KeyOf(buffer));
      uint32_t& own = pool->state().placement[id].tenant.stream;
      const Stream* stream = pool->state().streams.Find(own);
      if (stream != nullptr && stream->cache.back() == kTaken) own = 0;
      pool->Free(id, {});
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it ended with its device.
    }
  }

  [[nodiscard]] Handle DeviceFor(const Allocation& allocation) const {
    if (allocation.space == Space::kDevice) return destination_.device;
    if (destination_.host_device != 0) return destination_.host_device;
    throw Error(Code::kInvalidArgument,
                "the program has buffers in the host space, so it needs a host_device");
  }

  [[nodiscard]] const Properties* PropertiesFor(const Allocation& allocation) const {
    return allocation.space == Space::kHost ? &kHostSpace : destination_.request.properties;
  }

  [[nodiscard]] Request RequestOn(const Access& pool, Handle device) const {
    Request request = destination_.request;
    if (device != destination_.device) {
      request.stream_handle = 0;
      return request;
    }
    request.stream = pool.KeyHere(destination_.stream, Access::kStream);
    request.account = pool.KeyHere(destination_.account, Access::kAccount);
    return request;
  }

  [[nodiscard]] Address CheckedAddress(Index index) const {
    const Allocation& allocation = allocations_[index];
    const Access pool(table_[index], Access::kBuffer);
    const BufferInfo info = Contents(*pool, pool->buffers().ByKey(KeyOf(table_[index]))).Describe();
    if (SlotOf(table_[index]) != SlotOf(DeviceFor(allocation))) {
      Refuse(index, "belongs to another device");
    }
    if (info.size < allocation.size) {
      Refuse(index, "is too small: it has " + std::to_string(info.size) + " bytes, not " +
                        std::to_string(allocation.size));
    }
    if (allocation.size != 0 && info.address % allocation.alignment != 0) {
      Refuse(index, "is not aligned to " + std::to_string(allocation.alignment));
    }
    if (info.read_only && allocation.written()) Refuse(index, "is read-only, but would be written");
    return info.address;
  }

  const std::vector<Allocation>& allocations_;
  const Destination& destination_;
  std::span<Handle> table_;
  std::vector<Index> missing_;
};

}  // namespace

Needs Load(const Executable& executable, const Destination& destination, std::span<Handle> table,
           bool dry_run) {
  Loader loader(executable, destination, table);
  Needs needs;
  loader.Measure(destination.device, dry_run, needs);
  if (destination.host_device != 0 && destination.host_device != destination.device) {
    loader.Measure(destination.host_device, dry_run, needs);
  }
  loader.CheckBound();
  if (!dry_run) loader.AllocateMissing();
  return needs;
}

}  // namespace memweir::plan
