#include "core/backing/pages/eviction.h"

#include <optional>

#include "core/base/extents.h"
#include "core/os/swap_file.h"
#include "core/os/system_memory.h"
#include "core/os/virtual_memory.h"
#include "core/provider/copier.h"

namespace memweir {
namespace {

// A page whose release has failed is forgotten too, since that must not be repeated.
void ReleasePage(Provider& provider, Physical& page, HeapLayout& layout) {
  if (page.acquired() && !provider.Release(page).ok()) {
    (page.overflow ? layout.lost_overflow : layout.lost) += page.size;
  }
  page.ticket = {};
}

// The host's addresses stay usable throughout, since arrays and views may still point at them.
// While the heap sleeps they lead to a file, or to zeros.
class HostEviction final : public Eviction {
 public:
  HostEviction(const HeapLayout& layout, bool keep) : kept_(keep && !layout.live.empty()) {
    if (kept_) file_.emplace(layout.usable, layout.live);
  }

  Status Evict(Provider& provider, HeapLayout& layout) noexcept override {
    if (std::exchange(evicted_, true)) return {};
    if (file_) file_->Replace();
    file_.reset();
    if (!kept_) {
      for (const Extent extent : layout.usable) {
        // A write must not reach a shared file, where nothing would count the page that it takes.
        if (IsShared(layout) && os::Decommit(extent.address, extent.size)) {
          os::Commit(extent.address, extent.size, false);
        }
        os::Discard(extent.address, extent.size);
      }
    }
    ReleaseAll(provider, layout);
    return {};
  }

  Status Restore(Provider& provider, HeapLayout& layout) noexcept override {
    Status status;
    for (auto& [address, page] : layout.pages) {
      if (status.ok() && !page.acquired()) status = provider.Acquire(page);
    }
    if (status.ok() && IsShared(layout)) return RestoreShared(provider, layout);
    if (status.ok() && kept_ &&
        !os::SwapIn(layout.usable, layout.live, provider.traits().huge_pages)) {
      status = Status::OutOfMemory("the system would not map the memory (see vm.max_map_count)");
    }
    if (!status.ok()) ReleaseAll(provider, layout);
    return status;
  }

 private:
  static bool IsShared(const HeapLayout& layout) {
    return !layout.pages.empty() && layout.pages.begin()->second.file;
  }

  // Copies the live bytes into the heap's file, and maps that again. After a failure the pages
  // stay, since some of the bytes may already lie only in them.
  Status RestoreShared(Provider& provider, const HeapLayout& layout) const noexcept {
    const os::SharedFile& file = *layout.pages.begin()->second.file;
    Status status;
    const auto restore = [&](Address address, Extent home) {
      ForEachOverlap(
          kept_ ? layout.live : std::span<const Extent>(), {address, home.size}, [&](Extent part) {
            if (status.ok() && !file.Write(home.address + (part.address - address), part)) {
              status = Status::OutOfMemory("the system would not fill the shared memory");
            }
          });
      const PageRef run{.handle = home.address, .size = home.size, .file = &file};
      if (status.ok()) status = provider.Map(address, {&run, 1});
    };
    for (const Extent run : layout.runs) restore(run.address, run);
    for (const HeapLayout::Stitch& stitch : layout.stitches) {
      Address address = stitch.place->mapping.address;
      for (const Extent piece : stitch.place->pieces) {
        restore(std::exchange(address, address + piece.size), piece);
      }
    }
    return status;
  }

  static void ReleaseAll(Provider& provider, HeapLayout& layout) {
    for (auto& [address, page] : layout.pages) ReleasePage(provider, page, layout);
  }

  bool kept_;
  bool evicted_ = false;
  std::optional<os::SwapFile> file_;
};

// A GPU's bytes wait in ordinary host memory, and cross through the copier's pinned ring.
class GpuEviction final : public Eviction {
 public:
  // Without a copier, nothing is kept.
  GpuEviction(const HeapLayout& layout, Copier* copier) : copier_(copier) {
    if (copier_ == nullptr || layout.live.empty()) return;
    saved_ = layout.live;
    Bytes size = 0;
    for (const Extent extent : saved_) offsets_.push_back(std::exchange(size, size + extent.size));
    const Bytes available = os::SystemMemoryReader().Read().available;
    if (size <= available) bytes_.reset(new (std::nothrow) std::byte[size]);
    if (!bytes_) {
      throw Error(Code::kUnavailable, "cannot save " + FormatBytes(size) +
                                          ": the host has too little memory (" +
                                          FormatBytes(available) + " is available)");
    }
    for (const Extent extent : saved_) {
      const Status status = copier_->Download(extent.address, CopyOf(extent));
      if (!status.ok()) throw DriverError(status);
    }
  }

