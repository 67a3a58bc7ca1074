#include "tests/support/backend.h"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstdlib>
#include <iterator>

namespace memweir::test {
namespace {

// A callback may neither throw nor, off the main thread, use Catch2.
void Expect(bool holds, const char* promise) {
  if (holds) return;
  (void)std::fprintf(stderr, "the back end expects that %s\n", promise);
  std::abort();
}

Backend& Self(void* context) { return *static_cast<Backend*>(context); }

void Raise(uint64_t multiple, uint64_t& size, uint64_t& alignment) {
  if (size <= UINT64_MAX - multiple) size = (size + multiple - 1) / multiple * multiple;
  alignment = std::max(alignment, multiple);
}

MW_Error_Code Ask(const auto& hook, auto... arguments) {
  return hook ? hook(arguments...) : MW_Error_Code_OK;
}

}  // namespace

Backend::~Backend() { Expect(blocks_.empty(), "every block is given back"); }

MW_Backend Backend::Callbacks() {
  MW_Backend table{
      .struct_size = MW_Backend_STRUCT_SIZE, .user_context = this, .total_bytes = 16 * kGiB};
  table.release = [](void* self) {
    Expect(Self(self).blocks() == 0, "it is released after its last block");
    ++Self(self).releases;
  };
  table.allocate_block = [](void* self, MW_BackendBlock* block) {
    return Self(self).AllocateBlock(*block);
  };
  table.deallocate_block = [](void* self, const MW_BackendBlock* block) {
    return Self(self).DeallocateBlock(*block);
  };
  table.conform_block = [](void* self, uint64_t* size, uint64_t* alignment) {
    Raise(Self(self).block_multiple, *size, *alignment);
  };
  table.allocate_region = [](void* self, const MW_BackendBlock* block, uint64_t offset,
                             uint64_t size, uint64_t* handle) {
    return Self(self).AllocateRegion(*block, offset, size, *handle);
  };
  table.deallocate_region = [](void* self, uint64_t handle) {
    Self(self).DeallocateRegion(handle);
  };
  table.conform_region = [](void* self, uint64_t* size, uint64_t* alignment) {
    Raise(Self(self).region_multiple, *size, *alignment);
  };
  return table;
}

MW_Backend Backend::SelfOwned() {
  MW_Backend table = (new Backend)->Callbacks();
  table.release = [](void* self) { delete &Self(self); };
  return table;
}

Device Backend::Open(const Settings& settings) { return Device::Over(Callbacks(), settings); }

size_t Backend::blocks() const {
  const std::scoped_lock lock(mutex_);
  return blocks_.size();
}

uint64_t Backend::block_bytes() const {
  const std::scoped_lock lock(mutex_);
  return block_bytes_;
}

size_t Backend::regions() const {
  const std::scoped_lock lock(mutex_);
  return regions_.size();
}

MW_Error_Code Backend::AllocateBlock(MW_BackendBlock& block) {
  Expect(block.struct_size == MW_BackendBlock_STRUCT_SIZE, "a block's struct_size is set");
  Expect(block.size != 0 && block.size % block_multiple == 0, "a block's size is conformed");
  Expect(std::has_single_bit(block.alignment) && block.alignment >= block_multiple,
         "a block's alignment is conformed");
  if (const auto code = Ask(on_allocate_block, block.size); code != MW_Error_Code_OK) return code;
  void* memory = mmap(nullptr, block.size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) return MW_Error_Code_RESOURCE_EXHAUSTED;

  const std::scoped_lock lock(mutex_);
  block.handle = ++last_handle_;
  block.host_pointer = memory;
  blocks_[block.handle] = {.size = block.size, .memory = memory};
  block_bytes_ += block.size;
  peak_block_bytes = std::max(peak_block_bytes, block_bytes_);
  return MW_Error_Code_OK;
}

// The block goes even if the answer is a failure, so that a second attempt is caught.
MW_Error_Code Backend::DeallocateBlock(const MW_BackendBlock& block) {
  const MW_Error_Code code = Ask(on_deallocate_block);
  const std::scoped_lock lock(mutex_);
  Expect(Find(block).region_ends.empty(), "a block's regions go before it does");
  munmap(block.host_pointer, block.size);
  block_bytes_ -= block.size;
  blocks_.erase(block.handle);
  return code;
}

MW_Error_Code Backend::AllocateRegion(const MW_BackendBlock& block, uint64_t offset, uint64_t size,
                                      uint64_t& handle) {
  Expect(size != 0 && offset < block.size && size <= block.size - offset,
         "a region is not empty, and lies inside its block");
  Expect(offset % region_multiple == 0 && size % region_multiple == 0, "a region is conformed");
  if (const auto code = Ask(on_allocate_region); code != MW_Error_Code_OK) return code;

  const std::scoped_lock lock(mutex_);
  auto& ends = Find(block).region_ends;
  const auto above = ends.lower_bound(offset + size);
  Expect(above == ends.begin() || std::prev(above)->second <= offset, "regions do not overlap");
  ends[offset] = offset + size;
  handle = ++last_handle_;
  regions_[handle] = {.block = block.handle, .offset = offset};
  ++regions_made;
  return MW_Error_Code_OK;
}

void Backend::DeallocateRegion(uint64_t handle) {
  const std::scoped_lock lock(mutex_);
  const auto region = regions_.find(handle);
  Expect(region != regions_.end(), "a region is deallocated once");
  blocks_.at(region->second.block).region_ends.erase(region->second.offset);
  regions_.erase(region);
}

Backend::Block& Backend::Find(const MW_BackendBlock& block) {
  const auto found = blocks_.find(block.handle);
  Expect(found != blocks_.end(), "a block is not used after it has been deallocated");
  Expect(found->second.size == block.size && found->second.memory == block.host_pointer,
         "a block comes back as it was given");
  return found->second;
}

}  // namespace memweir::test
