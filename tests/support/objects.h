// The objects of the C interface as C++ values. Methods throw on an error. Destructors ignore one,
// so that a test may end a handle by hand.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tests/support/api.h"

namespace memweir::test {

// Under this name, Device::Private opens a pool over a Backend.
inline constexpr const char* kOwnBackend = "own";
// A name with a space is a device and its mode.
inline constexpr const char* kCudaPages = "cuda:0";
inline constexpr const char* kCudaBlocks = "cuda:0 blocks";
inline constexpr const char* kCudaAsync = "cuda:0 async";
inline constexpr const char* kCudaPinned = "cuda-pinned";

[[nodiscard]] inline std::string WithoutMode(const std::string& name) {
  return name.substr(0, name.find(' '));
}
[[nodiscard]] inline bool IsCuda(const std::string& name) { return name.starts_with("cuda"); }

class GpuWork;

struct EndHandle {
  void operator()(MW_Device* device) const;
  void operator()(MW_Buffer* buffer) const;
  void operator()(MW_Stream* stream) const;
  void operator()(MW_Account* account) const;
  void operator()(MW_Heap* heap) const;
  void operator()(MW_Hook* hook) const;
};

template <typename Handle>
class Owned {
 public:
  Owned() = default;
  explicit Owned(Handle* handle) : handle_(handle) {}

  // Implicit, so that an object can stand in an argument struct.
  operator Handle*() const { return handle_.get(); }

  // Gives the handle up without ending it.
  Handle* Release() { return handle_.release(); }

 private:
  std::unique_ptr<Handle, EndHandle> handle_;
};

using Hook = Owned<MW_Hook>;

class Buffer : public Owned<MW_Buffer> {
 public:
  Buffer() = default;
  explicit Buffer(MW_Buffer* handle) : Owned(handle) {}

  [[nodiscard]] MW_Buffer_Info_Args Info() const;
  [[nodiscard]] uint64_t Address() const { return Info().address; }
  [[nodiscard]] std::span<unsigned char> Bytes() const;
  void Fill(unsigned char value) const;
  [[nodiscard]] bool IsFilledWith(unsigned char value) const;
  void RecordUse(MW_Stream* stream) const;
  void Free();

  [[nodiscard]] MW_Region Region() const;
  void Resize(uint64_t size) const { MW_CALL(Buffer_Resize, .buffer = *this, .size = size); }
  void Retain() const;
  // Drops one reference. Unlike Free, it keeps the handle.
  void Drop() const;
  // False once the handle has ended.
  [[nodiscard]] bool IsLive() const;
  [[nodiscard]] Buffer Crop(uint64_t offset, uint64_t size) const;
  [[nodiscard]] std::span<char> Map() const;
  void Unmap() const;
  void Upload(const std::string& data, uint64_t offset = 0) const;
  // All of its bytes.
  [[nodiscard]] std::string Download() const;
  // Gives the token. Only the options are read from the struct.
  [[nodiscard]] std::string Share(MW_Buffer_Share_Args options = {}) const;
};

class Stream : public Owned<MW_Stream> {
 public:
  Stream() = default;
  explicit Stream(MW_Stream* handle) : Owned(handle) {}

  // On CUDA, where work is the driver's and the pool is told nothing of it.
  Stream(MW_Stream* handle, uint64_t native);
  Stream(Stream&&) = default;
  Stream& operator=(Stream&&) = delete;
  ~Stream();

  // Puts one more piece of work on the stream. On CUDA it writes the range.
  void Submit(uint64_t address = 0, uint64_t size = 0) const;
  // Zero finishes all that was submitted.
  void Advance(uint64_t point = 0) const;
  [[nodiscard]] MW_Stream_Query_Args Query() const;
  [[nodiscard]] bool IsBusy() const;

 private:
  std::shared_ptr<GpuWork> gpu_work_;
};

class Account : public Owned<MW_Account> {
 public:
  Account() = default;
  explicit Account(MW_Account* handle) : Owned(handle) {}

