#pragma once

#include <algorithm>
#include <iterator>
#include <map>
#include <vector>

#include "core/os/virtual_memory.h"
#include "core/provider/exporter.h"

namespace memweir {

// The physical pages by their home address. They differ in size. A page that is asleep keeps its
// place, but is not acquired. The fast path never looks here.
class PageTable {
 public:
  using Pages = std::map<Address, Physical>;

  explicit PageTable(bool aliased) : aliased_(aliased) {}

  // True if a page can be mapped at several addresses at once. If not, it can be moved.
  [[nodiscard]] bool aliased() const { return aliased_; }

  // The nearest page boundary. The address lies in a page, or at the end of one.
  [[nodiscard]] Address BoundaryAtOrBelow(Address address) const {
    const auto page = std::prev(pages_.upper_bound(address));
    return End(*page) == address ? address : page->first;
  }
  [[nodiscard]] Address BoundaryAtOrAbove(Address address) const {
    const auto page = std::prev(pages_.upper_bound(address));
    return page->first == address ? address : End(*page);
  }

  // The extent lies in pages. The result's size is 0 if it covers none wholly.
  [[nodiscard]] Extent WholePagesIn(Extent extent) const {
    const Address first = BoundaryAtOrAbove(extent.address);
    return {first, SaturatingSub(BoundaryAtOrBelow(extent.end()), first)};
  }

  // Visits each run of neighbouring pages that are larger than `size`, within some whole pages.
  template <class Visitor>
  void ForEachRunAbove(Bytes size, Extent whole, const Visitor& visit) const {
    Extent run{whole.address, 0};
    for (auto page = pages_.lower_bound(whole.address);
         page != pages_.end() && page->first < whole.end(); ++page) {
      if (page->second.size > size) {
        run.size += page->second.size;
        continue;
      }
      if (run.size != 0) visit(run);
      run = {End(*page), 0};
    }
    if (run.size != 0) visit(run);
  }

  // Appends each page that the bytes touch.
  void Collect(Address address, Bytes size, std::vector<PageRef>& touched) const {
    for (auto page = std::prev(pages_.upper_bound(address));
         page != pages_.end() && page->first < address + size; ++page) {
      touched.push_back(RefTo(page->second));
    }
  }

  // Appends what another process must map to reach the bytes: each page that they touch, or of a
  // file, one run of the system's own pages.
  void AddPieces(Extent bytes, Pieces& pieces) const {
    const std::shared_ptr<const os::SharedFile>& file = At(bytes.address).file;
    const Address start =
        file ? AlignDown(bytes.address, os::PageSize()) : BoundaryAtOrBelow(bytes.address);
    if (pieces.list.empty()) pieces.lead = bytes.address - start;
    if (file) {
      pieces.list.push_back(
          {.shape = {start, AlignUp(bytes.end(), os::PageSize()) - start}, .file = file});
      return;
    }
    for (auto page = pages_.find(start); page != pages_.end() && page->first < bytes.end();
         ++page) {
      pieces.list.push_back({.shape = {.size = page->second.size}, .handle = page->second.handle});
    }
  }

  [[nodiscard]] const Physical& At(Address address) const {
    return std::prev(pages_.upper_bound(address))->second;
  }
  Physical& StartingAt(Address address) { return pages_.find(address)->second; }
  // True if some of these whole pages are asleep and others are not, as after a driver's fault.
  [[nodiscard]] bool IsPartlyAsleep(Extent whole) const {
    const auto first = pages_.lower_bound(whole.address);
    return std::any_of(first, pages_.lower_bound(whole.end()), [&](const Pages::value_type& page) {
      return page.second.acquired() != first->second.acquired();
    });
  }

  // Neither allocates.
  void Insert(Pages& pages) noexcept { pages_.merge(pages); }
  Pages Extract(Address address, Bytes size) noexcept {
    Pages extracted;
    for (auto page = pages_.lower_bound(address);
         page != pages_.end() && page->first < address + size;) {
      extracted.insert(extracted.end(), pages_.extract(page++));
    }
    return extracted;
  }

  [[nodiscard]] size_t count() const { return pages_.size(); }
  [[nodiscard]] const Pages& all() const { return pages_; }

 private:
  static Address End(const Pages::value_type& page) { return page.first + page.second.size; }

  bool aliased_;
  Pages pages_;
};

}  // namespace memweir
