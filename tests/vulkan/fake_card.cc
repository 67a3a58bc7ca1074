#include "tests/vulkan/fake_card.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <string_view>

#include "tests/support/checks.h"

namespace memweir::test::vulkan {
namespace {

constexpr VkMemoryPropertyFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
constexpr VkMemoryPropertyFlags kVisible = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT;
constexpr VkMemoryPropertyFlags kCoherent = VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
constexpr VkMemoryPropertyFlags kCached = VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
constexpr VkMemoryPropertyFlags kLazy = VK_MEMORY_PROPERTY_LAZILY_ALLOCATED_BIT;
constexpr VkMemoryPropertyFlags kProtected = VK_MEMORY_PROPERTY_PROTECTED_BIT;
constexpr VkMemoryHeapFlags kLocalHeap = VK_MEMORY_HEAP_DEVICE_LOCAL_BIT;

// The instance, the physical device and the device are all pointers to the card.
FakeCard& Enter(void* handle) {
  auto& card = *static_cast<FakeCard*>(handle);
  ++card.calls;
  return card;
}

bool Rule(FakeCard& card, bool holds, const char* rule) {
  if (!holds) card.broken_rules.emplace_back(rule);
  return holds;
}

template <typename Struct>
Struct* Chained(void* next, VkStructureType type) {
  auto* link = static_cast<VkBaseOutStructure*>(next);
  while (link != nullptr && link->sType != type) link = link->pNext;
  return reinterpret_cast<Struct*>(link);
}

uint64_t BufferBytes(const FakeCard& card, const FakeCard::Object& buffer) {
  const uint64_t alignment = card.model.buffer_alignment;
  return (buffer.size + alignment - 1) / alignment * alignment;
}

// Zeroed, and free until it is touched.
unsigned char* LazyBytes(uint64_t size) {
  return static_cast<unsigned char*>(mmap(nullptr, size, PROT_READ | PROT_WRITE,
                                          MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
}

void GetProperties(VkPhysicalDevice handle, VkPhysicalDeviceProperties2* out) {
  const CardModel& model = Enter(handle).model;
  out->properties = {.apiVersion = VK_API_VERSION_1_1, .deviceName = "Fake card"};
  VkPhysicalDeviceLimits& limits = out->properties.limits;
  limits.maxStorageBufferRange = UINT32_MAX;
  limits.maxMemoryAllocationCount = model.max_allocation_count;
  limits.bufferImageGranularity = 128 * kKiB;
  limits.minMemoryMapAlignment = 64;
  limits.minTexelBufferOffsetAlignment = 64;
  limits.minUniformBufferOffsetAlignment = 64;
  limits.minStorageBufferOffsetAlignment = 64;
  limits.nonCoherentAtomSize = model.atom_size;
  if (auto* maintenance = Chained<VkPhysicalDeviceMaintenance3Properties>(
          out->pNext, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES)) {
    maintenance->maxMemoryAllocationSize = model.max_allocation_size;
  }
}

void GetMemoryProperties(VkPhysicalDevice handle, VkPhysicalDeviceMemoryProperties2* out) {
  FakeCard& card = Enter(handle);
  VkPhysicalDeviceMemoryProperties& memory = out->memoryProperties;
  memory = {.memoryTypeCount = static_cast<uint32_t>(card.model.types.size()),
            .memoryHeapCount = static_cast<uint32_t>(card.model.heaps.size())};
  std::ranges::copy(card.model.types, memory.memoryTypes);
  std::ranges::copy(card.model.heaps, memory.memoryHeaps);
  auto* budget = Chained<VkPhysicalDeviceMemoryBudgetPropertiesEXT>(
      out->pNext, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT);
  if (budget == nullptr || !Rule(card, card.heap_budget > 0, "the budget is not enabled")) return;
  for (uint32_t heap = 0; heap < memory.memoryHeapCount; ++heap) {
    budget->heapBudget[heap] = std::min(card.heap_budget, memory.memoryHeaps[heap].size);
    budget->heapUsage[heap] = card.HeapUsage(heap);
  }
}

VkResult AllocateMemory(VkDevice handle, const VkMemoryAllocateInfo* info,
                        const VkAllocationCallbacks*, VkDeviceMemory* out) {
  FakeCard& card = Enter(handle);
  const CardModel& model = card.model;
  const uint64_t size = info->allocationSize;
  if (!Rule(card, info->memoryTypeIndex < model.types.size(), "no such memory type")) {
    return VK_ERROR_UNKNOWN;
  }
  const auto [flags, heap] = model.types[info->memoryTypeIndex];
  Rule(card, (flags & (kLazy | kProtected)) == 0, "a lazy or protected memory type");
  Rule(card, size > 0 && size <= model.heaps[heap].size, "empty, or larger than the heap");
  Rule(card, size <= model.max_allocation_size, "above maxMemoryAllocationSize");
  Rule(card, card.memories.size() < model.max_allocation_count, "above maxMemoryAllocationCount");

  if (card.allocate_result != VK_SUCCESS) return card.allocate_result;
  if (size > card.largest_that_works || card.HeapUsage(heap) + size > model.heaps[heap].size) {
    ++card.refusals;
    return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  }
  card.memories[++card.last_handle] = {.size = size, .type = info->memoryTypeIndex};
  *out = FromBits<VkDeviceMemory>(card.last_handle);
  return VK_SUCCESS;
}

void FreeMemory(VkDevice handle, VkDeviceMemory freed, const VkAllocationCallbacks*) {
  FakeCard& card = Enter(handle);
  if (freed == VK_NULL_HANDLE) return;
  const auto node = card.memories.extract(ToBits(freed));
  if (!Rule(card, !node.empty(), "unknown memory is freed")) return;
  const FakeCard::Memory& memory = node.mapped();
  if (memory.cpu_bytes != nullptr) munmap(memory.cpu_bytes, memory.size);
  if (memory.device_bytes != memory.cpu_bytes) munmap(memory.device_bytes, memory.size);
}

VkResult MapMemory(VkDevice handle, VkDeviceMemory mapped, VkDeviceSize offset, VkDeviceSize,
                   VkMemoryMapFlags, void** out) {
  FakeCard& card = Enter(handle);
  FakeCard::Memory& memory = card.memories.at(ToBits(mapped));
  const VkMemoryPropertyFlags flags = card.model.types[memory.type].propertyFlags;
  Rule(card, (flags & kVisible) != 0, "memory that is not host-visible is mapped");
  Rule(card, memory.cpu_bytes == nullptr, "memory is mapped twice");
  if (card.map_result != VK_SUCCESS) return card.map_result;
  memory.cpu_bytes = LazyBytes(memory.size);
  memory.device_bytes = (flags & kCoherent) != 0 ? memory.cpu_bytes : LazyBytes(memory.size);
  *out = memory.cpu_bytes + offset;
  return VK_SUCCESS;
}

template <bool kFlush>
VkResult SyncRanges(VkDevice handle, uint32_t count, const VkMappedMemoryRange* ranges) {
  FakeCard& card = Enter(handle);
  const uint64_t atom = card.model.atom_size;
  for (const VkMappedMemoryRange& range : std::span(ranges, count)) {
    const FakeCard::Memory& memory = card.memories.at(ToBits(range.memory));
    const uint64_t end = range.size == VK_WHOLE_SIZE ? memory.size : range.offset + range.size;
    Rule(card, range.offset % atom == 0 && (end % atom == 0 || end == memory.size),
         "a range is not whole atoms");
    if (!Rule(card, memory.cpu_bytes != nullptr && end <= memory.size, "a range is not mapped")) {
      return VK_ERROR_UNKNOWN;
    }
    std::memmove((kFlush ? memory.device_bytes : memory.cpu_bytes) + range.offset,
                 (kFlush ? memory.cpu_bytes : memory.device_bytes) + range.offset,
                 end - range.offset);
  }
  return VK_SUCCESS;
}

VkResult CreateBuffer(VkDevice handle, const VkBufferCreateInfo* info, const VkAllocationCallbacks*,
                      VkBuffer* out) {
  FakeCard& card = Enter(handle);
  Rule(card, info->size > 0 && info->usage != 0, "a buffer has no size or no usage");
  Rule(card, (info->usage & VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT) == 0,
       "device addresses are not enabled");
  if (card.create_buffer_result != VK_SUCCESS) return card.create_buffer_result;
  card.buffers[++card.last_handle] = {.size = info->size};
  *out = FromBits<VkBuffer>(card.last_handle);
  return VK_SUCCESS;
}

void DestroyBuffer(VkDevice handle, VkBuffer buffer, const VkAllocationCallbacks*) {
  FakeCard& card = Enter(handle);
  Rule(card, buffer == VK_NULL_HANDLE || card.buffers.erase(ToBits(buffer)) == 1,
       "an unknown buffer is destroyed");
}

void GetBufferRequirements(VkDevice handle, VkBuffer buffer, VkMemoryRequirements* out) {
  const FakeCard& card = Enter(handle);
  const uint32_t every_type = (1U << card.model.types.size()) - 1;
  *out = {.size = BufferBytes(card, card.buffers.at(ToBits(buffer))),
          .alignment = card.model.buffer_alignment,
          .memoryTypeBits = card.model.buffer_type_bits & every_type};
}

VkResult BindBuffer(VkDevice handle, VkBuffer bound, VkDeviceMemory to, VkDeviceSize offset) {
  FakeCard& card = Enter(handle);
  FakeCard::Object& buffer = card.buffers.at(ToBits(bound));
  const FakeCard::Memory& memory = card.memories.at(ToBits(to));
  Rule(card, buffer.memory == 0, "a buffer is bound twice");
  Rule(card, offset % card.model.buffer_alignment == 0, "a buffer is misaligned");
  Rule(card, offset + BufferBytes(card, buffer) <= memory.size, "a buffer overruns its memory");
  Rule(card, (card.model.buffer_type_bits & (1U << memory.type)) != 0, "memoryTypeBits is ignored");
  if (card.bind_result != VK_SUCCESS) return card.bind_result;
  buffer.memory = ToBits(to);
  buffer.offset = offset;
  return VK_SUCCESS;
}

template <typename Function>
PFN_vkVoidFunction Erase(Function* function) {
  return reinterpret_cast<PFN_vkVoidFunction>(function);
}

template <typename Handle>
PFN_vkVoidFunction GetProcAddr(Handle, const char* name) {
  const std::map<std::string_view, PFN_vkVoidFunction> table = {
      {"vkGetDeviceProcAddr", Erase(GetProcAddr<VkDevice>)},
      {"vkGetPhysicalDeviceProperties2", Erase(GetProperties)},
      {"vkGetPhysicalDeviceMemoryProperties2", Erase(GetMemoryProperties)},
      {"vkAllocateMemory", Erase(AllocateMemory)},
      {"vkFreeMemory", Erase(FreeMemory)},
      {"vkMapMemory", Erase(MapMemory)},
      {"vkFlushMappedMemoryRanges", Erase(SyncRanges<true>)},
      {"vkInvalidateMappedMemoryRanges", Erase(SyncRanges<false>)},
      {"vkCreateBuffer", Erase(CreateBuffer)},
      {"vkDestroyBuffer", Erase(DestroyBuffer)},
      {"vkGetBufferMemoryRequirements", Erase(GetBufferRequirements)},
      {"vkBindBufferMemory", Erase(BindBuffer)}};
  const auto found = table.find(name);
  return found == table.end() ? nullptr : found->second;
}

}  // namespace

CardModel DiscreteCard() {
  return {.heaps = {{8 * kGiB, kLocalHeap}, {16 * kGiB, 0}},
          .types = {{0, 1},
                    {kLocal | kVisible | kCoherent, 0},
                    {kLocal, 0},
                    {kVisible | kCoherent, 1},
                    {kVisible | kCoherent | kCached, 1}}};
}

CardModel SmallBarCard() {
  return {.heaps = {{256 * kMiB, kLocalHeap}, {8 * kGiB, kLocalHeap}, {16 * kGiB, 0}},
          .types = {{kLocal | kVisible | kCoherent, 0},
                    {kLocal, 1},
                    {kVisible | kCoherent, 2},
                    {kVisible | kCoherent | kCached, 2}}};
}

CardModel Phone() {
  return {.heaps = {{4 * kGiB, kLocalHeap}},
          .types = {{kLocal | kLazy, 0},
                    {kLocal | kProtected, 0},
                    {kLocal | kVisible | kCoherent, 0},
                    {kLocal | kVisible | kCached, 0}},
          .max_allocation_size = kGiB};
}

FakeCard::~FakeCard() {
  CHECK(broken_rules == std::vector<std::string>{});
  CHECK(memories.size() == 0);
  CHECK(buffers.size() == 0);
}

Device FakeCard::Open(const Settings& settings) {
  return OpenOn({.get_instance_proc_addr = Erase(GetProcAddr<VkInstance>),
                 .instance = this,
                 .physical_device = this,
                 .device = this,
                 .memory_budget = heap_budget > 0},
                settings);
}

unsigned char& FakeCard::DeviceByte(const Buffer& buffer) const {
  const MW_Region region = Locate(buffer);
  unsigned char* bytes = memories.at(region.block).device_bytes;
  REQUIRE(static_cast<void*>(bytes) != nullptr);
  return bytes[region.block_offset];
}

uint64_t FakeCard::HeapUsage(uint32_t heap) const {
  uint64_t bytes = 0;
  for (const auto& [handle, memory] : memories) {
    if (model.types[memory.type].heapIndex == heap) bytes += memory.size;
  }
  return bytes;
}

void FakeCard::CheckCounters(const Device& device) const {
  uint64_t bytes = 0;
  for (const auto& [handle, memory] : memories) bytes += memory.size;
  const auto counts = Count(device);
  const auto stats = device.Stats();
  CHECK(counts.blocks == memories.size());
  CHECK(counts.block_bytes == bytes);
  CHECK(counts.regions == stats.num_allocs - stats.num_frees);
  CHECK(counts.region_bytes == stats.active_bytes);
  CHECK(stats.reserved_bytes == bytes);
  CheckIdentities(device);
}

}  // namespace memweir::test::vulkan
