#include <future>
#include <vector>

#include "tests/cuda/rig.h"
#include "tests/support/checks.h"
#include "tests/support/temporary_file.h"

namespace memweir::test {
namespace {

// Its period is a prime, so that no piece can be misplaced by a power of two unnoticed.
std::string Text(size_t size) {
  std::string text = "The quick brown fox jumps over the lazy dog";
  while (text.size() < size) text += text;
  return text.substr(0, size);
}

Buffer MapFile(const Device& device, const TemporaryFile& file, uint64_t offset = 0) {
  return Buffer(
      MW_CALL(Device_MapFile, .device = device, .path = file.path(), .offset = offset).buffer);
}

TEST_CASE("Holes in a full GPU serve one large request, or else are called fragmentation") {
  ON_DEVICES(kCudaPages, kCudaBlocks);
  IN_BOTH_WAYS();
  const Device device = Device::Private(name, {"budget=1000MiB", kNeverPark});
  Lane lane(device, way);
  std::vector<Buffer> buffers(240);
  for (size_t i = 0; i < buffers.size(); ++i) {
    buffers[i] = lane.Allocate(4 * kMiB);
    buffers[i].Upload(std::to_string(1000 + i));
  }
  for (const Buffer& buffer : buffers) lane.Touch(buffer);
  for (size_t i = 0; i < buffers.size(); i += 2) lane.Free(buffers[i]);
  if (name == kCudaBlocks) lane.Finish();

  Buffer large;
  const Error error = lane.TryAllocate(400 * kMiB, large);
  if (name == kCudaBlocks) {
    CheckOutOfMemory(error, MW_OomCause_FRAGMENTATION);
    return;
  }
  REQUIRE(error.message() == "");
  lane.Touch(large);
  lane.Finish();
  MW_CALL(Buffer_Clear, .buffer = large);
  for (size_t i = 1; i < buffers.size(); i += 2) {
    CHECK(buffers[i].Crop(0, 4).Download() == std::to_string(1000 + i));
  }
}

TEST_CASE("The figures are the driver's, and a full GPU is reported with a sample of the pool") {
  ON_DEVICES(CUDA_MODES);
  const DriverSetting capacity("capacity", 100 * kGiB);
  const bool crowded = GENERATE(true, false);
  const DriverSetting outside("outside", crowded ? 50 * kGiB : 0);
  const Device device = Device::Private(name);
  const uint64_t others = DriverHas("device_bytes");
  const Buffer held = device.Allocate(40 * kGiB);
  const auto stats = device.Stats();
  CHECK(stats.device_memory_source == MW_MemorySource_DRIVER);
  CHECK(stats.device_total_bytes == 100 * kGiB);
  CHECK(stats.reserved_bytes == DriverHas("device_bytes") - others);
  CHECK(stats.device_free_bytes <= (crowded ? 10 : 60) * kGiB);

  const uint64_t size = (crowded ? 20 : 70) * kGiB;
  CheckOutOfMemory(device.TryAllocate(size),
                   crowded ? MW_OomCause_OTHER_PROCESS : MW_OomCause_EXHAUSTION);
  const auto report = device.FailureReport();
  CHECK(report.allocation_failure_count == 1);
  CHECK(report.last_failed_allocation_bytes == size);
  CHECK(report.pool_usage_observation_count == 1);
  CHECK(report.last_pool_used_current_bytes == 40 * kGiB);
  CHECK(report.last_pool_reserved_current_bytes >= 40 * kGiB);
  CHECK(device.TryAllocate(kGiB).message() == "");
}

TEST_CASE("In async mode the driver keeps the cache, and the ledger waits for a free's stream") {
  const DriverWatch watch;
  IN_BOTH_WAYS();
  const Device device = Device::Private(kCudaAsync, {"budget=41MiB", kNeverPark});
  Lane lane(device, way);
  Buffer buffer = lane.Allocate(41 * kMiB);
  CHECK(device.Stats().reserved_bytes == 64 * kMiB);
  CHECK(device.Ledger().outstanding_bytes == 41 * kMiB);
  CheckOutOfMemory(device.TryAllocate(1), MW_OomCause_BUDGET);

  lane.Touch(buffer);
  lane.Free(buffer);
  CHECK(device.Stats().active_bytes == 0);
  CHECK(device.Ledger().outstanding_bytes == 41 * kMiB);
  lane.Finish();
  Must(cuStreamSynchronize(lane.handle()));
  CHECK(device.Stats().cached_bytes == 64 * kMiB);
  CHECK(device.Ledger().outstanding_bytes == 0);
  CHECK(device.Ledger().released_bytes_low == 41 * kMiB);
  CHECK(device.Trim() == 64 * kMiB);
  CHECK(device.Stats().peak_reserved_bytes == 64 * kMiB);
  MW_CALL(Device_ResetPeakStats, .device = device);
  CHECK(device.Stats().peak_reserved_bytes == 0);
}

TEST_CASE("Pinned memory is not rounded to a power of two, and a trim unpins it") {
  const DriverWatch watch;
  const Device device = Device::Private(kCudaPinned);
  const uint64_t before = DriverHas("pinned_bytes");
  for (uint64_t power = kKiB; power <= 16 * kGiB; power *= 4) {
    CAPTURE(power);
    Buffer buffer = device.Allocate(power + 1);
    buffer.Bytes().back() = 1;
    CHECK(DriverHas("pinned_bytes") - before == device.Stats().reserved_bytes);
    CHECK(device.Stats().reserved_bytes <= power + 2 * kMiB);
    buffer.Free();
    device.Trim();
    CHECK(DriverHas("pinned_bytes") == before);
  }
  const DriverSetting limit("pinned_capacity", before + kMiB);
  CHECK(device.TryAllocate(8 * kMiB).code() == MW_Error_Code_RESOURCE_EXHAUSTED);
}

TEST_CASE("A refused reservation of addresses is tried smaller, and then done without") {
  const DriverWatch watch;
  const uint64_t largest = GENERATE(values<uint64_t>({kGiB, 0}));
  CAPTURE(largest);
  const DriverSetting limit("largest_reservation", largest);
  const Device device = Device::Private(kCudaPages);
  const std::vector<Buffer> buffers = device.AllocateMany(5, 600 * kMiB);
  buffers.back().Upload("fits");
  CHECK(buffers.back().Crop(0, 4).Download() == "fits");
  const auto info = device.Info();
  CHECK(info.mode == (largest > 0 ? MW_PoolMode_PAGES : MW_PoolMode_BLOCKS));
  CHECK(std::string(info.fallback_reason).empty() == (largest > 0));
  if (largest == 0) CHECK_THAT(info.fallback_reason, Mentions("address"));
}

TEST_CASE("Each GPU has a pool of its own, whatever context is current") {
  ON_DEVICES(CUDA_MODES);
  const Current current;
  CUcontext context = CurrentContext();
  const Device first = Device::Private(name);
  const Device second = Device::Private("cuda:1" + name.substr(6), {"peer_access=false"});
  const Buffer anchor = first.Allocate(1);
  const uint64_t free_on_first = first.Stats().device_free_bytes;
  const Buffer buffer = second.Allocate(kGiB);
  buffer.Upload("second");
  CHECK(buffer.Crop(0, 6).Download() == "second");
  CHECK(first.Stats().device_free_bytes == free_on_first);
  CHECK(second.Stats().device_free_bytes <= 79 * kGiB);
  CHECK(second.FailureReport().device_ordinal == 1);
  CHECK(CurrentContext() == context);

  Lane(second, Way::kWrapped, CU_STREAM_NON_BLOCKING, /*gpu=*/1).Touch(buffer);
  CHECK(std::string(StandInTakeViolations()) == "");
  Lane(first, Way::kWrapped).Touch(buffer);
  CHECK_THAT(StandInTakeViolations(), Mentions("no access"));
}

TEST_CASE("A copy or a clearing is done when it returns, and waits for no other stream") {
  ON_DEVICES(CUDA_MODES);
  const DriverSetting lazy("lazy_copies", 1);
  const Current current;
  const uint64_t pinned = DriverHas("pinned_bytes");
  const Device device = Device::Private(name);
  const Buffer other = device.Allocate(1);
  Lane stalled(device, Way::kNative, CU_STREAM_LEGACY);
  stalled.Touch(other);

  const std::string text = Text(9 * kMiB + 1);
  const Buffer buffer = device.Allocate(text.size());
  buffer.Upload(text);
  CHECK(DriverHas("unfinished_work") == 1);
  CHECK((buffer.Download() == text));
  MW_CALL(Buffer_Clear, .buffer = buffer.Crop(1, text.size() - 2));
  CHECK(DriverHas("unfinished_work") == 1);
  CHECK((buffer.Download() == text.front() + std::string(text.size() - 2, '\0') + text.back()));
  CHECK(DriverHas("pinned_bytes") <= pinned + 4 * kMiB);
}

TEST_CASE("A file is uploaded to a GPU with memory of its own") {
  ON_DEVICES(CUDA_MODES);
  const DriverSetting lazy("lazy_copies", 1);
  const std::string text = Text(5 * kMiB);
  const TemporaryFile file(text);
  const Device device = Device::Private(name);
  Buffer buffer = MapFile(device, file, 4097);
  CHECK((buffer.Download() == text.substr(4097)));
  CHECK_FALSE(buffer.Info().wrapped);
  CHECK(device.Stats().requested_bytes == text.size() - 4097);
  buffer.Free();
  CheckAllComesBack(device);
}

TEST_CASE("A file is registered in place on pinned memory, until its work has finished") {
  const DriverWatch watch;
  const std::string text = Text(10'000);
  const TemporaryFile file(text);
  const Device device = Device::Private(kCudaPinned);
  const Lane lane(device, Way::kWrapped);
  const uint64_t others = DriverHas("registered_bytes");
  Buffer buffer = MapFile(device, file, 4097);
  CHECK(buffer.Info().wrapped);
  CHECK(buffer.Download() == text.substr(4097));
  CHECK(DriverHas("registered_bytes") >= others + text.size() - 4097);

  const Device gpu = Device::Private(kCudaPages);
  const Buffer copy = gpu.Allocate(100);
  const Current current;
  StandInLaunch(lane.handle(), 0, 0);
  Must(cuMemcpyHtoDAsync(copy.Address(), buffer.Bytes().data(), 100, lane.handle()));
  lane.Free(buffer);
  CHECK(device.Stats().wrapped_allocs == 1);
  StandInFinishAll();
  CHECK(device.Stats().wrapped_allocs == 0);
  CHECK(DriverHas("registered_bytes") == others);
  CHECK(copy.Download() == text.substr(4097, 100));
}

TEST_CASE("A caller's memory is pinned while it is adopted, and a refusal leaves it the caller's") {
  const DriverWatch watch;
  const Device device = Device::Private(kCudaPinned);
  std::string memory = Text(10'000);
  const uint64_t others = DriverHas("registered_bytes");
  int releases = 0;
  auto args =
      MW_ARGS(Device_Adopt, .device = device, .address = reinterpret_cast<uint64_t>(memory.data()),
              .size = memory.size(), .release = CountCall, .user_context = &releases);
  Buffer buffer(Call(MW_GetApi()->MW_Device_Adopt, args).buffer);
  CHECK(DriverHas("registered_bytes") >= others + memory.size());
  CHECK(Try(MW_GetApi()->MW_Device_Adopt, args).code() == MW_Error_Code_FAILED_PRECONDITION);
  CHECK(releases == 0);
  buffer.Free();
  CHECK(releases == 1);
  CHECK(DriverHas("registered_bytes") == others);
}

TEST_CASE("A GPU that is not there, or a setting that is not for it, is refused by name") {
  const DriverWatch watch;
  for (const char* name : {"cuda:2", "cuda:", "cuda:-1", "cuda:first", "cuda:4294967296"}) {
    CheckError(Device::TryPrivate(name), MW_Error_Code_NOT_FOUND, name);
  }
  constexpr MW_Error_Code kInvalid = MW_Error_Code_INVALID_ARGUMENT;
  CheckError(Device::TryPrivate("cuda:0", {"capacity=1GiB"}), kInvalid, "capacity");
  CheckError(Device::TryPrivate("cuda:0", {"peer_access=some"}), kInvalid, "peer_access");
  CheckError(Device::TryPrivate(kCudaAsync, {"max_block_count=1"}), kInvalid, "block");
  CHECK_THAT(Device::TryPrivate("cuda-pinned async").message(), Mentions("async"));
  CHECK_THAT(Device::TryPrivate("host async").message(), Mentions("async"));
}

TEST_CASE("An upload waits for the work of the buffer that had its bytes before") {
  ON_DEVICES(kCudaPages, kCudaBlocks, kCudaAsync);
  IN_BOTH_WAYS();
  const Device device = Device::Private(name);
  Lane lane(device, way);
  const uint64_t former = lane.CycleBusy(kMiB);
  const Buffer buffer = lane.Allocate(kMiB);
  REQUIRE(buffer.Address() == former);

  auto upload = std::async(std::launch::async, [&] { buffer.Upload("weights"); });
  CHECK(upload.wait_for(std::chrono::milliseconds(20)) == std::future_status::timeout);
  lane.Finish();
  upload.get();
  CHECK(buffer.Download().starts_with("weights"));
}

}  // namespace
}  // namespace memweir::test
