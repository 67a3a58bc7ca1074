#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/heap/deferred_frees.h"
#include "core/heap/heap.h"

namespace memweir {

// A device's heaps, and what concerns them together: the budget, and taking back idle memory.
class Heaps final : public StreamListener {
 public:
  // Makes the default heap, which settles the mode. Throws if the settings cannot be met.
  explicit Heaps(HeapContext& context);
  [[nodiscard]] const std::string& fallback_reason() const { return fallback_reason_; }
  // It is empty if the device could be opened with the setting. The constructor asks before it has
  // settled the mode, since addresses cannot be given back under the lock that it holds.
  [[nodiscard]] const char* WhyNoOverflow() const;
  // Throws, with the reason, unless the device can share memory with other processes.
  [[nodiscard]] Exporter& RequireExporter() const;

  // The key 0 names the default heap. Throws for a stale one.
  [[nodiscard, gnu::always_inline]] Heap& Open(Key key) const {
    return key == 0 ? *default_ : OpenOther(key);
  }
  [[nodiscard, gnu::always_inline]] Heap& Of(const Range& range) const {
    return *heaps_[range.origin.heap];
  }

  // Allocates from the default heap, on no stream, for the library's own use.
  [[nodiscard]] Grant AllocateInternally(const Request& request) const;

  Key Create(std::string_view name, bool shareable);
  void Close(Key key);
  void CloseAll() noexcept;
  [[nodiscard]] bool only_default_is_open() const;

  // Closed heaps are visited too, since work in flight may keep memory in them. The visitor may
  // drop the lock.
  template <class Visitor>
  void ForEach(const Visitor& visit) const {
    for (size_t id = 0; id < heaps_.size(); ++id) {  // NOLINT(modernize-loop-convert)
      visit(*heaps_[id]);
    }
  }

  DeferredFrees& deferred() { return deferred_; }

  // Returns the cached bytes that work may still use, but for those in the cache that one stream
  // has in one heap.
  [[nodiscard]] Bytes CachedInFlight(const Heap* heap = nullptr,
                                     const Stream* stream = nullptr) const;
  [[nodiscard]] Bytes last_device_total() const { return last_device_total_; }

  // From here on each method may drop the lock, so read the figures after it.
  MemoryInfo SampleDevice(Bytes about_to_acquire = 0, MemoryKind kind = 0);
  // Asks the streams as far as the figures need.
  void UpdateFigures();
  void DestroyDoomedObjects() const noexcept;

  // These give back idle memory, and return how much.
  Bytes Trim(Bytes keep, bool idle_only);
  Bytes TakeBackFromOthers(const Heap* asker, Bytes wanted);
  Bytes TrimClosed();

  void SetBudget(Bytes budget);
  void ShrinkToBudget() noexcept;

  void WaitEnded(RangeId range) noexcept override { deferred_.WaitEnded(range); }
  void StreamEnding(const Stream& stream) noexcept override;
  [[nodiscard]] uint64_t OldestCachedPoint(const Stream& stream) const noexcept override;
  [[nodiscard]] std::unordered_set<uint32_t> StreamsOfLiveBuffers() const override;

 private:
  [[nodiscard]] Heap& OpenOther(Key key) const;
  bool StartPages();
  Heap& VacantHeap();
  // Returns what one heap may keep if all together are to keep `keep`.
  [[nodiscard]] Bytes ShareOf(const Heap& heap, Bytes keep) const;

  HeapContext& context_;
  Heap* default_ = nullptr;
  // A closed heap stays until the device ends, and serves again once it is empty. So no call that
  // has dropped the lock can lose its heap.
  std::vector<std::unique_ptr<Heap>> heaps_;
  DeferredFrees deferred_;
  std::string fallback_reason_;
  Bytes last_device_total_ = 0;
};

}  // namespace memweir
