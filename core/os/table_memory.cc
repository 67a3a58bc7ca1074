#include "core/os/table_memory.h"

#include <new>

#include "core/os/virtual_memory.h"

namespace memweir::os {
namespace {

constexpr Bytes kHugePage = 2 * kMiB;
constexpr std::align_val_t kCacheLine{64};

class TableResource final : public std::pmr::memory_resource {
  // The old table is copied into this much at once, so huge pages add nothing to what is resident.
  static Bytes FilledAtOnce(Bytes size) { return AlignDown(size / 5 * 4, kHugePage); }

  void* do_allocate(size_t size, size_t /*alignment*/) override {
    const Bytes huge = FilledAtOnce(size);
    if (huge == 0) return ::operator new(size, kCacheLine);
    size = AlignUp(size, PageSize());
    const Address address = ReserveAddresses(size, kHugePage);
    if (address == 0) throw std::bad_alloc();
    if (!Commit(address, huge, true) || !Commit(address + huge, size - huge, false)) {
      ReleaseAddresses(address, size);
      throw std::bad_alloc();
    }
    return AsPointer(address);
  }

  void do_deallocate(void* memory, size_t size, size_t /*alignment*/) override {
    if (FilledAtOnce(size) == 0) {
      ::operator delete(memory, kCacheLine);
    } else {
      ReleaseAddresses(reinterpret_cast<Address>(memory), AlignUp(size, PageSize()));
    }
  }

  [[nodiscard]] bool do_is_equal(const memory_resource& other) const noexcept override {
    return this == &other;
  }
};

}  // namespace

std::pmr::memory_resource* TableMemory() noexcept {
  // Never destroyed: other threads may still allocate while the process exits.
  static union Immortal {
    TableResource resource;
    Immortal() : resource() {}
    ~Immortal() {}  // NOLINT(modernize-use-equals-default)
  } immortal;
  return &immortal.resource;
}

}  // namespace memweir::os
