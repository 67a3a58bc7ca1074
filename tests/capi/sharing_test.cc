// Both ends are devices of this process here, which talk through the same socket as any others.
// The Python tests have real processes, and kill them.
#include <atomic>
#include <future>
#include <thread>

#include "tests/support/checks.h"

#define ON_DEVICES_THAT_SHARE() ON_DEVICES("host", kCudaPages, "vulkan:0")

namespace memweir::test {
namespace {

constexpr MW_Parking kBriefly{
    .struct_size = MW_Parking_STRUCT_SIZE, .timeout_ns = 50'000'000, .timeout_is_set = true};

struct Parties {
  explicit Parties(const std::string& name, const Settings& settings = {})
      : owner(Device::Private(name, settings)), receiver(Device::Private(name)) {}
  Parties(const Parties&) = delete;
  // The owner's thread ends leases a moment after their frees, and the driver's watch must see
  // that.
  ~Parties() {
    CHECK(Eventually([&] { return MW_TRY(Device_Destroy, .device = owner).ok(); }));
  }

  [[nodiscard]] Buffer Allocate(uint64_t size) const {
    return owner.Allocate(size, {.heap = heap});
  }

  Device owner;
  Device receiver;
  Heap heap = owner.CreateShareableHeap();
};

Error TryShare(const Buffer& buffer, size_t capacity = MW_MAX_TOKEN_SIZE) {
  std::string token(capacity, '\0');
  return MW_TRY(Buffer_Share, .buffer = buffer, .token = token.data(), .token_capacity = capacity);
}

bool AreSameBytes(const std::string& name, const Buffer& one, const Buffer& other) {
  Mark(name, one, 1);
  const bool arrived = HasMarks(name, other, 1);
  Mark(name, other, 2);
  return arrived && HasMarks(name, one, 2) && one.Info().size == other.Info().size;
}

TEST_CASE("An opened buffer has its owner's bytes, and counts as wrapped") {
  ON_DEVICES_THAT_SHARE();
  const Parties parties(name);
  const Device& receiver = parties.receiver;
  receiver.SetBudget(0);
  const Buffer neighbour = parties.Allocate(700);
  for (const uint64_t size : {uint64_t{100}, (5 * kMiB) + 1}) {
    const Buffer buffer = parties.Allocate(size);
    Buffer opened = receiver.OpenShared(buffer.Share());
    CHECK(AreSameBytes(name, buffer, opened));
    CHECK(opened.Info().wrapped);
    CHECK(receiver.Stats().wrapped_bytes == size);
    CHECK(receiver.Residency().imported_bytes == size);
    CHECK(receiver.Ledger().outstanding_bytes == 0);
    CheckIdentities(receiver);
    CheckError(TryShare(opened), MW_Error_Code_FAILED_PRECONDITION, "another process");
    opened.Free();
    CHECK(receiver.Residency().imported_bytes == 0);
  }
  CHECK(parties.heap.Stats().shareable);
  CHECK(receiver.OpenShared(parties.Allocate(0).Share({.keep_until_opened = true})).Info().size ==
        0);
}

TEST_CASE("A crop is shared by itself, and its token ends with it") {
  ON_DEVICES_THAT_SHARE();
  const Parties parties(name);
  const Buffer buffer = parties.Allocate(6 * kMiB);
  Buffer crop = buffer.Crop((3 * kMiB) + 5, kMiB);
  const std::string token = crop.Share();
  CHECK(token == crop.Share());
  CHECK(token != buffer.Share());
  CHECK(AreSameBytes(name, crop, parties.receiver.OpenShared(token)));
  crop.Free();
  CheckError(parties.receiver.TryOpenShared(token), MW_Error_Code_NOT_FOUND, "stale");
}

TEST_CASE("A stitched buffer is shared whole or in part, however many pieces it has") {
  ON_DEVICES("host", kCudaPages);
  const Parties parties(name, {"budget=320MiB"});
  std::vector<Buffer> buffers(80);
  for (Buffer& buffer : buffers) buffer = parties.Allocate(4 * kMiB);
  std::erase_if(buffers, [index = 0](const Buffer&) mutable { return index++ % 2 == 0; });
  for (const Buffer& buffer : buffers) Mark(name, buffer, 7);

  const Buffer stitched = parties.Allocate(151 * kMiB);
  const Buffer opened = parties.receiver.OpenShared(stitched.Share());
  for (uint64_t offset = 0; offset < 150 * kMiB; offset += 2 * kMiB) {
    CHECK(AreSameBytes(name, stitched.Crop(offset, 100), opened.Crop(offset, 100)));
  }
  const Buffer part = stitched.Crop((7 * kMiB) + 3, 6 * kMiB);
  CHECK(AreSameBytes(name, part, parties.receiver.OpenShared(part.Share())));
  for (const Buffer& buffer : buffers) CHECK(HasMarks(name, buffer, 7));
}

TEST_CASE("Memory that a receiver holds is neither reused nor given back") {
  ON_DEVICES_THAT_SHARE();
  Parties parties(name, {"budget=32MiB", kNeverPark, "check=true"});
  const Device& owner = parties.owner;
  Buffer buffer = parties.Allocate(20 * kMiB);
  Mark(name, buffer, 3);
  const std::string token = buffer.Share();
  Buffer first = parties.receiver.OpenShared(token);
  Buffer second = parties.receiver.OpenShared(token);
  buffer.Free();
  CheckError(parties.receiver.TryOpenShared(token), MW_Error_Code_NOT_FOUND, "stale");
  first.Free();

  owner.Trim();
  CHECK(owner.Stats().requested_bytes == 0);
  CHECK(owner.Ledger().outstanding_bytes >= 20 * kMiB);
  CheckIdentities(owner);
  const Error full = owner.TryAllocate(20 * kMiB, {.heap = parties.heap});
  CheckOutOfMemory(full, MW_OomCause_IN_FLIGHT);
  CHECK_THAT(full.message(), Mentions("other processes still hold it"));
  CheckError(MW_TRY(Device_Destroy, .device = owner), MW_Error_Code_FAILED_PRECONDITION,
             "another process");
  parties.heap.Close();
  CHECK(HasMarks(name, second, 3));

  second.Free();
  CHECK(Eventually([&] { return owner.Ledger().outstanding_bytes == 0; }));
  CheckAllComesBack(owner);
}

TEST_CASE("A request waits for the receiver that holds its memory", "[threads]") {
  const Parties parties("host", {"budget=32MiB", kParkUntilWoken});
  Buffer opened =
      parties.receiver.OpenShared(parties.Allocate(kAll).Share({.keep_until_opened = true}));
  auto request =
      std::async(std::launch::async, [&] { return parties.owner.TryAllocate(kAll).ok(); });
  CHECK(Eventually([&] { return parties.owner.Stats().num_inflight_park_waits == 1; }));
  opened.Free();
  CHECK(request.get());
}

TEST_CASE("A kept token outlasts its buffer and its device, and opens once") {
  const Device receiver = Device::Private("host");
  std::string token;
  {
    const Device owner = Device::Private("host");
    const Heap heap = owner.CreateShareableHeap();
    const Buffer buffer = owner.Allocate(kMiB, {.heap = heap});
    buffer.Fill(5);
    token = buffer.Share({.keep_until_opened = true});
  }
  const Buffer opened = receiver.OpenShared(token);
  CheckError(receiver.TryOpenShared(token), MW_Error_Code_NOT_FOUND, "one opening");
  CHECK(opened.IsFilledWith(5));
}

TEST_CASE("An opening waits for the work before the sharing, and for no later work") {
  ON_DEVICES("host", kCudaPages);
  const Parties parties(name);
  const Stream stream = parties.owner.CreateStream();
  const Buffer buffer = parties.owner.Allocate(kMiB, {.stream = stream, .heap = parties.heap});
  stream.Submit(buffer.Address(), kMiB);
  const std::string token = buffer.Share();
  CheckError(parties.receiver.TryOpenShared(token, &kBriefly), MW_Error_Code_DEADLINE_EXCEEDED,
             "in time");
  const MW_Parking cancelled{.struct_size = MW_Parking_STRUCT_SIZE,
                             .cancel = [](void*) { return true; }};
  CheckError(parties.receiver.TryOpenShared(token, &cancelled), MW_Error_Code_CANCELLED,
             "cancelled");
  const Buffer unordered =
      parties.receiver.OpenShared(buffer.Share({.keep_until_opened = true, .unordered = true}));

  stream.Advance();
  stream.Submit();
  CHECK(parties.receiver.TryOpenShared(token).ok());
  stream.Advance();
}

TEST_CASE("A token that is cut, altered or for another device opens nothing") {
  const Parties parties("host");
  const Buffer buffer = parties.Allocate(100);
  const std::string token = buffer.Share();
  for (size_t index = 0; index < token.size(); ++index) {
    CheckError(parties.receiver.TryOpenShared(token.substr(0, index)),
               MW_Error_Code_INVALID_ARGUMENT, "bytes");
    std::string altered = token;
    altered[index] ^= 1;
    CheckError(parties.receiver.TryOpenShared(altered), MW_Error_Code_INVALID_ARGUMENT, "altered");
  }
  for (const std::string& other : DeviceNames({"vulkan:0"})) {
    CheckError(Device::Private(other).TryOpenShared(token), MW_Error_Code_FAILED_PRECONDITION,
               "calls host");
  }
  CheckError(TryShare(buffer, token.size() - 1), MW_Error_Code_OUT_OF_RANGE, "token_capacity");
}

TEST_CASE("Other devices, modes and heaps refuse to share, and say why") {
  ON_DEVICES("sim", "sim-blocks", "host blocks", kOwnBackend, kCudaBlocks, kCudaPinned);
  const Parties parties("host");
  const Buffer shared = parties.Allocate(100);
  const Device device = Device::Private(name);
  const char* why = name.ends_with(" blocks") ? "mode=pages" : "no other process";
  const auto refused = MW_Error_Code_FAILED_PRECONDITION;
  CheckError(MW_TRY(Heap_Create, .device = device, .name = "shared", .shareable = true), refused,
             why);
  CheckError(TryShare(device.Allocate(100)), refused, why);
  CheckError(device.TryOpenShared(shared.Share()), refused, why);
  CheckError(TryShare(parties.owner.Allocate(100)), refused, "'default' is not shareable");
}

TEST_CASE("A heap sleeps only once it has no exports, and is shareable again when it wakes") {
  ON_DEVICES("host", kCudaPages);
  const Parties parties(name, {"budget=32MiB"});
  const bool discard = GENERATE(false, true);
  const auto sleep = [&] { return MW_TRY(Heap_Sleep, .heap = parties.heap, .discard = discard); };
  std::vector<Buffer> buffers(8);
  for (Buffer& buffer : buffers) buffer = parties.Allocate(4 * kMiB);
  std::erase_if(buffers, [index = 0](const Buffer&) mutable { return index++ % 2 == 0; });
  buffers.push_back(parties.Allocate(11 * kMiB));
  for (const Buffer& buffer : buffers) Mark(name, buffer, buffer.Address());

  Buffer shared = parties.Allocate(100);
  const std::string token = shared.Share();
  CheckError(sleep(), MW_Error_Code_FAILED_PRECONDITION, "exports");
  Buffer opened = parties.receiver.OpenShared(token);
  shared.Free();
  CheckError(sleep(), MW_Error_Code_FAILED_PRECONDITION, "another process");
  opened.Free();
  REQUIRE(Eventually([&] { return sleep().ok(); }));
  CHECK(parties.owner.Ledger().outstanding_bytes == 0);
  CheckError(TryShare(buffers[0]), MW_Error_Code_FAILED_PRECONDITION, "asleep");

  parties.heap.Wake();
  for (const Buffer& buffer : buffers) {
    opened = parties.receiver.OpenShared(buffer.Share());
    CHECK((discard || HasMarks(name, opened, buffer.Address())));
    CHECK(AreSameBytes(name, buffer, opened));
  }
}

TEST_CASE("A shared buffer can grow and be cleared, but shrinks only once nobody holds it") {
  ON_DEVICES("host", kCudaPages);
  const Parties parties(name);
  const Buffer buffer = parties.owner.Allocate(kMiB, {.heap = parties.heap, .max_size = kGiB});
  const std::string token = buffer.Share();
  buffer.Resize(40 * kMiB);
  Buffer opened = parties.receiver.OpenShared(token);
  CHECK(AreSameBytes(name, buffer, opened));
  opened.Upload("set", 20 * kMiB);
  MW_CALL(Buffer_Clear, .buffer = buffer);
  CHECK(opened.Crop(20 * kMiB, 3).Download() == std::string(3, '\0'));
  const auto shrink = [&] { return MW_TRY(Buffer_Resize, .buffer = buffer, .size = 1); };
  CheckError(shrink(), MW_Error_Code_FAILED_PRECONDITION, "another process");
  opened.Free();
  CHECK(Eventually([&] { return shrink().ok(); }));
}

TEST_CASE("Vulkan shares only plain buffers, and moves none that is shared", "[vulkan]") {
  const Parties parties("vulkan:0");
  const MW_Properties own{.struct_size = MW_Properties_STRUCT_SIZE, .own_object = true};
  CheckError(parties.owner.TryAllocate(100, {.properties = &own, .heap = parties.heap}),
             MW_Error_Code_INVALID_ARGUMENT, "plain buffers");
  const MW_Properties movable{.struct_size = MW_Properties_STRUCT_SIZE, .movable = true};
  std::vector<Buffer> buffers(8);
  for (Buffer& buffer : buffers)
    buffer = parties.owner.Allocate(kMiB, {.properties = &movable, .heap = parties.heap});
  std::erase_if(buffers, [index = 0](const Buffer&) mutable { return index++ % 2 == 0; });
  const auto proposed = [&] {
    MW_Move move{};
    const auto pass = MW_CALL(Defragmentation_Begin, .device = parties.owner, .moves = &move,
                              .max_moves = 1, .move_stride = sizeof move);
    for (const Buffer& buffer : buffers) (void)buffer.Share();
    return MW_CALL(Defragmentation_End, .pass = pass.pass, .moves = &move,
                   .num_moves = pass.num_moves, .move_stride = sizeof move)
                       .moved_bytes == 0
               ? pass.num_moves
               : SIZE_MAX;
  };
  CHECK(proposed() == 1);
  CHECK(proposed() == 0);
}

TEST_CASE("Closing a device on a lent VkDevice waits for the library's thread", "[vulkan]") {
  const Device lender = Device::Private("vulkan:0");
  const Device receiver = Device::Private("vulkan:0");
  Device owner(
      MW_CALL(Device_Open, .name = "vulkan:0", .is_private = true, .vulkan = lender.Info().vulkan)
          .device);
  Heap heap = owner.CreateShareableHeap();
  Buffer opened =
      receiver.OpenShared(owner.Allocate(kMiB, {.heap = heap}).Share({.keep_until_opened = true}));
  heap.Close();
  static std::atomic<int> steps;
  steps = 0;
  const auto slow = [](void*, const MW_LogRecord*) {
    ++steps;
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    return ++steps != 0;
  };
  MW_CALL(Device_AddLogSink, .device = owner, .sink = slow);
  opened.Free();
  REQUIRE(Eventually([] { return steps != 0; }));
  owner.Close();
  CHECK(steps == 2);
}

TEST_CASE("Threads share, open and free at once", "[threads]") {
  ON_DEVICES("host", kCudaPages);
  const Parties parties(name);
  const auto hand_over = [&](char own) {
    bool intact = true;
    for (int round = 0; round < 100; ++round) {
      Buffer buffer = parties.Allocate(1000);
      const std::string text(1000, static_cast<char>(own + (round % 4)));
      buffer.Upload(text);
      const Buffer opened =
          parties.receiver.OpenShared(buffer.Share({.keep_until_opened = round % 2 == 0}));
      buffer.Free();
      intact = intact && opened.Download() == text;
    }
    return intact;
  };
  std::vector<std::future<bool>> threads;
  for (const char own : {'a', 'k', 'u'})
    threads.push_back(std::async(std::launch::async, hand_over, own));
  for (std::future<bool>& thread : threads) CHECK(thread.get());
}

}  // namespace
}  // namespace memweir::test
