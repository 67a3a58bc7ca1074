#include "tests/stress/faulty_backend.h"

#include <utility>

#include "tests/stress/expect.h"

namespace memweir::stress {
namespace {

constinit thread_local MW_Error_Code next_answer = MW_Error_Code_OK;
constinit thread_local uint64_t failures = 0;

MW_Error_Code Answer() {
  if (next_answer != MW_Error_Code_OK) ++failures;
  return std::exchange(next_answer, MW_Error_Code_OK);
}

FaultyBackend& BackendIn(void* context) { return *static_cast<FaultyBackend*>(context); }

MW_Error_Code AllocateBlock(void* context, MW_BackendBlock* block) {
  const MW_Error_Code answer = Answer();
  if (answer == MW_Error_Code_OK) BackendIn(context).block_bytes += block->handle = block->size;
  return answer;
}

MW_Error_Code DeallocateBlock(void* context, const MW_BackendBlock* block) {
  FaultyBackend& backend = BackendIn(context);
  EXPECT(block->handle == block->size);
  EXPECT(backend.block_bytes.fetch_sub(block->size) >= block->size);
  // Each loss is for good, and a long run needs the rest of its budget.
  constexpr uint64_t kMostLost = 8 << 20;
  if (backend.lost_bytes + block->size > kMostLost) return MW_Error_Code_OK;
  const MW_Error_Code answer = Answer();
  if (answer != MW_Error_Code_OK) backend.lost_bytes += block->size;
  return answer;
}

MW_Error_Code AllocateRegion(void* context, const MW_BackendBlock* block, uint64_t offset,
                             uint64_t size, uint64_t* handle) {
  EXPECT(offset + size <= block->size);
  const MW_Error_Code answer = Answer();
  if (answer == MW_Error_Code_OK) ++BackendIn(context).regions;
  *handle = size;
  return answer;
}

void DeallocateRegion(void* context, uint64_t /*handle*/) {
  EXPECT(BackendIn(context).regions-- > 0);
}

}  // namespace

MW_Backend FaultyBackend::Callbacks(bool objects) {
  return {.struct_size = MW_Backend_STRUCT_SIZE,
          .user_context = this,
          .allocate_block = AllocateBlock,
          .deallocate_block = DeallocateBlock,
          .allocate_region = objects ? AllocateRegion : nullptr,
          .deallocate_region = objects ? DeallocateRegion : nullptr};
}

void FaultyBackend::FailNext(MW_Error_Code code) { next_answer = code; }

uint64_t FaultyBackend::Failures() { return failures; }

}  // namespace memweir::stress
