// What one coherent memory type with generous limits cannot show.
#include "tests/vulkan/fake_card.h"

#include "tests/support/checks.h"

namespace memweir::test::vulkan {
namespace {

constexpr MW_Properties kHostOnly{.visibility = MW_Visibility_HOST_ONLY};
constexpr MW_Properties kToDevice{.visibility = MW_Visibility_HOST_TO_DEVICE};
constexpr MW_Properties kOwnObject{.own_object = true};
constexpr MW_Properties kDedicated{.dedicated = true};

uint32_t TypeFor(const Device& device, const MW_Properties& properties, uint64_t size = kKiB) {
  return Locate(Reserve(device, size, properties)).memory_type;
}

MW_Properties HostOnly(MW_Caching caching) {
  return {.visibility = MW_Visibility_HOST_ONLY, .caching = caching};
}

TEST_CASE("A discrete card's memory type follows visibility, usage and caching") {
  FakeCard card(DiscreteCard());
  const Device device = card.Open();
  CHECK(TypeFor(device, {}) == discrete::kVideo);
  CHECK(TypeFor(device, kDeviceOnly) == discrete::kVideo);
  CHECK(TypeFor(device, kToDevice) == discrete::kVideoMappable);
  CHECK(TypeFor(device, kToHost) == discrete::kSystemCached);
  CHECK(TypeFor(device, HostOnly(MW_Caching_CACHED)) == discrete::kSystemCached);
  CHECK(TypeFor(device, HostOnly(MW_Caching_UNCACHED)) == discrete::kSystemMappable);

  CHECK(TypeFor(device, {.usage = MW_Usage_STATIC_STORAGE}) == discrete::kVideo);
  CHECK(TypeFor(device, {.usage = MW_Usage_DYNAMIC_STORAGE}) == discrete::kVideoMappable);
  CHECK(TypeFor(device, {.usage = MW_Usage_UNIFORM_STORAGE}) == discrete::kVideoMappable);
  CHECK(TypeFor(device, {.usage = MW_Usage_TRANSFER_DST}) == discrete::kSystemCached);
  CHECK(TypeFor(device, {.usage = MW_Usage_TRANSFER_SRC}) == TypeFor(device, kHostOnly));
  CHECK(TypeFor(device, {.visibility = MW_Visibility_DEVICE_ONLY,
                         .usage = MW_Usage_TRANSFER_SRC}) == discrete::kVideo);
  card.CheckCounters(device);
  CheckAllComesBack(device);
}

TEST_CASE("A phone's lazy and protected types are passed over, and coherence is honoured") {
  FakeCard card(Phone());
  const Device device = card.Open();
  CHECK(TypeFor(device, {}) >= phone::kCoherent);
  CHECK(TypeFor(device, kDeviceOnly) >= phone::kCoherent);
  CHECK(TypeFor(device, kToDevice) == phone::kCoherent);
  CHECK(TypeFor(device, kToHost) == phone::kCachedIncoherent);
  CHECK(TypeFor(device, HostOnly(MW_Caching_CACHED_COHERENT)) == phone::kCoherent);
  CHECK(Reserve(device, 1).Info().mappable);
  CHECK_FALSE(Reserve(device, 1, kDeviceOnly).Info().mappable);
}

TEST_CASE("A small heap that is listed first is not taken for the card's memory") {
  FakeCard card(SmallBarCard());
  card.largest_that_works = 2 * kGiB;
  const Device device = card.Open();
  CHECK(device.Stats().device_total_bytes == 8 * kGiB);
  CHECK(TypeFor(device, {}) == small_bar::kVideo);
  CHECK(TypeFor(device, kDeviceOnly, 2 * kGiB) == small_bar::kVideo);

  const Error error = TryReserve(device, 3 * kGiB);
  CheckError(error, MW_Error_Code_RESOURCE_EXHAUSTED, "vkAllocateMemory");
  CHECK(error.figures().requested_bytes == 3 * kGiB);
  card.CheckCounters(device);
}

TEST_CASE("Uploads go to system memory when the BAR heap is full or too small") {
  FakeCard card(SmallBarCard());
  const Device device = card.Open();
  CHECK(TypeFor(device, kToDevice, 300 * kMiB) == small_bar::kSystemMappable);
  device.Trim();

  const Buffer first = Reserve(device, 200 * kMiB, kToDevice);
  const Buffer second = Reserve(device, 200 * kMiB, kToDevice);
  CHECK(Locate(first).memory_type == small_bar::kBar);
  CHECK(Locate(second).memory_type == small_bar::kSystemMappable);
  *MapBytes(second) = 7;
  CHECK(card.DeviceByte(second) == 7);
  card.CheckCounters(device);
}

TEST_CASE("A full card does not spill device memory into system memory") {
  FakeCard card(DiscreteCard());
  const Device device = card.Open();
  const Buffer most = Reserve(device, 7 * kGiB);
  CheckOutOfMemory(TryReserve(device, 2 * kGiB), MW_OomCause_EXHAUSTION);
  CHECK(card.HeapUsage(1) == 0);

  const Buffer staging = Reserve(device, 10 * kGiB, kHostOnly);
  CHECK(card.HeapUsage(1) >= 10 * kGiB);
  CHECK(device.Stats().device_free_bytes == 8 * kGiB - card.HeapUsage(0));
  card.CheckCounters(device);
}

TEST_CASE("One memory type's cache is given up for another type of the same heap") {
  FakeCard card(DiscreteCard());
  const Device device = card.Open();
  Reserve(device, 6 * kGiB).Free();
  CHECK(TypeFor(device, {.memory_type_bits = 1U << discrete::kVideoMappable}, 6 * kGiB) ==
        discrete::kVideoMappable);
  card.CheckCounters(device);
}

TEST_CASE("memoryTypeBits are honoured") {
  FakeCard card(DiscreteCard());

  SECTION("the driver's, for our buffers") {
    card.model.buffer_type_bits =
        (1U << discrete::kVideoMappable) | (1U << discrete::kSystemMappable);
    const Device device = card.Open();
    CHECK(TypeFor(device, {}) == discrete::kVideoMappable);
    CHECK(TypeFor(device, kOwnObject) == discrete::kVideoMappable);
    CHECK(TypeFor(device, kToHost) == discrete::kSystemMappable);
  }
  SECTION("the caller's, whatever is cached") {
    const Device device = card.Open();
    Reserve(device, kKiB).Free();
    const uint32_t type = GENERATE(range(0U, 5U));
    CHECK(TypeFor(device, {.memory_type_bits = 1U << type}) == type);
  }
  SECTION("the caller's, where our buffers may not lie") {
    card.model.buffer_type_bits = ~(1U << discrete::kVideo);
    const Device device = card.Open();
    CHECK(TypeFor(device, {.memory_type_bits = 1U << discrete::kVideo, .optimal_tiling = true}) ==
          discrete::kVideo);
  }
  SECTION("and refused where no type fits") {
    const Device device = card.Open();
    const Error unmappable = TryReserve(
        device, kKiB,
        {.visibility = MW_Visibility_HOST_ONLY, .memory_type_bits = 1U << discrete::kVideo});
    CHECK_THAT(unmappable.message(), Mentions("memory type"));
    CHECK_THAT(TryReserve(device, kKiB, {.memory_type_bits = 1U << 20U}).message(),
               Mentions("memory type"));
    CHECK(card.memories.empty());
  }
}

TEST_CASE("Neighbours in memory that is not coherent lose no write") {
  FakeCard card(Phone());
  card.model.atom_size = GENERATE(64U, 256U);
  const Device device = card.Open();
  const Buffer written = Reserve(device, 1, kToHost);
  const Buffer read = Reserve(device, 1, kToHost);
  REQUIRE(Locate(written).block == Locate(read).block);

  unsigned char* pointer = MapBytes(written);
  *pointer = 1;
  card.DeviceByte(read) = 2;
  CHECK(*MapBytes(read) == 2);
  CHECK(*pointer == 1);
  CHECK(card.DeviceByte(written) == 0);

  card.DeviceByte(read) = 3;
  MW_CALL(Buffer_Unmap, .buffer = written);
  CHECK(card.DeviceByte(written) == 1);
  CHECK(card.DeviceByte(read) == 3);
}

TEST_CASE("A download and a free keep what a mapping has written") {
  FakeCard card(Phone());
  const Device device = card.Open();
  Buffer buffer = Reserve(device, 1000, kToHost);
  unsigned char* pointer = MapBytes(buffer);
  const unsigned char& on_the_device = card.DeviceByte(buffer);
  *pointer = 'a';
  CHECK(ReadBytes(buffer).front() == 'a');
  *pointer = 'b';
  buffer.Free();
  CHECK(on_the_device == 'b');
}

TEST_CASE("Memory that is not coherent is flushed and invalidated") {
  FakeCard card(Phone());
  const Device device = card.Open();
  const Buffer buffer = Reserve(device, 1000, kToHost);
  const Buffer crop(MW_CALL(Buffer_Crop, .buffer = buffer, .offset = 300, .size = 10).crop);

  SECTION("on request, while it stays mapped") {
    const Buffer& target = GENERATE(false, true) ? crop : buffer;
    unsigned char* pointer = MapBytes(target);
    *pointer = 1;
    MW_CALL(Buffer_Sync, .buffer = target);
    CHECK(card.DeviceByte(target) == 1);
    card.DeviceByte(target) = 2;
    CHECK(*pointer == 1);
    MW_CALL(Buffer_Sync, .buffer = target, .invalidate = true);
    CHECK(*pointer == 2);
  }
  SECTION("but not by a second mapping, which would drop the first one's writes") {
    MapBytes(buffer)[300] = 1;
    CHECK(*MapBytes(crop) == 1);
    CHECK(MapBytes(buffer)[300] == 1);
  }
  SECTION("by an upload, which keeps what the device wrote beside it, and by a download") {
    WriteBytes(buffer, "a");
    CHECK(card.DeviceByte(buffer) == 'a');
    card.DeviceByte(buffer) = 'b';
    WriteBytes(buffer, "c", 1);
    card.DeviceByte(crop) = 'd';
    const std::string bytes = ReadBytes(buffer);
    CHECK(bytes.substr(0, 2) == "bc");
    CHECK(bytes[300] == 'd');
  }
}

TEST_CASE("Without a queue, a card's own memory can be neither mapped nor written") {
  FakeCard card(DiscreteCard());
  const Device device = card.Open();
  const Buffer buffer = Reserve(device, kKiB);
  CheckError(MW_TRY(Buffer_Map, .buffer = buffer), MW_Error_Code_FAILED_PRECONDITION, "map");
  CheckError(MW_TRY(Buffer_Upload, .buffer = buffer, .data = "a", .size = 1),
             MW_Error_Code_FAILED_PRECONDITION, "queue");
  CHECK_THAT(TryReserve(device, kKiB, {.device_address = true}).message(), Mentions("address"));
  CHECK(Count(device).regions == 1);
  card.CheckCounters(device);
}

TEST_CASE("A warm request for a shared VkBuffer makes no driver call") {
  FakeCard card(DiscreteCard());
  const Device device = card.Open();
  const Buffer first = Reserve(device, 24);
  CHECK(card.HeapUsage(0) <= 2 * kMiB);

  const uint64_t calls = card.calls;
  const uint64_t shared = Locate(first).object;
  uint64_t others = 0;
  for (uint64_t i = 0; i < 20'000; ++i) {
    if (Locate(Reserve(device, 1 + i * 37)).object != shared) ++others;
  }
  CHECK(others == 0);
  CHECK(card.calls == calls);
}

TEST_CASE("A buffer's own VkBuffer is cached by a release, and ended by a reclaim or a trim") {
  FakeCard card(DiscreteCard());
  const Device device = card.Open();
  const Buffer keeps_the_block = Reserve(device, kKiB);
  Buffer buffer = Reserve(device, 5000, kOwnObject);
  const MW_Region region = Locate(buffer);
  CHECK(card.buffers.at(region.object).size >= 5000);
  CHECK(card.buffers.at(region.object).memory == region.block);
  CHECK(card.buffers.at(region.object).offset == region.block_offset);

  SECTION("release, then trim") {
    const uint64_t calls = card.calls;
    buffer.Free();
    CHECK(Locate(Reserve(device, 5000, kOwnObject)).object == region.object);
    CHECK(card.calls == calls);
    CHECK(device.Trim(MW_NO_LIMIT) == 0);
  }
  SECTION("reclaim, at the last reference") {
    MW_CALL(Buffer_Retain, .buffer = buffer);
    MW_CALL(Buffer_Free, .buffer = buffer, .reclaim = true);
    CHECK(card.buffers.contains(region.object));
    MW_CALL(Buffer_Free, .buffer = buffer.Release(), .reclaim = true);
  }
  SECTION("reclaim, once the work has finished") {
    const Stream stream = device.CreateStream();
    stream.Submit();
    MW_CALL(Buffer_Free, .buffer = buffer.Release(), .stream = stream, .reclaim = true);
    device.Trim();
    CHECK(card.buffers.contains(region.object));
    stream.Advance();
    device.Trim();
  }
  CHECK_FALSE(card.buffers.contains(region.object));
  CHECK(card.buffers.contains(Locate(keeps_the_block).object));
  card.CheckCounters(device);
}

TEST_CASE("Cached VkBuffers of ever new sizes do not make the pool grow") {
  FakeCard card(DiscreteCard());
  const Device device = card.Open();
  for (uint64_t i = 1; i <= 20'000; ++i) Reserve(device, i * 50, kOwnObject).Free();
  CHECK(card.HeapUsage(0) <= 16 * kMiB);
  card.CheckCounters(device);
  CheckAllComesBack(device);
  CHECK(card.buffers.empty());
}

TEST_CASE("The pool stays within maxMemoryAllocationCount") {
  FakeCard card(DiscreteCard());
  card.model.max_allocation_count = 2;
  const Device device = card.Open();
  const Buffer shared = Reserve(device, kKiB);
  Buffer dedicated = Reserve(device, kKiB, kDedicated);
  CheckError(TryReserve(device, kKiB, kToHost), MW_Error_Code_RESOURCE_EXHAUSTED,
             "maxMemoryAllocationCount");
  CHECK(TryReserve(device, kKiB).ok());
  dedicated.Free();
  CHECK(TryReserve(device, kKiB, kToHost).ok());
  CHECK(TryReserve(device, 100 * kMiB).ok());
  card.CheckCounters(device);
}

TEST_CASE("The pool stays within maxMemoryAllocationSize, and names it") {
  FakeCard card(Phone());
  const uint64_t limit = GENERATE(as<uint64_t>{}, kMiB, 5 * kMiB, kGiB);
  card.model.max_allocation_size = limit;
  const Device device = card.Open();
  for (const uint64_t size : {uint64_t{1}, limit / 2, limit - 1, limit}) {
    CHECK(TryReserve(device, size).message() == "");
  }
  CheckError(TryReserve(device, limit + 1), MW_Error_Code_OUT_OF_RANGE, "maxMemoryAllocationSize");
  card.CheckCounters(device);
  CheckAllComesBack(device);
}

TEST_CASE("A refused block is tried again smaller") {
  FakeCard card(DiscreteCard());
  const uint64_t size = GENERATE(100 * kKiB, kMiB + 4 * kKiB);
  card.largest_that_works = size;
  const Device device = card.Open();
  const Buffer buffer = Reserve(device, size);
  CHECK(card.refusals > 0);
  CHECK(device.Stats().num_oom == 0);
  CHECK(TryReserve(device, size + 1).code() == MW_Error_Code_RESOURCE_EXHAUSTED);
  CHECK(device.Stats().num_oom == 1);
  card.CheckCounters(device);
}

TEST_CASE("A failed vkCreateBuffer or bind is an error that leaves nothing behind") {
  FakeCard card(DiscreteCard());
  const Device device = card.Open();
  const bool needs_a_block = GENERATE(false, true);
  const bool create_fails = GENERATE(false, true);
  CAPTURE(needs_a_block, create_fails);
  const Buffer live = Reserve(device, kKiB);
  const size_t buffers = card.buffers.size();
  const uint64_t size = needs_a_block ? 10 * kMiB : kKiB;

  VkResult& result = create_fails ? card.create_buffer_result : card.bind_result;
  result = VK_ERROR_OUT_OF_DEVICE_MEMORY;
  CheckError(TryReserve(device, size, {.own_object = !needs_a_block}),
             MW_Error_Code_RESOURCE_EXHAUSTED,
             create_fails ? "vkCreateBuffer" : "vkBindBufferMemory");
  CHECK(card.buffers.size() == buffers);
  CHECK(Count(device).regions == 1);
  card.CheckCounters(device);

  result = VK_SUCCESS;
  CHECK(TryReserve(device, size, kOwnObject).ok());
}

TEST_CASE("A failed vkMapMemory is an error that leaves nothing behind") {
  FakeCard card(DiscreteCard());
  const Device device = card.Open();
  card.map_result = VK_ERROR_MEMORY_MAP_FAILED;
  CHECK_THROWS_WITH(MapBytes(Reserve(device, kKiB, kHostOnly)), Mentions("vkMapMemory"));
  card.CheckCounters(device);
  card.map_result = VK_SUCCESS;
  CHECK_NOTHROW(MapBytes(Reserve(device, kKiB, kHostOnly)));
  CheckAllComesBack(device);
}

TEST_CASE("The larger of the caller's and the driver's alignment holds") {
  FakeCard card(DiscreteCard());
  card.model.buffer_alignment = GENERATE(16U, 4096U, 65536U);
  const uint64_t alignment = GENERATE(uint64_t{1}, 8 * kKiB, 8 * kMiB);
  CAPTURE(card.model.buffer_alignment, alignment);
  const Device device = card.Open();
  std::vector<Buffer> live;
  for (const bool own_object : {false, true, false, true}) {
    live.push_back(Reserve(device, 300, {.own_object = own_object}, alignment));
    const MW_Region region = Locate(live.back());
    CHECK(region.block_offset % alignment == 0);
    CHECK(region.block_offset + 300 <= card.memories.at(region.block).size);
  }
  card.CheckCounters(device);
}

TEST_CASE("A fresh block holds its request, at every size around a boundary") {
  FakeCard card(DiscreteCard());
  const Device device = card.Open({"nearest_multiple=32"});
  const bool dedicated = GENERATE(false, true);
  for (const uint64_t boundary : {4 * kKiB, kMiB, 2 * kMiB, uint64_t{15'630'480}, 256 * kMiB}) {
    for (uint64_t size = boundary - 65; size <= boundary + 65; size += 13) {
      CAPTURE(dedicated, size);
      Buffer buffer = Reserve(device, size, {.dedicated = dedicated, .own_object = true}, 64);
      const MW_Region region = Locate(buffer);
      CHECK(region.block_offset + size <= card.memories.at(region.block).size);
      CHECK(card.buffers.at(region.object).size >= size);
      buffer.Free();
      device.Trim();
    }
  }
  CheckAllComesBack(device);
}

TEST_CASE("A lost device is a clear error, and its memory can still be freed") {
  FakeCard card(DiscreteCard());
  const Device device = card.Open();
  Buffer live = Reserve(device, kKiB);
  card.allocate_result = VK_ERROR_DEVICE_LOST;
  CheckError(TryReserve(device, 100 * kMiB), MW_Error_Code_UNAVAILABLE, "lost");
  CHECK(device.Stats().num_oom == 0);
  card.CheckCounters(device);
  live.Free();
  CheckAllComesBack(device);
  CHECK(card.memories.empty());
}

TEST_CASE("A lost device can be destroyed although its work never finishes") {
  FakeCard card(DiscreteCard());
  Device device = card.Open();
  Stream stream = device.CreateStream();
  device.CycleBusy(kKiB, stream);
  card.allocate_result = VK_ERROR_DEVICE_LOST;
  CheckError(TryReserve(device, 100 * kMiB), MW_Error_Code_UNAVAILABLE, "lost");
  CHECK(MW_CALL(Device_Destroy, .device = device).live_buffers == 0);
  CHECK(card.memories.empty());
}

TEST_CASE("Free bytes come from the budget extension, or else from the heap") {
  FakeCard card(SmallBarCard());
  const bool has_budget = GENERATE(false, true);
  if (has_budget) card.heap_budget = 6 * kGiB;
  const Device device = card.Open();
  const Buffer video = Reserve(device, kGiB);
  const Buffer system = Reserve(device, kGiB, kHostOnly);
  const auto stats = device.Stats();
  CHECK(stats.device_memory_source ==
        (has_budget ? MW_MemorySource_BUDGET : MW_MemorySource_HEAP_ESTIMATE));
  CHECK(stats.device_free_bytes == (has_budget ? 6 : 8) * kGiB - card.HeapUsage(1));
  CHECK(stats.device_total_bytes >= stats.device_free_bytes + card.HeapUsage(1));
  CHECK(stats.device_total_bytes <= 8 * kGiB);
}

TEST_CASE("A function table that lacks a function is refused by name") {
  PFN_vkGetInstanceProcAddr empty = [](VkInstance, const char*) { return PFN_vkVoidFunction{}; };
  int handle = 0;
  CHECK_THROWS_WITH(OpenOn({.get_instance_proc_addr = reinterpret_cast<PFN_vkVoidFunction>(empty),
                            .instance = &handle,
                            .physical_device = &handle,
                            .device = &handle}),
                    Mentions("vkGet"));
}

}  // namespace
}  // namespace memweir::test::vulkan
