// The pool on a real driver. The validation layer checks every call, and that nothing outlives its
// device.
#include "tests/vulkan/real_driver.h"

#include <malloc.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <future>

#include "tests/support/checks.h"
#include "tests/support/temporary_file.h"

namespace memweir::test::vulkan {
namespace {

constexpr uint64_t kStagingWindow = 4 * kMiB;

// Catch2 would print megabytes if it compared these itself.
bool Holds(const Buffer& buffer, const std::string& bytes) { return ReadBytes(buffer) == bytes; }

MW_Properties PropertiesFor(const VkMemoryRequirements& needs) {
  return {.memory_type_bits = needs.memoryTypeBits};
}

// Counts the driver's live host allocations in an std::atomic<int>.
VkAllocationCallbacks CountingCallbacks(std::atomic<int>& live) {
  static constexpr auto kAllocate = [](void* counter, size_t size, size_t alignment,
                                       VkSystemAllocationScope) {
    void* memory = nullptr;
    if (posix_memalign(&memory, std::max(alignment, sizeof(void*)), size) == 0) {
      ++*static_cast<std::atomic<int>*>(counter);
    }
    return memory;
  };
  static constexpr auto kFree = [](void* counter, void* memory) {
    if (memory != nullptr) --*static_cast<std::atomic<int>*>(counter);
    std::free(memory);
  };
  const auto reallocate = [](void* counter, void* old, size_t size, size_t alignment,
                             VkSystemAllocationScope scope) {
    void* memory = size == 0 ? nullptr : kAllocate(counter, size, alignment, scope);
    if (memory != nullptr && old != nullptr) {
      std::memcpy(memory, old, std::min(size, malloc_usable_size(old)));
    }
    kFree(counter, old);
    return memory;
  };
  return {.pUserData = &live,
          .pfnAllocation = kAllocate,
          .pfnReallocation = reallocate,
          .pfnFree = kFree};
}

TEST_CASE("Our own device can be read back, and reports the memory that its driver does") {
  const Device device = Device::Private("vulkan:0");
  CHECK(device.Info().mode == MW_PoolMode_BLOCKS);
  REQUIRE(device.Info().vulkan != nullptr);
  const MW_Vulkan& objects = Under(device);
  CHECK(objects.instance != nullptr);
  CHECK(objects.queue != nullptr);
  CHECK(objects.timeline_semaphore);
  CHECK(objects.external_memory_host ==
        OffersExtension(device, VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME));
  CHECK(objects.memory_budget == OffersExtension(device, VK_EXT_MEMORY_BUDGET_EXTENSION_NAME));

  const Buffer buffer = Reserve(device, 24);
  VkPhysicalDeviceMemoryProperties memory;
  vkGetPhysicalDeviceMemoryProperties(static_cast<VkPhysicalDevice>(objects.physical_device),
                                      &memory);
  const uint32_t heap = memory.memoryTypes[Locate(buffer).memory_type].heapIndex;
  const auto stats = device.Stats();
  CHECK(stats.reserved_bytes <= 2 * kMiB);
  CHECK(stats.device_free_bytes > 0);
  CHECK(stats.device_free_bytes <= stats.device_total_bytes);
  if (objects.memory_budget) {
    CHECK(stats.device_memory_source == MW_MemorySource_BUDGET);
    CHECK(stats.device_total_bytes <= memory.memoryHeaps[heap].size);
  } else {
    CHECK(stats.device_memory_source == MW_MemorySource_HEAP_ESTIMATE);
    CHECK(stats.device_total_bytes == memory.memoryHeaps[heap].size);
    CHECK(stats.device_free_bytes == stats.device_total_bytes - stats.reserved_bytes);
  }
}

TEST_CASE("A caller's device is read back, used, and left alive") {
  const CallersDevice callers;
  for (int opening = 0; opening < 2; ++opening) {
    const Device device = OpenOn(callers.objects());
    CHECK(Under(device).instance == callers.objects().instance);
    CHECK(Under(device).physical_device == callers.objects().physical_device);
    CHECK(Under(device).device == callers.objects().device);
    CHECK(Under(device).queue == callers.objects().queue);
    CHECK(device.Stats().device_memory_source == MW_MemorySource_HEAP_ESTIMATE);

    const Buffer buffer = Reserve(device, 1000, kDeviceOnly);
    WriteBytes(buffer, Noise(1000));
    CHECK(Holds(buffer, Noise(1000)));
    CHECK_THAT(TryReserve(device, 1, {.device_address = true}).message(), Mentions("address"));
  }
  MW_Vulkan partial = callers.objects();
  partial.physical_device = nullptr;
  CHECK_THROWS_WITH(OpenOn(partial), Mentions("physical"));
}

TEST_CASE("Allocation callbacks serve all that the pool creates") {
  const CallersDevice callers;
  std::atomic<int> live = 0;
  const VkAllocationCallbacks callbacks = CountingCallbacks(live);
  MW_Vulkan objects = GENERATE(false, true) ? callers.objects() : MW_Vulkan{};
  objects.allocation_callbacks = &callbacks;
  {
    const Device device = OpenOn(objects);
    const auto* kept =
        static_cast<const VkAllocationCallbacks*>(Under(device).allocation_callbacks);
    REQUIRE(kept != nullptr);
    CHECK(kept->pUserData == &live);

    const int when_open = live;
    const Buffer buffer =
        Reserve(device, kKiB, {.visibility = MW_Visibility_DEVICE_ONLY, .own_object = true});
    const int with_buffer = live;
    CHECK(with_buffer > when_open);
    const Stream stream = device.CreateStream();
    CHECK(live > with_buffer);
    WriteBytes(buffer, "staged");
  }
  CHECK(live == 0);
}

TEST_CASE("Destroying a pool ends every Vulkan object that is still live") {
  const CallersDevice callers;
  Device device = OpenOn(callers.objects());
  const Stream stream = device.CreateStream();
  const Buffer shared = Reserve(device, 100);
  const Buffer own = Reserve(device, 200, {.own_object = true});
  Reserve(device, 300, {.own_object = true}).Free();
  const auto left = MW_CALL(Device_Destroy, .device = device.Release());
  CHECK(left.live_buffers == 2);
  CHECK(left.live_bytes == 300);
}

TEST_CASE("The device writes a region and its crop through their VkBuffer and offset") {
  const Device device = Device::Private("vulkan:0");
  const MW_Properties properties{.dedicated = GENERATE(false, true),
                                 .own_object = GENERATE(false, true)};
  CAPTURE(properties.dedicated, properties.own_object);
  const Buffer before = Reserve(device, 256);
  const Buffer buffer = Reserve(device, 1024, properties);
  const Buffer after = Reserve(device, 256);
  WriteBytes(before, Noise(256));
  WriteBytes(after, Noise(256));

  const MW_Region region = Locate(buffer);
  CHECK((region.block == Locate(before).block) == !properties.dedicated);
  CHECK((region.object == Locate(before).object) ==
        (!properties.dedicated && !properties.own_object));
  CHECK(region.object_offset == (properties.own_object ? 0 : region.block_offset));
  if (properties.dedicated) CHECK(region.block_offset == 0);

  const Buffer crop(MW_CALL(Buffer_Crop, .buffer = buffer, .offset = 1000, .size = 24).crop);
  FillOnDevice(device, region.object, region.object_offset, 1024, 'a');
  FillOnDevice(device, Locate(crop).object, Locate(crop).object_offset, 24, 'b');
  CHECK(ReadBytes(buffer) == std::string(1000, 'a') + std::string(24, 'b'));
  CHECK(Holds(before, Noise(256)));
  CHECK(Holds(after, Noise(256)));
}

TEST_CASE("A cached VkBuffer works again, and so does its memory after a reclaim or a trim") {
  const Device device = Device::Private("vulkan:0");
  const auto use = [&](char byte) {
    Buffer buffer = Reserve(device, kKiB, {.own_object = true});
    FillOnDevice(device, Locate(buffer).object, 0, kKiB, byte);
    CHECK(Holds(buffer, std::string(kKiB, byte)));
    return buffer;
  };
  const uint64_t first = Locate(use('a')).object;
  CHECK(Locate(use('b')).object == first);

  // The validation layer never gives a handle out twice; a bare driver may.
  const bool handles_are_unique = std::getenv("VK_INSTANCE_LAYERS") != nullptr;
  MW_CALL(Buffer_Free, .buffer = use('c').Release(), .reclaim = true);
  const uint64_t second = Locate(use('d')).object;
  device.Trim(MW_NO_LIMIT);
  const uint64_t third = Locate(use('e')).object;
  if (handles_are_unique) {
    CHECK(second != first);
    CHECK(third != second);
  }
  CheckAllComesBack(device);
}

TEST_CASE("A device address is the driver's own") {
  const Device device = Device::Private("vulkan:0");
  REQUIRE(Under(device).buffer_device_address);
  const Buffer neighbour = Reserve(device, kKiB, {.device_address = true});
  const Buffer buffer =
      Reserve(device, kKiB, {.own_object = GENERATE(false, true), .device_address = true});
  const Buffer crop(MW_CALL(Buffer_Crop, .buffer = buffer, .offset = 40, .size = 8).crop);
  const MW_Region region = Locate(buffer);
  const VkBufferDeviceAddressInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                       .buffer = FromBits<VkBuffer>(region.object)};
  CHECK(region.device_address ==
        vkGetBufferDeviceAddress(VkDeviceOf(device), &info) + region.object_offset);
  CHECK(Locate(crop).device_address == region.device_address + 40);
}

TEST_CASE("A caller's VkBuffer is bound to memory for its requirements") {
  const Device device = Device::Private("vulkan:0");
  const VkBufferCreateInfo info{.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
                                .size = 5000,
                                .usage = VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  VkBuffer callers = VK_NULL_HANDLE;
  Must(vkCreateBuffer(VkDeviceOf(device), &info, nullptr, &callers));
  VkMemoryRequirements needs;
  vkGetBufferMemoryRequirements(VkDeviceOf(device), callers, &needs);

  MW_Properties properties = PropertiesFor(needs);
  properties.visibility = MW_Visibility_DEVICE_TO_HOST;
  const Buffer neighbour = Reserve(device, 100, properties);
  const bool dedicated = GENERATE(false, true);
  if (dedicated) properties.dedicated_buffer = ToBits(callers);
  const Buffer memory = Reserve(device, needs.size, properties, needs.alignment);
  const MW_Region region = Locate(memory);
  CHECK(region.object == 0);
  CHECK((region.block != Locate(neighbour).block) == dedicated);

  Must(vkBindBufferMemory(VkDeviceOf(device), callers, FromBits<VkDeviceMemory>(region.block),
                          region.block_offset));
  FillOnDevice(device, ToBits(callers), 0, 5000, 'a');
  CHECK(std::count(MapBytes(memory), MapBytes(memory) + 5000, 'a') == 5000);
  vkDestroyBuffer(VkDeviceOf(device), callers, nullptr);
}

TEST_CASE("Images are bound, and optimal ones share no block with what is linear") {
  const Device device = Device::Private("vulkan:0");
  std::vector<VkImage> images;
  std::vector<Buffer> memories;
  const auto bind_image = [&](VkImageTiling tiling, bool dedicated = false) {
    const VkImageCreateInfo info{.sType = VK_STRUCTURE_TYPE_IMAGE_CREATE_INFO,
                                 .imageType = VK_IMAGE_TYPE_2D,
                                 .format = VK_FORMAT_R8G8B8A8_UNORM,
                                 .extent = {33, 17, 1},
                                 .mipLevels = 1,
                                 .arrayLayers = 1,
                                 .samples = VK_SAMPLE_COUNT_1_BIT,
                                 .tiling = tiling,
                                 .usage = VK_IMAGE_USAGE_TRANSFER_DST_BIT};
    VkImage& image = images.emplace_back();
    Must(vkCreateImage(VkDeviceOf(device), &info, nullptr, &image));
    VkMemoryRequirements needs;
    vkGetImageMemoryRequirements(VkDeviceOf(device), image, &needs);
    MW_Properties properties = PropertiesFor(needs);
    properties.optimal_tiling = tiling == VK_IMAGE_TILING_OPTIMAL;
    if (dedicated) properties.dedicated_image = ToBits(image);
    memories.push_back(Reserve(device, needs.size, properties, needs.alignment));
    const MW_Region region = Locate(memories.back());
    Must(vkBindImageMemory(VkDeviceOf(device), image, FromBits<VkDeviceMemory>(region.block),
                           region.block_offset));
    return region.block;
  };

  const Buffer buffer = Reserve(device, 100);
  const uint64_t optimal = bind_image(VK_IMAGE_TILING_OPTIMAL);
  CHECK(optimal != Locate(buffer).block);
  CHECK(bind_image(VK_IMAGE_TILING_LINEAR) != optimal);
  CHECK(bind_image(VK_IMAGE_TILING_OPTIMAL) == optimal);
  const uint64_t dedicated = bind_image(VK_IMAGE_TILING_OPTIMAL, /*dedicated=*/true);
  CHECK(dedicated != optimal);

  // Memory that was dedicated to one image can never serve another.
  vkDestroyImage(VkDeviceOf(device), images.back(), nullptr);
  images.pop_back();
  memories.pop_back();
  bind_image(VK_IMAGE_TILING_OPTIMAL, /*dedicated=*/true);
  for (VkImage image : images) vkDestroyImage(VkDeviceOf(device), image, nullptr);
}

TEST_CASE("A buffer freed at a value is in flight until the semaphore reaches it") {
  const Device device = Device::Private("vulkan:0", {"budget=8MiB", kNeverPark});
  const Stream stream = device.CreateStream();
  Buffer buffer = Reserve(device, 8 * kMiB);
  MW_CALL(Stream_Submit, .stream = stream, .point = 9);
  MW_CALL(Buffer_Free, .buffer = buffer.Release(), .stream = stream, .point = 5);

  SignalFromHost(device, stream, 4);
  CHECK(stream.Query().completed == 4);
  CHECK(device.Trim() == 0);
  CHECK(Count(device).regions == 1);
  CheckOutOfMemory(device.TryAllocate(8 * kMiB), MW_OomCause_IN_FLIGHT);
  // The order of submission is no barrier, so the same stream has to wait too.
  CheckOutOfMemory(device.TryAllocate(8 * kMiB, {.stream = stream}), MW_OomCause_IN_FLIGHT);

  SignalFromHost(device, stream, 5);
  CHECK(device.TryAllocate(8 * kMiB).ok());
  CheckAllComesBack(device);
}

TEST_CASE("A parked request is woken by a signal from the host", "[threads]") {
  const Device device = Device::Private("vulkan:0", {"budget=8MiB", kParkUntilWoken});
  const Stream stream = device.CreateStream();
  device.CycleBusy(8 * kMiB, stream);
  auto parked = std::async(std::launch::async, [&] { return device.TryAllocate(8 * kMiB); });
  CHECK(Eventually([&] { return device.Stats().num_inflight_park_waits == 1; }));
  SignalFromHost(device, stream, 1);
  CHECK(parked.get().message() == "");
  CheckAllComesBack(device);
}

TEST_CASE("A caller's semaphore is a stream, and is let go once its work has finished") {
  const Device device = Device::Private("vulkan:0");
  const VkSemaphoreTypeCreateInfo type{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                       .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE,
                                       .initialValue = 100};
  const VkSemaphoreCreateInfo info{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO,
                                   .pNext = &type};
  VkSemaphore semaphore = VK_NULL_HANDLE;
  Must(vkCreateSemaphore(VkDeviceOf(device), &info, nullptr, &semaphore));
  int releases = 0;
  const Stream stream(MW_CALL(Stream_Create, .device = device, .user_context = &releases,
                              .release = CountCall, .native = ToBits(semaphore))
                          .stream);
  CHECK(stream.Query().native == ToBits(semaphore));

  Buffer buffer = device.Allocate(kMiB, {.stream = stream});
  MW_CALL(Stream_Submit, .stream = stream, .point = 101);
  buffer.Free();
  MW_CALL(Stream_Destroy, .stream = stream);
  CHECK(device.Trim() == 0);
  CHECK(releases == 0);

  SignalFromHost(device, stream, 101);
  CheckAllComesBack(device);
  CHECK(releases == 1);
  vkDestroySemaphore(VkDeviceOf(device), semaphore, nullptr);
}

TEST_CASE("Device-only memory is staged through a bounded window") {
  const Device device = Device::Private("vulkan:0");
  std::string bytes = Noise(3 * kStagingWindow + 1001);
  const Buffer buffer = Reserve(device, bytes.size(), kDeviceOnly);
  CheckError(MW_TRY(Buffer_Map, .buffer = buffer), MW_Error_Code_FAILED_PRECONDITION, "map");
  const uint64_t active = device.Stats().active_bytes;

  WriteBytes(buffer, bytes);
  const std::string patch = Noise(kStagingWindow + 7);
  WriteBytes(buffer, patch, 3);
  bytes.replace(3, patch.size(), patch);
  CHECK(Holds(buffer, bytes));
  const Buffer crop(MW_CALL(Buffer_Crop, .buffer = buffer, .offset = 77, .size = 9).crop);
  CHECK(Holds(crop, bytes.substr(77, 9)));
  CHECK(device.Stats().active_bytes == active);
  CHECK(device.Stats().peak_active_bytes <= active + kStagingWindow);

  // A second way out, so that two faults of the staging cannot cancel.
  const Buffer copy = Reserve(device, bytes.size(), kToHost);
  CopyOnDevice(device, buffer, copy);
  CHECK(std::memcmp(MapBytes(copy), bytes.data(), bytes.size()) == 0);
}

TEST_CASE("Threads stage their transfers through one queue", "[threads]") {
  const Device device = Device::Private("vulkan:0");
  const auto round_trips = [&](char byte) {
    const std::string bytes(100 * kKiB, byte);
    for (int trip = 0; trip < 20; ++trip) {
      const Buffer buffer =
          Reserve(device, bytes.size(),
                  {.visibility = MW_Visibility_DEVICE_ONLY, .own_object = trip % 2 == 0});
      WriteBytes(buffer, bytes);
      if (!Holds(buffer, bytes)) return false;
    }
    return true;
  };
  auto other = std::async(std::launch::async, round_trips, 'a');
  CHECK(round_trips('b'));
  CHECK(other.get());
  CheckAllComesBack(device);
}

TEST_CASE("A mapped file is imported where it can be, and else uploaded and not wrapped") {
  const CallersDevice callers;
  const bool has_extension = GENERATE(true, false);
  const uint64_t offset = GENERATE(0U, 256U, 4096U + 512U, 3U);
  const bool copy_on_write = GENERATE(false, true);
  CAPTURE(has_extension, offset, copy_on_write);
  const Device device = has_extension ? Device::Private("vulkan:0") : OpenOn(callers.objects());
  const std::string content = Noise(100'000);
  const TemporaryFile file(content);
  {
    const Buffer buffer(MW_CALL(Device_MapFile, .device = device, .path = file.path(),
                                .offset = offset, .copy_on_write = copy_on_write)
                            .buffer);
    const bool imported = Under(device).external_memory_host && offset % 256 == 0;
    CHECK(buffer.Info().wrapped == imported);
    CHECK(device.Stats().wrapped_allocs == (imported ? 1U : 0U));
    CHECK((device.Stats().wrapped_bytes > 0) == imported);
    CHECK(Count(device).regions == (imported ? 0U : 1U));

    const Buffer copy = Reserve(device, content.size() - offset, kToHost);
    CopyOnDevice(device, buffer, copy);
    CHECK(Holds(copy, content.substr(offset)));
    if (copy_on_write) WriteBytes(buffer, "changed");
  }
  CHECK((file.Read() == content));
  CheckAllComesBack(device);
}

TEST_CASE("A caller's host memory is imported in place, or refused") {
  constexpr uint64_t kSize = 64 * kKiB;
  void* memory = mmap(nullptr, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  int releases = 0;
  auto args = MW_ARGS(Device_Adopt, .address = ToBits(memory), .size = kSize, .release = CountCall,
                      .user_context = &releases);

  const CallersDevice callers;
  const Device without_extension = OpenOn(callers.objects());
  args.device = without_extension;
  CheckError(Try(MW_GetApi()->MW_Device_Adopt, args), MW_Error_Code_FAILED_PRECONDITION, "import");
  CHECK(releases == 0);
  CheckAllComesBack(without_extension);

  const Device device = Device::Private("vulkan:0");
  args.device = device;
  Buffer buffer(Call(MW_GetApi()->MW_Device_Adopt, args).buffer);
  FillOnDevice(device, Locate(buffer).object, Locate(buffer).object_offset, kSize, 'a');
  CHECK(static_cast<char*>(memory)[kSize - 1] == 'a');
  CHECK(device.Stats().wrapped_bytes == kSize);
  buffer.Free();
  CheckAllComesBack(device);
  CHECK(releases == 1);
  munmap(memory, kSize);
}

// A figure of /proc/self/status, in bytes.
uint64_t ProcessFigure(const std::string& name) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != name) {
  }
  uint64_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * kKiB;
}

TEST_CASE("An uploaded file is never resident beside its copy", "[plain]") {
  constexpr uint64_t kSize = 256 * kMiB;
  const TemporaryFile file("");
  std::filesystem::resize_file(file.path(), kSize);
  const CallersDevice callers;
  const Device device = OpenOn(callers.objects());

  std::ofstream("/proc/self/clear_refs") << "5";  // Resets the peak, where that is allowed.
  const uint64_t before = ProcessFigure("VmHWM:");
  const Buffer buffer(MW_CALL(Device_MapFile, .device = device, .path = file.path()).buffer);
  CHECK(buffer.Info().size == kSize);
  CHECK(device.Stats().wrapped_bytes == 0);
  // A software driver keeps the copy in this process.
  CHECK(ProcessFigure("VmHWM:") <= before + kSize + 64 * kMiB);
}

}  // namespace
}  // namespace memweir::test::vulkan
