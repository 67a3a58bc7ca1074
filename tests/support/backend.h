#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>

#include "tests/support/objects.h"

namespace memweir::test {

// A caller's own back end over mmap, with all six callbacks. It ends the process if the library
// breaks the header's promises, or if anything is still out when it is released.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  ~Backend();

  // Callbacks that use this object, which must outlast their pool.
  [[nodiscard]] MW_Backend Callbacks();
  // Callbacks with an object of their own, which their `release` deletes.
  [[nodiscard]] static MW_Backend SelfOwned();
  [[nodiscard]] Device Open(const Settings& settings = {});

  [[nodiscard]] size_t blocks() const;
  [[nodiscard]] uint64_t block_bytes() const;
  [[nodiscard]] size_t regions() const;

  // What the conform callbacks raise sizes and alignments to a multiple of.
  uint64_t block_multiple = 4 * kKiB;
  uint64_t region_multiple = 1;
  // If set, each is asked first, and any code but OK is its callback's answer.
  std::function<MW_Error_Code(uint64_t size)> on_allocate_block;
  std::function<MW_Error_Code()> on_deallocate_block;
  std::function<MW_Error_Code()> on_allocate_region;

  // To be read while no other thread uses the pool.
  uint64_t regions_made = 0;
  uint64_t peak_block_bytes = 0;
  int releases = 0;

 private:
  struct Block {
    uint64_t size;
    void* memory;
    std::map<uint64_t, uint64_t> region_ends;  // By offset.
  };
  struct Region {
    uint64_t block;
    uint64_t offset;
  };

  MW_Error_Code AllocateBlock(MW_BackendBlock& block);
  MW_Error_Code DeallocateBlock(const MW_BackendBlock& block);
  MW_Error_Code AllocateRegion(const MW_BackendBlock& block, uint64_t offset, uint64_t size,
                               uint64_t& handle);
  void DeallocateRegion(uint64_t handle);
  Block& Find(const MW_BackendBlock& block);

  mutable std::mutex mutex_;
  std::map<uint64_t, Block> blocks_;
  std::map<uint64_t, Region> regions_;
  uint64_t block_bytes_ = 0;
  uint64_t last_handle_ = 0;
};

}  // namespace memweir::test
