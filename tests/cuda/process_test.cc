// What happens once in a process. This one never loads the driver: each case runs in a child.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <map>

#include "tests/cuda/rig.h"
#include "tests/cuda/workload.h"
#include "tests/support/checks.h"
#include "tests/support/child_process.h"
#include "tests/support/temporary_file.h"

// Catch2's assertions would not reach the parent.
#define EXPECT(condition) Expect(condition, #condition, __LINE__)

namespace memweir::test {
namespace {

void Expect(bool holds, const char* condition, int line) {
  if (!holds) throw std::runtime_error("line " + std::to_string(line) + ": " + condition);
}

using DriverSettings = std::map<std::string, int64_t>;

// Runs the body in a process with such a driver, which then exits as any program does. Gives what
// it printed, which includes an exception's message, and its status if that is not 0.
std::string InNewProcess(const DriverSettings& settings, const std::function<void()>& body) {
  const TemporaryFile output("");
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    if (std::freopen(output.path(), "w", stderr) == nullptr) _exit(EXIT_FAILURE);
    std::setvbuf(stderr, nullptr, _IONBF, 0);
    for (const auto& [name, value] : settings) StandInSet(name.c_str(), value);
    try {
      body();
    } catch (const std::exception& error) {
      std::fputs(error.what(), stderr);
    }
    std::exit(EXIT_SUCCESS);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return output.Read() + (status == 0 ? "" : "status " + std::to_string(status));
}

// Each CUDA device's reason for being unavailable, or nothing.
std::map<std::string, std::string> Listed() {
  std::map<std::string, std::string> listed;
  const auto collect = [](void* context, const MW_DeviceEntry* entry) {
    if (!IsCuda(entry->name) || entry->available != (*entry->reason == '\0')) return;
    (*static_cast<std::map<std::string, std::string>*>(context))[entry->name] = entry->reason;
  };
  MW_CALL(Device_List, .visitor = collect, .user_context = &listed);
  return listed;
}

bool HasContext(CUdevice gpu) {
  unsigned flags = 0;
  int active = 0;
  Must(cuDevicePrimaryCtxGetState(gpu, &flags, &active));
  return active != 0;
}

TEST_CASE("A driver that cannot serve is listed and refused with the cause", "[plain]") {
  const std::map<std::string, DriverSettings> drivers = {{"stub", {{"stub", 1}}},
                                                         {"11.8", {{"version", 11080}}},
                                                         {"no GPU", {{"devices", 0}}},
                                                         {"does not match", {}}};
  for (const auto& driver : drivers) {
    for (const char* name : {kCudaPages, kCudaPinned}) {
      const std::string message = InNewProcess(driver.second, [&] {
        if (driver.second.empty()) StandInFail("cuInit", 0, 100, CUDA_ERROR_SYSTEM_DRIVER_MISMATCH);
        EXPECT(Listed().at(name).find(driver.first) != std::string::npos);
        EXPECT(Device::TryPrivate(name).code() == MW_Error_Code_UNAVAILABLE);
        EXPECT(Device::Private("host").TryAllocate(1).ok());
        Device::Private(name);
      });
      CHECK_THAT(message, Mentions(driver.first) && !Mentions("status") && !Mentions("line "));
    }
  }
}

TEST_CASE("A call that fails while the driver is loaded gives an error or is made up for",
          "[plain]") {
  for (const char* function :
       {"cuDriverGetVersion", "cuGetProcAddress", "cuDeviceGetCount", "cuDeviceGet",
        "cuDeviceGetName", "cuDeviceGetAttribute", "cuDeviceTotalMem", "cuDeviceCanAccessPeer",
        "cuDevicePrimaryCtxRetain", "cuMemGetAllocationGranularity"}) {
    CAPTURE(function);
    const std::string message = InNewProcess({}, [&] {
      StandInFail(function, 0, 1000, CUDA_ERROR_UNKNOWN);
      Listed();
      const Buffer buffer = Device::Private(kCudaPages).Allocate(1);
      buffer.Upload("x");
      EXPECT(buffer.Download() == "x");
    });
    CHECK_THAT(message, !Mentions("status") && !Mentions("line "));
    if (!message.empty()) CHECK_THAT(message, Mentions("cu"));
  }
}

TEST_CASE("A driver that lacks a function for sharing loses nothing else", "[plain]") {
  std::string failures_to_share;
  for (uint64_t missing = 0;; ++missing) {
    const std::string message = InNewProcess({}, [&] {
      StandInFail("cuGetProcAddress", missing, 1, CUDA_ERROR_NOT_FOUND);
      const Device device = Device::Private(kCudaPages);
      device.Allocate(1).Upload("x");
      const Heap heap = device.CreateShareableHeap();
      const Buffer buffer = device.Allocate(1, {.heap = heap});
      (void)device.OpenShared(buffer.Share());
    });
    if (message.empty()) break;  // Nothing needs the functions that remain.
    if (message.find("driver lacks cu") == std::string::npos) failures_to_share += message;
  }
  CHECK_THAT(failures_to_share, Mentions("cuDeviceGetUuid") &&
                                    Mentions("cuMemExportToShareableHandle") &&
                                    Mentions("cuMemImportFromShareableHandle"));
}

TEST_CASE("No context is made until memory is needed, and none on another GPU", "[plain]") {
  ON_DEVICES("cuda:1", "cuda:1 blocks", "cuda:1 async");
  CHECK(InNewProcess({{"devices", 3}}, [&] {
          EXPECT(Listed().size() == 4);
          const Device device = Device::Shared(name);
          const auto stats = device.Stats();
          EXPECT(stats.device_memory_source == MW_MemorySource_HEAP_ESTIMATE);
          EXPECT(stats.device_total_bytes == 80 * kGiB);
          EXPECT(device.Trim() == 0 && !device.State().empty());
          device.Cycle(0);
          EXPECT(StandInCalls("cuDevicePrimaryCtxRetain") == 0);
          device.Allocate(1).Upload("x");
          EXPECT(device.Stats().device_memory_source == MW_MemorySource_DRIVER);
          EXPECT(HasContext(1) && !HasContext(0) && !HasContext(2));
          EXPECT(CurrentContext() == nullptr);
        }) == "");
}

TEST_CASE("Random work is safe on each generation of driver, and on each kind of GPU", "[plain]") {
  ON_DEVICES(CUDA_DEVICES);
  // Before 12.5 the only proof that a raw stream has finished is to wait for its context.
  const std::vector<DriverSettings> drivers = {{{"version", 12000}, {"finish_on_wait", 1}},
                                               {{"version", 12050}},
                                               {{"version", 13020}, {"peers", 0}, {"rdma", 0}},
                                               {{"granularity", 64 * kKiB}, {"devices", 1}},
                                               {{"integrated", 1}}};
  for (const DriverSettings& driver : drivers) {
    CAPTURE(driver.begin()->first, driver.rbegin()->second);
    CHECK(InNewProcess(driver, [&] {
            const Device device = Device::Private(name, {"budget=256MiB", "park_timeout_ms=1"});
            EXPECT(RunWorkload(device, 9, 400, /*captures=*/true) > 50);
            EXPECT(Eventually([&] {
              device.Trim();
              return device.Stats().reserved_bytes == 0;
            }));
          }) == "");
  }
}

TEST_CASE("Before CUDA 12.5, only a trim or a parked request waits for the context", "[plain]") {
  ON_DEVICES(CUDA_DEVICES);
  CHECK(InNewProcess({{"version", 12000}, {"hang_ms", 100}}, [&] {
          const Device device = Device::Private(name, {"budget=64MiB", kNeverPark});
          Lane stalled(device, Way::kNative);
          Lane other(device, Way::kNative);
          Buffer buffer = other.Allocate(8 * kMiB);
          stalled.Use(buffer);
          other.Free(buffer);
          stalled.CycleBusy(32 * kMiB);
          EXPECT(device.Stats().active_bytes >= 8 * kMiB);
          EXPECT(device.TryAllocate(60 * kMiB).code() == MW_Error_Code_RESOURCE_EXHAUSTED);
          StandInFinishAll();
          device.Trim();
          EXPECT(device.Stats().reserved_bytes == 0);
        }) == "");
}

TEST_CASE("A GPU without virtual memory or pools has blocks, and says why", "[plain]") {
  CHECK(InNewProcess({{"virtual_memory", 0}, {"memory_pools", 0}}, [] {
          const Device device = Device::Private(kCudaPages);
          device.Cycle(kMiB);
          EXPECT(device.Info().mode == MW_PoolMode_BLOCKS);
          EXPECT(std::string(device.Info().fallback_reason).find("virtual") != std::string::npos);
          EXPECT(Device::TryPrivate("cuda:0 pages").message().find("virtual") != std::string::npos);
          EXPECT(Device::TryPrivate(kCudaAsync).message().find("pool") != std::string::npos);
        }) == "");
}

TEST_CASE("A peer that the driver refuses costs no other peer its access", "[plain]") {
  ON_DEVICES(kCudaPages, kCudaAsync);
  const std::string said = InNewProcess({{"devices", 4}, {"refused_peers", 1U << 2U}}, [&] {
    const Device device = Device::Private(name);
    for (const uint64_t size : {kMiB, 64 * kMiB}) {  // The second comes after the refusal.
      const Buffer buffer = device.Allocate(size);
      for (const CUdevice gpu : {0, 1, 2, 3}) {
        const Current current(gpu);
        StandInFinish(StandInLaunch(CU_STREAM_LEGACY, buffer.Address(), size));
        EXPECT(std::string(StandInTakeViolations()).empty() == (gpu != 2));
      }
    }
  });
  CHECK(said.starts_with("memweir: cuda:2 cannot use the memory of cuda:0"));
  CHECK(said.ends_with("when they ask\n"));
  CHECK(std::ranges::count(said, '\n') == 1);
}

TEST_CASE("A file is used in place where the driver can, and else copied", "[plain]") {
  ON_DEVICES(kCudaPages, kCudaPinned);
  const std::string lacking = GENERATE(as<std::string>{}, "peers", "host_register",
                                       "read_only_register", "host_pointer_for_registered");
  CAPTURE(lacking);
  const TemporaryFile file(std::string(256, '-') + "weights");
  CHECK(InNewProcess({{"integrated", 1}, {lacking, 0}}, [&] {
          const Device device = Device::Private(name);
          Buffer buffer(
              MW_CALL(Device_MapFile, .device = device, .path = file.path(), .offset = 256).buffer);
          EXPECT(buffer.Download() == "weights");
          // Pinned memory's addresses are the host's in any case.
          EXPECT(buffer.Info().wrapped ==
                 (lacking == "peers" ||
                  (name == kCudaPinned && lacking == "host_pointer_for_registered")));
          if (name == kCudaPages) {
            const Current current;
            const Buffer copy = device.Allocate(7);
            Must(cuMemcpyDtoD(copy.Address(), buffer.Address(), 7));
            EXPECT(copy.Download() == "weights");
          }
          buffer.Free();
          EXPECT(DriverHas("registered_bytes") == 0);
        }) == "");
}

TEST_CASE("Uploading a file keeps no more than a window of it resident", "[plain]") {
  const TemporaryFile file("");
  std::filesystem::resize_file(file.path(), 192 * kMiB);
  CHECK(InNewProcess({}, [&] {
          const Device device = Device::Private(kCudaPages);
          const auto peak_resident = [] {
            rusage usage{};
            getrusage(RUSAGE_SELF, &usage);
            return static_cast<uint64_t>(usage.ru_maxrss) * kKiB;
          };
          const uint64_t before = peak_resident();
          const Buffer buffer(
              MW_CALL(Device_MapFile, .device = device, .path = file.path()).buffer);
          EXPECT(buffer.Info().size == 192 * kMiB);
          EXPECT(peak_resident() < before + 80 * kMiB);
          EXPECT(DriverHas("pinned_bytes") <= 4 * kMiB);
        }) == "");
}

// Like a framework's cache, it is made before the driver is loaded, and so is destroyed after it.
struct LateUser {
  LateUser() = default;
  LateUser(const LateUser&) = delete;
  ~LateUser() {
    buffers.clear();
    MW_TRY(Device_Allocate, .device = device, .size = kGiB, .native_stream = 1);
    MW_TRY(Device_Trim, .device = device);
    MW_TRY(Device_Stats, .device = device);
  }