  [[nodiscard]] MW_Account_Stats_Args Stats() const;
  void Close();
};

class Heap : public Owned<MW_Heap> {
 public:
  Heap() = default;
  explicit Heap(MW_Heap* handle) : Owned(handle) {}

  [[nodiscard]] MW_Heap_Stats_Args Stats() const;
  void Sleep() const { MW_CALL(Heap_Sleep, .heap = *this); }
  void Wake() const { MW_CALL(Heap_Wake, .heap = *this); }
  void Close();
};

struct Request {
  uint64_t alignment = 0;
  MW_Stream* stream = nullptr;
  MW_Account* account = nullptr;
  const char* tag = nullptr;
  const MW_Properties* properties = nullptr;
  MW_Heap* heap = nullptr;
  uint64_t max_size = 0;
};

struct AccountTerms {
  MW_Account* parent = nullptr;
  uint64_t limit = MW_NO_LIMIT;
  uint64_t reserve = 0;
};

// Each is "name=value".
using Settings = std::vector<std::string>;

class Device : public Owned<MW_Device> {
 public:
  Device() = default;
  explicit Device(MW_Device* handle) : Owned(handle) {}

  static Device Private(const std::string& name, const Settings& settings = {});
  static Device Shared(const std::string& name, const Settings& settings = {});
  static Device Over(const MW_Backend& backend, const Settings& settings = {});
  static Device WithBookkeeping(const std::string& name, const MW_HostAllocator& allocator);
  static Error TryPrivate(const std::string& name, const Settings& settings = {});
  static Error TryShared(const std::string& name, const Settings& settings = {});

  [[nodiscard]] Buffer Allocate(uint64_t size, const Request& request = {}) const;
  [[nodiscard]] std::vector<Buffer> AllocateMany(uint64_t count, uint64_t size) const;
  // Frees the buffer at once if there is one.
  [[nodiscard]] Error TryAllocate(uint64_t size, const Request& request = {}) const;
  // Allocates, frees, and gives the address that the buffer had.
  uint64_t Cycle(uint64_t size, const Request& request = {}) const;
  // The same, but the stream has work unfinished when the buffer is freed.
  uint64_t CycleBusy(uint64_t size, const Stream& stream) const;

  [[nodiscard]] Stream CreateStream(MW_ReleaseCallback* release = nullptr,
                                    void* context = nullptr) const;
  [[nodiscard]] Stream CreateInOrderStream() const;
  [[nodiscard]] Account CreateAccount(const char* name, const AccountTerms& terms = {}) const;
  [[nodiscard]] Heap CreateHeap(const char* name) const;
  [[nodiscard]] Heap CreateShareableHeap(const char* name = "shared") const;
  [[nodiscard]] Buffer OpenShared(const std::string& token) const;
  // Frees the buffer at once if there is one.
  [[nodiscard]] Error TryOpenShared(const std::string& token,
                                    const MW_Parking* parking = nullptr) const;

  void SetBudget(uint64_t bytes) const;
  // Gives the bytes released.
  uint64_t Trim(uint64_t keep_bytes = 0) const;
  void Close();

  [[nodiscard]] MW_Device_Info_Args Info() const;
  [[nodiscard]] MW_Device_Stats_Args Stats() const;
  [[nodiscard]] MW_Device_Residency_Args Residency() const {
    return MW_CALL(Device_Residency, .device = *this);
  }
  [[nodiscard]] MW_Device_DriverStats_Args DriverStats() const;
  [[nodiscard]] MW_Device_Accounting_Args Ledger() const;
  [[nodiscard]] MW_Device_FailureReport_Args FailureReport() const;
  [[nodiscard]] MW_Device_Counts_Args Counts() const;
  [[nodiscard]] std::vector<MW_DriverHeap> DriverHeaps() const;
  // Each as "account|tag|requested bytes|buffers".
  [[nodiscard]] std::vector<std::string> Holders() const;
  // Every figure that the pool itself controls: equal texts mean that nothing has changed.
  [[nodiscard]] std::string State() const;
};

[[nodiscard]] std::string Describe(const MW_Holder& holder);

// A release or reclaim callback whose context is an int.
void CountCall(void* counter);

}  // namespace memweir::test
