#include "core/heap/heaps.h"

#include "core/backing/async_backing.h"
#include "core/backing/pages/paged_backing.h"

namespace memweir {

Heaps::Heaps(HeapContext& context) : context_(context), deferred_(context, *this) {
  context_.streams.SetListener(*this);
  DeviceConfig& config = context_.config;
  const bool async = config.mode == PoolMode::kAsync;
  if (config.blocks.any() && (config.mode == PoolMode::kPages || async)) {
    throw Error(Code::kInvalidArgument,
                std::string("limits on blocks contradict mode=") + (async ? "async" : "pages"));
  }
  if (config.blocks.min_size > config.budget) {
    throw Error(Code::kInvalidArgument, "min_block_size contradicts the budget, which is smaller");
  }
  if (async && context_.provider.driver_pool() == nullptr) {
    throw Error(Code::kUnavailable,
                config.name + " cannot use mode=async: it has no pool of the driver's");
  }
  if (config.overflow != 0 && *WhyNoOverflow() != '\0') {
    throw Error(Code::kUnavailable, config.name + " cannot overflow: " + WhyNoOverflow());
  }
  default_ = heaps_.emplace_back(std::make_unique<Heap>(context_, *this, 0)).get();
  default_->key = NewKey(0);
  default_->name = "default";
  if (async) {
    default_->MakeBacking<AsyncBacking>();
  } else if (config.mode != PoolMode::kBlocks && !config.blocks.any() && StartPages()) {
    config.mode = PoolMode::kPages;
  } else {
    config.mode = PoolMode::kBlocks;
    default_->MakeBacking<BlockBacking>(config.blocks);
  }
}

const char* Heaps::WhyNoOverflow() const {
  const DeviceConfig& config = context_.config;
  const bool in_pages = context_.traits.pages != ProviderTraits::Pages::kNone &&
                        (config.mode == PoolMode::kAuto || config.mode == PoolMode::kPages) &&
                        !config.blocks.any();
  // A device with regions has a kind of memory for it.
  return in_pages || context_.regions != nullptr ? context_.traits.why_no_overflow
                                                 : "that needs virtual memory (mode=pages)";
}

Exporter& Heaps::RequireExporter() const {
  const char* why = context_.traits.why_no_sharing;
  if (*why == '\0' && context_.config.mode != PoolMode::kPages && context_.regions == nullptr) {
    why = "that needs virtual memory (mode=pages)";
  }
  if (*why == '\0') return *context_.provider.exporter();
  throw Error(Code::kFailedPrecondition, context_.config.name + " cannot share memory: " + why);
}

bool Heaps::StartPages() {
  const DeviceConfig& config = context_.config;
  const ProviderTraits& traits = context_.traits;
  Status status = Status::Failed("the device has no virtual memory");
  if (config.mode == PoolMode::kAuto && *traits.why_blocks_first != '\0') {
    fallback_reason_ = traits.why_blocks_first;
  } else if (traits.pages == ProviderTraits::Pages::kNone) {
    fallback_reason_ = traits.why_no_pages;
  } else {
    auto& pages = default_->MakeBacking<PagedBacking>();
    status = pages.Start(SampleDevice());
    if (status.ok()) return true;
    if (status.code == Code::kResourceExhausted) throw std::bad_alloc();
    fallback_reason_ = status.why;
  }
  const bool overflows_in_pages = config.overflow != 0 && context_.regions == nullptr;
  if (config.mode != PoolMode::kPages && !overflows_in_pages) return false;
  throw Error(Code::kUnavailable, config.name + " cannot use mode=pages: " + status.why);
}

Heap& Heaps::OpenOther(Key key) const {
  const size_t id = key & kKeyIndexMask;
  if (id < heaps_.size() && heaps_[id]->key == key) return *heaps_[id];
  throw Error(Code::kInvalidArgument, "the heap handle is stale: it was closed, or never made");
}

Grant Heaps::AllocateInternally(const Request& request) const {
  return default_->Allocate(request, {});
}

Heap& Heaps::VacantHeap() {
  for (const std::unique_ptr<Heap>& heap : heaps_) {
    // A request that is under way may yet add memory to a closed heap, of the kind that it had.
    if (heap->key == 0 && heap->figures().reserved.current == 0 && heap->requests == 0 &&
        heap->backing().residence() == Residence::kAwake && !heap->backing().inherited()) {
      return *heap;
    }
  }
  if (heaps_.size() > kKeyIndexMask) {
    throw Error(Code::kFailedPrecondition,
                "a device can have " + std::to_string(heaps_.size()) + " heaps at most");
  }
  auto heap = std::make_unique<Heap>(context_, *this, static_cast<HeapId>(heaps_.size()));
  if (context_.config.mode == PoolMode::kPages) {
    heap->MakeBacking<PagedBacking>();
  } else {
    heap->MakeBacking<BlockBacking>(context_.config.blocks);
  }
  return *heaps_.emplace_back(std::move(heap));
}

Key Heaps::Create(std::string_view name, bool shareable) {
  if (name.empty()) throw Error(Code::kInvalidArgument, "a heap's name must not be empty");
  if (!default_->keeps_frees()) {
    throw Error(Code::kFailedPrecondition,
                "cannot create a heap: in mode=async the driver keeps one cache for all");
  }
  ForEach([&](const Heap& other) {
    if (other.key != 0 && other.name == name) {
      throw Error(Code::kAlreadyExists, "the heap " + Quote(name) + " already exists");
    }
  });
  std::shared_ptr<const os::SharedFile> file;
  if (shareable) {
    (void)RequireExporter();
    if (context_.traits.host_accessible) file = std::make_shared<os::SharedFile>();
  }
  Heap& heap = VacantHeap();
  heap.name = name;
  heap.backing().SetShareable(shareable, std::move(file));
  heap.figures() = {};
  return heap.key = NewKey(heap.cache().heap());
}

void Heaps::Close(Key key) {
  Heap& heap = OpenOther(key);
  const auto refuse = [&](const std::string& why) {
    return Error(Code::kFailedPrecondition,
                 "cannot close the heap " + Quote(heap.name) + ": " + why);
  };
  if (&heap == default_) throw refuse("it lasts as long as its device");
  const Residence residence = heap.backing().residence();
  if (residence == Residence::kChanging) throw refuse("it is falling asleep or waking");
  if (const uint64_t live = heap.figures().live_buffers(); live != 0) {
    throw refuse("it has " + std::to_string(live) + (live == 1 ? " live buffer" : " live buffers") +
                 " of " + FormatBytes(heap.figures().requested.current + heap.figures().asleep));
  }
  heap.key = 0;
  // Its file is closed with the last of its pages.
  heap.backing().SetShareable(heap.backing().shareable(), nullptr);
  if (heap.figures().reserved.current == 0 && residence == Residence::kAwake) return;
  context_.streams.PollAll(Poll::kBriefWait);
  context_.native_streams.LookForCaptures();
  try {
    TrimClosed();
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the next trim gives it back.
  }
}

void Heaps::CloseAll() noexcept {
  ForEach([&](Heap& heap) {
    if (&heap != default_) heap.key = 0;
  });
}

bool Heaps::only_default_is_open() const {
  return std::ranges::count_if(heaps_, [](const auto& heap) { return heap->key != 0; }) == 1;
}

Bytes Heaps::CachedInFlight(const Heap* heap, const Stream* stream) const {
  Bytes total = 0;
  ForEach([&](Heap& other) {
    if (other.asleep()) return;
    total += other.cache().BytesInFlight(&other == heap ? stream : nullptr) +
             other.backing().InFlightUnlisted();
  });
  return std::min(total, context_.buffers.counters.cached());
}

MemoryInfo Heaps::SampleDevice(Bytes about_to_acquire, MemoryKind kind) {
  MemoryInfo device;
  {
    const Unlocked unlocked(context_.lock);
    device = context_.provider.Sample(about_to_acquire, kind);
  }
  default_->backing().Reconcile(device);
  DriverHeaps& driver_heaps = context_.driver_heaps;
  if (kind == 0 || (driver_heaps.several() && driver_heaps.InDefault(kind))) {
    last_device_total_ = device.total;
    const Counters& counters = context_.buffers.counters;
    context_.ceiling =
        std::min(device.budget, driver_heaps.NoteCeiling(counters.held(), device.grantable)) +
        counters.overflow.current;
  }
  driver_heaps.ApplyBudget(kind, device);
  return device;
}

void Heaps::UpdateFigures() {
  context_.streams.PollAll(Poll::kForFigures);
  DestroyDoomedObjects();
  default_->backing().UpdateFigures();
}

void Heaps::DestroyDoomedObjects() const noexcept {
  if (context_.regions != nullptr) ForEach([](Heap& heap) { heap.objects().DestroyDoomed(); });
}

Bytes Heaps::ShareOf(const Heap& heap, Bytes keep) const {
  return SaturatingSub(keep, context_.buffers.counters.held() - heap.figures().on_device());
}

Bytes Heaps::Trim(Bytes keep, bool idle_only) {
  context_.streams.PollAll(idle_only ? Poll::kAll : Poll::kBriefWait);
  context_.native_streams.LookForCaptures();
  Bytes released = TrimClosed();
  ForEach([&](Heap& heap) {
    heap.objects().DestroyAll();
    const Bytes needed = idle_only ? heap.TakeRecentNeed() : 0;
    released += heap.Trim(std::max(ShareOf(heap, keep), needed),
                          idle_only ? Overshoot::kNever : Overshoot::kAllowed);
  });
  return released;
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the heaps.
Bytes Heaps::TakeBackFromOthers(const Heap* asker, Bytes wanted) {
  Bytes released = 0;
  ForEach([&](Heap& heap) {
    if (&heap == asker || released >= wanted || heap.figures().cached() == 0) return;
    heap.objects().DestroyAll();
    released += heap.Trim(SaturatingSub(heap.figures().on_device(), wanted - released),
                          Overshoot::kAllowed);
  });
  return released;
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the heaps.
Bytes Heaps::TrimClosed() {
  Bytes released = 0;
  ForEach([&](Heap& heap) {
    Backing& backing = heap.backing();
    const auto is_asleep = [&] { return backing.residence() == Residence::kAsleep; };
    if (heap.key != 0 || (heap.figures().cached() == 0 && !is_asleep())) return;
    heap.objects().DestroyAll();
    released += heap.Trim(0, Overshoot::kAllowed);
    if (heap.key != 0 || !is_asleep() || backing.sleep()->has_pages()) return;
    backing.sleep()->Forget();
    backing.SetResidence(Residence::kAwake);
  });
  return released;
}

void Heaps::SetBudget(Bytes budget) {
  context_.budget.SetLimit(budget);
  context_.streams.PollAll();
  context_.native_streams.LookForCaptures();
  ShrinkToBudget();
  SampleDevice();
  context_.lock.NotifyChange();
}

void Heaps::ShrinkToBudget() noexcept {
  const Counters& counters = context_.buffers.counters;
  try {
    if (context_.over_budget) context_.native_streams.LookForCaptures();
    ForEach([&](Heap& heap) {
      if (counters.held() > context_.budget.limit()) heap.objects().DestroyAll();
      heap.Trim(ShareOf(heap, context_.budget.limit()), Overshoot::kAllowed);
    });
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next call tries again.
  }
  context_.over_budget = (context_.budget_limits_active ? counters.pooled() : counters.held()) >
                         context_.budget.limit();
}

void Heaps::StreamEnding(const Stream& stream) noexcept {
  ForEach([&](Heap& heap) { heap.cache().Remove(stream); });
  context_.native_streams.Forget(stream);
}

uint64_t Heaps::OldestCachedPoint(const Stream& stream) const noexcept {
  uint64_t oldest = kNoPoint;
  ForEach([&](Heap& heap) {
    if (const StreamCache* cache = heap.cache().Of(stream))
      oldest = std::min(oldest, cache->oldest);
  });
  return oldest;
}

std::unordered_set<uint32_t> Heaps::StreamsOfLiveBuffers() const {
  const BufferTable& buffers = context_.buffers;
  std::unordered_set<uint32_t> keys;
  if (buffers.counters.live_buffers() == 0) return keys;
  buffers.ForEachLive([&](RangeId id) {
    buffers.ForEachStreamOf(id, context_.streams, [&](const Stream& user) {
      keys.insert(static_cast<uint32_t>(user.key));
    });
  });
  return keys;
}

}  // namespace memweir
