#include <algorithm>
#include <cstddef>
#include <cstring>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "tests/support/checks.h"
#include "tests/support/first_sizes.h"
#include "tests/support/passes.h"
#include "tests/support/temporary_file.h"

namespace memweir::test {
namespace {

constexpr unsigned char kGuard = 0xA5;
constexpr size_t kGuardSize = 64;

bool Accept(void* /*context*/, const MW_LogRecord* /*record*/) { return true; }
bool Discard(void* /*context*/, const void* /*bytes*/, size_t /*size*/) { return true; }
void IgnoreDevice(void* /*context*/, const MW_DeviceEntry* /*entry*/) {}
void IgnoreHolder(void* /*context*/, const MW_Holder* /*holder*/) {}
void IgnoreHeap(void* /*context*/, const MW_Heap_Stats_Args* /*heap*/) {}
void IgnoreDriverHeap(void* /*context*/, const MW_DriverHeap* /*heap*/) {}

struct DestroyExecutable {
  void operator()(MW_Executable* executable) const {
    MW_TRY(Executable_Destroy, .executable = executable);
  }
};

// One live object of each kind, so that every function can be given good arguments.
struct Scene {
  Device device = Device::Private("host", {"budget=16MiB"});
  Stream stream = device.CreateStream();
  Account account = device.CreateAccount("model");
  Heap heap = device.CreateHeap("weights");
  Buffer buffer = device.Allocate(100);
  std::span<char> mapping = buffer.Map();
  Buffer growable = device.Allocate(0, {.max_size = kMiB});
  Device owner = Device::Private("host");
  Heap shareable = owner.CreateShareableHeap();
  Buffer shared = owner.Allocate(100, {.heap = shareable});
  std::string token = shared.Share();
  Hook hook{MW_CALL(Device_AddLogSink, .device = device, .sink = Accept).hook};
  Error error = device.TryAllocate(kGiB);
  MW_Measurement* measurement = MW_CALL(Measurement_Start, .device = device).measurement;
  Device defragmented = Device::Private("sim");
  Pass pass{defragmented};
  MW_Move move{};
  TemporaryFile file{"weights"};
  uint64_t own_memory = 0;
  MW_ProgramBuffer temporary{.struct_size = MW_ProgramBuffer_STRUCT_SIZE, .size = 8, .upper = 1};
  std::unique_ptr<MW_Executable, DestroyExecutable> executable{
      MW_CALL(Executable_Compile, .buffers = &temporary, .num_buffers = 1,
              .buffer_stride = sizeof temporary)
          .executable};
};

// Ends the object that a successful call made, or forgets the one that it destroyed.
void TidyUp(Scene& /*scene*/, const auto& /*args*/) {}
void TidyUp(Scene& scene, const MW_Error_Destroy_Args& /*args*/) { scene.error.Release(); }
void TidyUp(Scene& /*scene*/, const MW_Device_Open_Args& args) { Device(args.device).Close(); }
void TidyUp(Scene& /*scene*/, const MW_Device_Allocate_Args& args) { Buffer(args.buffer).Free(); }
void TidyUp(Scene& /*scene*/, const MW_Device_MapFile_Args& args) { Buffer(args.buffer).Free(); }
void TidyUp(Scene& /*scene*/, const MW_Device_Adopt_Args& args) { Buffer(args.buffer).Free(); }
void TidyUp(Scene& /*scene*/, const MW_Device_OpenShared_Args& args) { Buffer(args.buffer).Free(); }
void TidyUp(Scene& /*scene*/, const MW_Buffer_Crop_Args& args) { Buffer(args.crop).Free(); }
void TidyUp(Scene& scene, const MW_Buffer_Retain_Args& /*args*/) { scene.buffer.Drop(); }
void TidyUp(Scene& /*scene*/, const MW_Account_Create_Args& args) { Account(args.account).Close(); }
void TidyUp(Scene& /*scene*/, const MW_Heap_Create_Args& args) { Heap(args.heap).Close(); }
void TidyUp(Scene& /*scene*/, const MW_Stream_Create_Args& args) { EndHandle{}(args.stream); }
void TidyUp(Scene& /*scene*/, const MW_Executable_Compile_Args& args) {
  DestroyExecutable{}(args.executable);
}
void TidyUp(Scene& /*scene*/, const MW_Device_LastOutOfMemory_Args& args) {
  MW_CALL(Error_Destroy, .error = args.error);
}

using Bytes = std::vector<unsigned char>;

// A function of the table, with its argument struct seen as bytes.
struct Function {
  std::string name;
  size_t size;
  std::function<Bytes(Scene&)> good_args;
  std::function<Error(Scene&, void*)> call;
};

template <typename Args>
Function Erase(const char* name, size_t size, MW_Error* (*function)(Args*),
               Args (*good_args)(Scene&)) {
  return {.name = name,
          .size = size,
          .good_args =
              [=](Scene& scene) {
                const Args args = good_args(scene);
                Bytes bytes(size);
                std::memcpy(bytes.data(), &args, size);
                return bytes;
              },
          .call =
              [=](Scene& scene, void* bytes) {
                Error error(function(static_cast<Args*>(bytes)));
                if (error.ok()) TidyUp(scene, *static_cast<Args*>(bytes));
                return error;
              }};
}

#define FUNCTION(name, ...)                                              \
  Erase(                                                                 \
      "MW_" #name, MW_##name##_Args_STRUCT_SIZE, MW_GetApi()->MW_##name, \
      +[]([[maybe_unused]] Scene& s) { return MW_ARGS(name, __VA_ARGS__); })

std::vector<Function> AllFunctions() {
  return {
      FUNCTION(Error_Destroy, .error = s.error.get()),
      FUNCTION(Error_Message, .error = s.error.get()),
      FUNCTION(Error_GetCode, .error = s.error.get()),
      FUNCTION(Error_OutOfMemory, .error = s.error.get()),
      FUNCTION(Size_Parse, .text = "1KiB"),
      FUNCTION(Device_List, .visitor = IgnoreDevice),
      FUNCTION(Device_Open, .name = "sim", .is_private = true),
      FUNCTION(Device_Close, .device = s.device),
      FUNCTION(Device_Info, .device = s.device),
      FUNCTION(Device_SetBudget, .device = s.device, .budget_bytes = kGiB),
      FUNCTION(Device_Trim, .device = s.device),
      FUNCTION(Device_Allocate, .device = s.device, .size = 100),
      FUNCTION(Buffer_Free, .buffer = s.buffer),
      FUNCTION(Buffer_RecordUse, .buffer = s.buffer, .stream = s.stream),
      FUNCTION(Buffer_Info, .buffer = s.buffer),
      FUNCTION(Device_MapFile, .device = s.device, .path = s.file.path()),
      FUNCTION(Device_Adopt, .device = s.device,
               .address = reinterpret_cast<uintptr_t>(&s.own_memory), .size = sizeof s.own_memory),
      FUNCTION(Stream_Create, .device = s.device),
      FUNCTION(Stream_Destroy, .stream = s.stream),
      FUNCTION(Stream_Submit, .stream = s.stream),
      FUNCTION(Stream_Advance, .stream = s.stream),
      FUNCTION(Stream_Query, .stream = s.stream),
      FUNCTION(Account_Create, .device = s.device, .name = "other"),
      FUNCTION(Account_Close, .account = s.account),
      FUNCTION(Account_SetLimit, .account = s.account, .limit_bytes = kMiB),
      FUNCTION(Account_Stats, .account = s.account),
      FUNCTION(Heap_Create, .device = s.device, .name = "other"),
      FUNCTION(Heap_Close, .heap = s.heap),
      FUNCTION(Heap_Stats, .heap = s.heap),
      FUNCTION(Heap_Sleep, .heap = s.heap),
      FUNCTION(Heap_Wake, .heap = s.heap),
      FUNCTION(Buffer_Resize, .buffer = s.growable, .size = 1),
      FUNCTION(Device_Residency, .device = s.device),
      FUNCTION(Buffer_Share, .buffer = s.shared, .token = s.token.data(),
               .token_capacity = s.token.size()),
      FUNCTION(Device_OpenShared, .device = s.device, .token = s.token.data(),
               .token_size = s.token.size()),
      FUNCTION(Device_Heaps, .device = s.device, .visitor = IgnoreHeap),
      FUNCTION(Device_DefaultConfig, .name = "sim"),
      FUNCTION(Device_DriverHeaps, .device = s.device, .visitor = IgnoreDriverHeap),
      FUNCTION(Defragmentation_Begin, .device = s.device, .moves = &s.move, .max_moves = 1,
               .move_stride = sizeof s.move),
      FUNCTION(Defragmentation_End, .pass = s.pass.handle),
      FUNCTION(Device_Holders, .device = s.device, .visitor = IgnoreHolder),
      FUNCTION(Device_Stats, .device = s.device),
      FUNCTION(Device_ResetPeakStats, .device = s.device),
      FUNCTION(Measurement_Start, .device = s.device),
      FUNCTION(Measurement_Read, .measurement = s.measurement),
      FUNCTION(Buffer_Clear, .buffer = s.buffer),
      FUNCTION(Device_AnnounceCapture, .device = s.device),
      FUNCTION(Device_MemoryStats, .device = s.device),
      FUNCTION(Device_Accounting, .device = s.device),
      FUNCTION(Device_DriverStats, .device = s.device),
      FUNCTION(Device_FailureReport, .device = s.device),
      FUNCTION(Device_LastOutOfMemory, .device = s.device),
      FUNCTION(Device_AddFailureHandler, .device = s.device, .handler = Decline),
      FUNCTION(Device_AddLogSink, .device = s.device, .sink = Accept),
      FUNCTION(Device_Record, .device = s.device, .max_events = 10),
      FUNCTION(Device_Snapshot, .device = s.device, .write = Discard),
      FUNCTION(Hook_Remove, .hook = s.hook),
      FUNCTION(Device_Destroy, .device = s.device),
      FUNCTION(Device_Conform, .device = s.device, .size = 100),
      FUNCTION(Device_Counts, .device = s.device),
      FUNCTION(Buffer_Retain, .buffer = s.buffer),
      FUNCTION(Buffer_Crop, .buffer = s.buffer, .size = 10),
      FUNCTION(Buffer_Map, .buffer = s.buffer),
      FUNCTION(Buffer_Unmap, .buffer = s.buffer),
      FUNCTION(Buffer_Sync, .buffer = s.buffer),
      FUNCTION(Buffer_Upload, .buffer = s.buffer, .data = &s.own_memory, .size = 1),
      FUNCTION(Buffer_Download, .buffer = s.buffer, .data = &s.own_memory, .size = 1),
      FUNCTION(Executable_Compile, .buffer_stride = sizeof s.temporary),
      FUNCTION(Executable_Destroy, .executable = s.executable.get()),
      FUNCTION(Executable_Info, .executable = s.executable.get()),
      FUNCTION(Executable_Allocation, .executable = s.executable.get()),
      FUNCTION(Executable_GetCompiledMemoryStats, .executable = s.executable.get()),
      FUNCTION(Executable_Load, .executable = s.executable.get(), .device = s.device,
               .dry_run = true),
  };
}

// Good arguments that claim `struct_size` bytes, in a heap block of exactly `block_size` bytes so
// that AddressSanitizer sees any access beyond it. The guard fills whatever is not the struct.
Bytes Lay(const Function& function, Scene& scene, size_t struct_size, size_t block_size) {
  Bytes block(block_size, kGuard);
  std::memcpy(block.data(), function.good_args(scene).data(), std::min(struct_size, function.size));
  std::memcpy(block.data(), &struct_size, sizeof struct_size);
  return block;
}

bool GuardIsIntact(const Bytes& block, size_t start) {
  return std::ranges::all_of(std::span(block).subspan(start),
                             [](unsigned char byte) { return byte == kGuard; });
}

TEST_CASE("The table has this header's version, and the tests here cover all of it") {
  const MW_Api* api = MW_GetApi();
  CHECK(api == MW_GetApi());
  CHECK(api->struct_size == MW_Api_STRUCT_SIZE);
  CHECK(api->version.struct_size == MW_Api_Version_STRUCT_SIZE);
  CHECK(api->version.major_version == MW_API_MAJOR);
  CHECK(api->version.minor_version == MW_API_MINOR);
  CHECK(std::string(api->release) == MEMWEIR_EXPECTED_RELEASE);
  CHECK(AllFunctions().size() ==
        (api->struct_size - offsetof(MW_Api, MW_Error_Destroy)) / sizeof(api->MW_Error_Destroy));
}

TEST_CASE("Every function refuses a null argument struct") {
  Scene scene;
  const std::string before = scene.device.State();
  for (const Function& function : AllFunctions()) {
    CAPTURE(function.name);
    CheckError(function.call(scene, nullptr), MW_Error_Code_INVALID_ARGUMENT, "null");
  }
  CHECK(scene.device.State() == before);
}

TEST_CASE("Every function refuses a struct that is too short, and changes nothing") {
  Scene scene;
  const std::string before = scene.device.State();
  for (const Function& function : AllFunctions()) {
    for (const size_t size : {size_t{0}, sizeof(size_t), 2 * sizeof(size_t),
                              LeastSize(function.name, function.size) - 1}) {
      CAPTURE(function.name, size);
      const Bytes original = Lay(function, scene, size, std::max(size, sizeof(size_t)));
      Bytes block = original;
      CheckError(function.call(scene, block.data()), MW_Error_Code_INVALID_ARGUMENT, "struct_size");
      CHECK(block == original);
    }
  }
  CHECK(scene.device.State() == before);
}

TEST_CASE("Every function stays inside a struct of exactly its size") {
  const size_t guard_size = GENERATE(size_t{0}, size_t{kGuardSize});
  for (const Function& function : AllFunctions()) {
    CAPTURE(function.name, guard_size);
    Scene scene;
    Bytes block = Lay(function, scene, function.size, function.size + guard_size);
    CHECK(function.call(scene, block.data()).message() == "");
    CHECK(GuardIsIntact(block, function.size));
  }
}

TEST_CASE("Every function serves a newer caller's longer struct, and leaves its tail alone") {
  for (const Function& function : AllFunctions()) {
    CAPTURE(function.name);
    Scene scene;
    const size_t size = function.size + kGuardSize;
    Bytes block = Lay(function, scene, size, size);
    CHECK(function.call(scene, block.data()).message() == "");
    CHECK(GuardIsIntact(block, function.size));
  }
}

TEST_CASE("PJRT's statistics struct may end anywhere after bytes_in_use") {
  const Function function = FUNCTION(Device_MemoryStats, .device = s.device);
  Scene scene;
  for (size_t size = LeastSize(function.name, function.size); size <= function.size; ++size) {
    CAPTURE(size);
    Bytes block = Lay(function, scene, size, function.size + kGuardSize);
    CHECK(function.call(scene, block.data()).ok());
    CHECK(reinterpret_cast<MW_Device_MemoryStats_Args*>(block.data())->bytes_in_use == 256);
    CHECK(GuardIsIntact(block, size));
  }
}

TEST_CASE("A struct with nothing filled in is refused, unless that means to do nothing") {
  Scene scene;
  const std::string before = scene.device.State();
  for (const Function& function : AllFunctions()) {
    CAPTURE(function.name);
    Bytes block(function.size);
    std::memcpy(block.data(), &function.size, sizeof function.size);
    if (function.name == "MW_Error_Destroy") {
      CHECK(MW_TRY(Error_Destroy).ok());
    } else if (function.name == "MW_Buffer_Free") {
      CHECK(MW_TRY(Buffer_Free).ok());
    } else {
      CHECK(function.call(scene, block.data()).code() == MW_Error_Code_INVALID_ARGUMENT);
    }
  }
  CHECK(scene.device.State() == before);
}

TEST_CASE("A required callback, path or name that is null is refused") {
  const Device device = Device::Private("host");
  const auto invalid = MW_Error_Code_INVALID_ARGUMENT;
  CheckError(MW_TRY(Device_Holders, .device = device), invalid, "visitor");
  CheckError(MW_TRY(Device_AddFailureHandler, .device = device), invalid, "handler");
  CheckError(MW_TRY(Device_AddLogSink, .device = device), invalid, "sink");
  CheckError(MW_TRY(Device_MapFile, .device = device), invalid, "path");
  CheckError(MW_TRY(Account_Create, .device = device), invalid, "name");
  CheckError(MW_TRY(Device_Open, .name = "sim", .num_settings = 1), invalid, "setting");
  const char* const setting = nullptr;
  CheckError(MW_TRY(Device_Open, .name = "sim", .settings = &setting, .num_settings = 1), invalid,
             "setting");
}

TEST_CASE("A region struct that is too short is refused, and nothing is allocated") {
  const Device device = Device::Private("sim");
  const Buffer buffer = device.Allocate(1);
  const std::string before = device.State();
  MW_Region region{.struct_size = sizeof(size_t)};
  const auto invalid = MW_Error_Code_INVALID_ARGUMENT;
  CheckError(MW_TRY(Buffer_Info, .buffer = buffer, .region = &region), invalid, "struct_size");
  CheckError(MW_TRY(Device_Allocate, .device = device, .size = 1, .region = &region), invalid,
             "struct_size");
  CHECK(device.State() == before);
}

TEST_CASE("An unknown extension is ignored") {
  const Device device = Device::Private("sim");
  MW_Extension_Base extension{.struct_size = sizeof extension, .type = 12345};
  const Buffer buffer(
      MW_CALL(Device_Allocate, .extension_start = &extension, .device = device, .size = 7).buffer);
  CHECK(buffer.Info().size == 7);
}

TEST_CASE("A failed call writes no output") {
  const Device device = Device::Private("sim", {"budget=0"});
  auto args = MW_ARGS(Device_Allocate, .device = device, .size = 1, .address = 77);
  CHECK_FALSE(Error(MW_GetApi()->MW_Device_Allocate(&args)).ok());
  CHECK(args.buffer == nullptr);
  CHECK(args.address == 77);
}

}  // namespace
}  // namespace memweir::test