  Status Evict(Provider& provider, HeapLayout& layout) noexcept override {
    for (const HeapLayout::Stitch& stitch : layout.stitches) {
      if (!stitch.place->mapped) continue;
      const Extent mapping = stitch.place->mapping;
      if (const Status status = provider.Unmap(mapping.address, mapping.size); !status.ok()) {
        return status;
      }
      stitch.place->mapped = false;
    }
    for (const Extent run : layout.runs) {
      // A failed Restore may have brought back only the first pages of a run.
      const auto first = layout.pages.find(run.address);
      auto last = first;
      Bytes size = 0;
      for (; size < run.size && last->second.acquired(); ++last) size += last->second.size;
      if (size == 0) continue;
      if (const Status status = provider.Unmap(run.address, size); !status.ok()) return status;
      for (auto page = first; page != last; ++page) ReleasePage(provider, page->second, layout);
    }
    return {};
  }

  Status Restore(Provider& provider, HeapLayout& layout) noexcept override {
    // Each page's bytes cross the bus while the next page is made.
    Status status;
    for (auto& [address, page] : layout.pages) {
      if (status.ok()) status = BringBack(provider, address, page, layout);
      if (status.ok()) status = Send(layout.live, {address, page.size});
    }
    for (HeapLayout::Stitch& stitch : layout.stitches) {
      if (status.ok()) status = MapAgain(provider, stitch, layout);
      if (status.ok()) status = Send(layout.live_stitched, stitch.place->mapping);
    }
    const Status finished = bytes_ ? copier_->Finish() : Status();
    if (status.ok()) status = finished;
    if (!status.ok()) (void)Evict(provider, layout);
    return status;
  }

 private:
  static Status BringBack(Provider& provider, Address address, Physical& page, HeapLayout& layout) {
    if (page.acquired()) return {};
    Status status = provider.Acquire(page);
    const PageRef made = RefTo(page);
    if (status.ok()) status = provider.Map(address, {&made, 1});
    if (!status.ok()) ReleasePage(provider, page, layout);
    return status;
  }

  static Status MapAgain(Provider& provider, HeapLayout::Stitch& stitch, const HeapLayout& layout) {
    if (stitch.place->mapped) return {};
    for (size_t index = 0; index < stitch.pages.size(); ++index) {
      stitch.refs[index] = RefTo(layout.pages.find(stitch.pages[index])->second);
    }
    const Status status = provider.Map(stitch.place->mapping.address, stitch.refs);
    stitch.place->mapped = status.ok();
    return status;
  }

  Status Send(std::span<const Extent> live, Extent window) {
    Status status;
    if (!bytes_) return status;
    ForEachOverlap(live, window, [&](Extent part) {
      if (status.ok()) status = copier_->StartUpload(part.address, CopyOf(part));
    });
    return status;
  }

  // The part lies within one extent that was saved.
  std::span<std::byte> CopyOf(Extent part) {
    const auto whole = std::ranges::upper_bound(saved_, part.address, {}, &Extent::end);
    const Bytes offset = offsets_[static_cast<size_t>(whole - saved_.begin())];
    return {bytes_.get() + offset + (part.address - whole->address), part.size};
  }

  Copier* copier_;
  std::vector<Extent> saved_;
  std::vector<Bytes> offsets_;
  std::unique_ptr<std::byte[]> bytes_;  // NOLINT(modernize-avoid-c-arrays)
};

}  // namespace

std::unique_ptr<Eviction> PrepareEviction(Provider& provider, const HeapLayout& layout, bool keep) {
  if (provider.traits().host_accessible) return std::make_unique<HostEviction>(layout, keep);
  return std::make_unique<GpuEviction>(layout, keep ? provider.copier() : nullptr);
}

}  // namespace memweir
