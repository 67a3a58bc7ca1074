#include "core/backends/cuda/copier.h"
#include "core/backends/cuda/cuda_backend.h"
#include "core/backends/cuda/streams.h"
#include "core/os/system_memory.h"
#include "core/os/virtual_memory.h"

namespace memweir {
namespace cuda {
namespace {

// Host memory that every GPU can copy from and to without the CPU.
class PinnedProvider final : public TerminalProvider {
 public:
  PinnedProvider()
      : TerminalProvider({.host_accessible = true,
                          .imports = true,
                          .scarce = true,
                          .ends_at_fork = true,
                          .block_alignment = 256}),
        streams_(AllContexts(), nullptr) {}

  StreamDriver* streams() noexcept override { return &streams_; }
  Status OrderAfter(const StreamWait& wait) noexcept override { return cuda::OrderAfter(wait); }

  // Pinned pages are resident from the start, so the system's figures already count them.
  MemoryInfo Sample(Bytes /*about_to_acquire*/, MemoryKind /*kind*/) noexcept override {
    const Bytes total = os::TotalMemory();
    const Bytes unused = SaturatingSub(total, ledger().Snapshot().outstanding);
    MemoryInfo info{.free = unused, .total = total, .source = MemorySource::kHeapEstimate};
    try {
      if (const os::SystemMemory memory = system_.Read(); memory.total != 0) {
        info = {.free = memory.available,
                .total = memory.total,
                .source = memory.limited_by_cgroup ? MemorySource::kCgroup : MemorySource::kSystem};
      }
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the estimate stands.
    }
    info.grantable = info.free;
    if (const Context* context = context_) info.health = context->health();
    return info;
  }

  std::unique_ptr<Import> ImportHostMemory(Address address, Bytes size, bool read_only) override {
    return RegisterHostMemory(streams_.Nearest(), address, size, read_only);
  }

 private:
  // The memory lasts only as long as the context that it was made in, so there is just one.
  Context& Maker() noexcept {
    Context* none = nullptr;
    if (context_ == nullptr) context_.compare_exchange_strong(none, streams_.Nearest().get());
    return *context_;
  }

  Status Obtain(Physical& memory) noexcept override {
    void* bytes = nullptr;
    const Result result = Within(Maker(), [&] {
      return Cu().MemHostAlloc(&bytes, memory.size,
                               CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
    });
    memory.handle = reinterpret_cast<Address>(bytes);
    return result.status();
  }

  Status GiveBack(const Physical& memory) noexcept override {
    return Within(Maker(), [&] { return Cu().MemFreeHost(os::AsPointer(memory.handle)); }).status();
  }

  Streams streams_;
  os::SystemMemoryReader system_;
  std::atomic<Context*> context_{nullptr};  // One of those in `streams_`.
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Provider> MakeCudaPinnedProvider() {
  return std::make_unique<cuda::PinnedProvider>();
}

}  // namespace memweir
