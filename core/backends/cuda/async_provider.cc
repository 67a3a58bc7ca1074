#include <mutex>
#include <thread>

#include "core/backends/cuda/gpu_provider.h"
#include "core/provider/driver_pool.h"

namespace memweir::cuda {
namespace {

constexpr std::chrono::seconds kLongestWait{2};

// A pool of the driver's own, made at the first request.
class AsyncProvider final : public GpuProvider, public DriverPool {
 public:
  using GpuProvider::GpuProvider;

  ~AsyncProvider() override {
    if (pool_ == nullptr && freeing_ == nullptr) return;
    (void)Within(context(), [&] {
      for (CUstream stream : {freeing_, taking_}) {
        if (stream != nullptr) (void)Cu().StreamDestroy(stream);
      }
      return pool_ != nullptr ? Cu().MemPoolDestroy(pool_) : Result();
    });
  }

  DriverPool* driver_pool() noexcept override { return this; }

  MemoryInfo Sample(Bytes about_to_acquire, MemoryKind kind) noexcept override {
    MemoryInfo info = GpuProvider::Sample(about_to_acquire, kind);
    cuuint64_t reserved = 0;
    cuuint64_t peak = 0;
    cuuint64_t used = 0;
    const auto read = [&] {
      cuuint64_t reset = 0;
      Result result = Cu().MemPoolGetAttribute(pool_, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, &peak);
      if (result.ok()) {
        result = Cu().MemPoolSetAttribute(pool_, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH, &reset);
      }
      if (result.ok()) {
        result = Cu().MemPoolGetAttribute(pool_, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved);
      }
      return result.ok() ? Cu().MemPoolGetAttribute(pool_, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used)
                         : result;
    };
    if (pool_ == nullptr || Within(context(), read).ok()) {
      info.driver_pool = {.reserved = reserved, .peak_reserved = peak, .used = used};
    }
    return info;
  }

  std::optional<Status> FreeOn(const Physical& block, StreamRef stream) noexcept override {
    const std::optional<Result> result =
        OnStream(stream, [&](CUstream handle) { return Cu().MemFreeAsync(block.handle, handle); });
    return result ? std::optional(result->status()) : std::nullopt;
  }

  Status TrimTo(Bytes keep) noexcept override {
    if (pool_ == nullptr) return {};
    return Within(context(), [&] { return Cu().MemPoolTrimTo(pool_, keep); }).status();
  }

 private:
  Result Prepare() noexcept {
    if (pool_ != nullptr) return {};
    return Within(context(), [&] {
      const std::scoped_lock lock(mutex_);
      for (CUstream* stream : {&freeing_, &taking_}) {
        if (*stream != nullptr) continue;
        CUstream made = nullptr;
        const Result result = Cu().StreamCreate(&made, CU_STREAM_NON_BLOCKING);
        if (!result.ok()) return result;
        *stream = made;
      }
      return pool_ == nullptr ? CreatePool() : Result();
    });
  }

  Result CreatePool() noexcept {
    const CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                    .location = accessors().front().location};
    CUmemoryPool pool = nullptr;
    Result result = Cu().MemPoolCreate(&pool, &properties);
    if (!result.ok()) return result;
    // By default it gives all of its cache back at each synchronisation.
    cuuint64_t keep_all = UINT64_MAX;
    result = Cu().MemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &keep_all);
    if (!result.ok()) {
      (void)Cu().MemPoolDestroy(pool);
      return result;
    }
    if (accessors().size() > 1) {
      (void)Cu().MemPoolSetAccess(pool, &accessors().at(1), accessors().size() - 1);
    }
    pool_ = pool;
    return result;
  }

  // The driver may hand out memory that other work still uses, and make the stream wait for that.
  Result TakeUsableNow(CUdeviceptr& address, Bytes size) noexcept {
    Result result = Cu().MemAllocFromPoolAsync(&address, size, pool_, taking_);
    if (!result.ok()) return result;
    const os::Clock::time_point deadline = os::Clock::now() + kLongestWait;
    for (int turn = 0; (result = Cu().StreamQuery(taking_)).code == CUDA_ERROR_NOT_READY; ++turn) {
      if (os::Clock::now() >= deadline) break;
      if (turn >= 100) std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
    if (!result.ok()) (void)Cu().MemFreeAsync(address, taking_);
    return result;
  }

  Status Obtain(Physical& memory) noexcept override {
    if (const Result prepared = Prepare(); !prepared.ok()) return prepared.status();
    CUdeviceptr address = 0;
    std::optional<Result> result = OnStream(memory.stream, [&](CUstream stream) {
      return Cu().MemAllocFromPoolAsync(&address, memory.size, pool_, stream);
    });
    if (!result) result = Within(context(), [&] { return TakeUsableNow(address, memory.size); });
    memory.handle = address;
    if (result->code == CUDA_ERROR_NOT_READY) {
      return Status::OutOfMemory("its pool offered only memory that unfinished work still uses");
    }
    return result->status();
  }

  Status GiveBack(const Physical& memory) noexcept override {
    if (memory.freed) return {};
    return Within(context(),
                  [&] {
                    const Result result = Cu().MemFreeAsync(memory.handle, freeing_);
                    return result.ok() ? Cu().StreamSynchronize(freeing_) : result;
                  })
        .status();
  }

  os::Mutex mutex_;  // While they are made.
  std::atomic<CUmemoryPool> pool_{nullptr};
  CUstream freeing_ = nullptr;  // Takes only frees of idle memory, so it is never behind.
  CUstream taking_ = nullptr;   // For requests without a stream.
};

}  // namespace

std::unique_ptr<Provider> MakeAsyncProvider(const Contexts& contexts, const CudaConfig& config) {
  if (!contexts.at(config.ordinal)->Has(CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)) {
    throw Error(Code::kUnavailable, "cuda:" + std::to_string(config.ordinal) +
                                        " cannot use mode=async: it has no memory pools");
  }
  return std::make_unique<AsyncProvider>(contexts, config);
}

}  // namespace memweir::cuda