  Device device;
  std::unique_ptr<Stream> stream;
  std::vector<Buffer> buffers;
};

TEST_CASE("A process exits cleanly with live buffers, pending frees and a late user", "[plain]") {
  ON_DEVICES(CUDA_DEVICES);
  for (int i = 0; i < 25; ++i) {
    CAPTURE(i);
    CHECK(InNewProcess({}, [&] {
            static LateUser late;
            late.device = Device::Private(name, {i % 2 == 0 ? "idle_release_ms=1" : kNeverPark});
            late.stream = std::make_unique<Stream>(late.device.CreateStream());
            late.buffers.push_back(late.device.Allocate(kMiB, {.stream = *late.stream}));
            late.buffers.back().Upload("live");
            late.device.CycleBusy(30 * kMiB, *late.stream);
            late.device.Cycle(30 * kMiB);
            Lane raw(late.device, Way::kNative);
            raw.CycleBusy(8 * kMiB);
            usleep(static_cast<useconds_t>(100 * i));
            std::exit(EXIT_SUCCESS);
          }) == "");
  }
}

TEST_CASE("A forked child gets errors, may free, and never reaches the driver", "[plain]") {
  ON_DEVICES(CUDA_DEVICES);
  CHECK(InNewProcess({}, [&] {
          Device device = Device::Private(name, {"idle_release_ms=1000"});
          const Stream stream = device.CreateStream();
          Buffer buffer = device.Allocate(kMiB, {.stream = stream});
          buffer.Upload("parent");
          device.Cycle(kMiB);
          device.CycleBusy(8 * kMiB, stream);
          EXPECT(HoldsInChild([&] {
            const auto blames_fork = [](const Error& error) {
              return error.message().find("fork") != std::string::npos;
            };
            const bool refused = blames_fork(device.TryAllocate(kMiB)) &&
                                 blames_fork(device.TryAllocate(kGiB, {.stream = stream})) &&
                                 blames_fork(MW_TRY(Stream_Create, .device = device)) &&
                                 blames_fork(Device::TryPrivate("cuda:1"));
            Listed();
            buffer.Free();
            MW_TRY(Device_Trim, .device = device);
            MW_TRY(Device_Stats, .device = device);
            MW_TRY(Stream_Destroy, .stream = stream, .work_finished = true);
            device.Close();
            if (!refused || !Device::Private("host").TryAllocate(1).ok()) return false;
            std::exit(EXIT_SUCCESS);
          }));
          EXPECT(buffer.Crop(0, 6).Download() == "parent");
        }) == "");
}

TEST_CASE("The stand-in ends a process that calls it in a forked child or during exit", "[plain]") {
  CHECK_THAT(InNewProcess({},
                          [] {
                            Must(cuInit(0));
                            EXPECT(!HoldsInChild([] { return cuInit(0) == CUDA_SUCCESS; }));
                            StandInBeginExit();
                            cuInit(0);
                          }),
             Mentions("forked child") && Mentions("exit began") && Mentions("status"));
}

}  // namespace
}  // namespace memweir::test
