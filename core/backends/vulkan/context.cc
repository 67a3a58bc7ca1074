#include "core/backends/vulkan/context.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "core/os/process.h"

namespace memweir::vulkan {
namespace {

constexpr const char* kLost = "the Vulkan device is lost";
constexpr const char* kTooOld = "it has only Vulkan 1.0, and 1.1 is needed";
constexpr const char* kNoDriver =
    "no Vulkan driver was found (Debian and Ubuntu: mesa-vulkan-drivers, or the GPU's own)";

void Require(VkResult result, const char* call) {
  if (result >= 0) return;
  if (result == VK_ERROR_INCOMPATIBLE_DRIVER) throw Error(Code::kUnavailable, kNoDriver);
  throw Error(Code::kUnavailable,
              std::string(call) + " failed with VkResult " + std::to_string(result));
}

Error Missing(const char* function) {
  return {Code::kUnavailable, std::string("Vulkan has no ") + function +
                                  ": it is older than 1.1, or a feature is not enabled"};
}

}  // namespace

Context::Context(const VulkanHandles& lent) : handles_(lent), owned_(lent.device == nullptr) {
  if (owned_ != (lent.instance == nullptr) || owned_ != (lent.physical_device == nullptr)) {
    throw Error(Code::kInvalidArgument,
                "give Vulkan's instance, physical_device and device together, or none of them");
  }
  if (lent.allocation_callbacks != nullptr) {
    allocator_ = *static_cast<const VkAllocationCallbacks*>(lent.allocation_callbacks);
  }
  if (handles_.get_instance_proc_addr == nullptr) {
    handles_.get_instance_proc_addr =
        os::LoadFunction("libvulkan.so.1", "vkGetInstanceProcAddr", "the Vulkan loader");
  }
  if (owned_) CreateInstance();
}

Context::~Context() {
  if (!owned_) return;
  if (device() != nullptr) vk.vkDestroyDevice(device(), allocator());
  vk.vkDestroyInstance(instance(), allocator());
}

PFN_vkVoidFunction Context::InstanceFunction(const char* name) const {
  const auto get = reinterpret_cast<PFN_vkGetInstanceProcAddr>(handles_.get_instance_proc_addr);
  const PFN_vkVoidFunction function = get(instance(), name);
  if (function == nullptr) throw Missing(name);
  return function;
}

#define MW_FROM_INSTANCE(name) reinterpret_cast<PFN_##name>(InstanceFunction(#name))
#define MW_LOAD_FROM_INSTANCE(name) vk.name = MW_FROM_INSTANCE(name);

void Context::CreateInstance() {
  Require(MW_FROM_INSTANCE(vkEnumerateInstanceVersion)(&version_), "vkEnumerateInstanceVersion");
  version_ = std::min(version_, VK_API_VERSION_1_3);
  const VkApplicationInfo application{.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                      .pEngineName = "memweir",
                                      .apiVersion = version_};
  const VkInstanceCreateInfo info{.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                  .pApplicationInfo = &application};
  VkInstance made = nullptr;
  Require(MW_FROM_INSTANCE(vkCreateInstance)(&info, allocator(), &made), "vkCreateInstance");
  handles_ = {.get_instance_proc_addr = handles_.get_instance_proc_addr,
              .allocation_callbacks = handles_.allocation_callbacks,
              .instance = made};
  MW_VULKAN_SETUP(MW_LOAD_FROM_INSTANCE)
}

std::vector<VkPhysicalDevice> Context::PhysicalDevices() const {
  uint32_t count = 0;
  // The loader fails here when it has drivers, but none of them has a device.
  if (vk.vkEnumeratePhysicalDevices(instance(), &count, nullptr) < 0 || count == 0) {
    throw Error(Code::kUnavailable, "no Vulkan driver has a device on this machine");
  }
  std::vector<VkPhysicalDevice> devices(count);
  Require(vk.vkEnumeratePhysicalDevices(instance(), &count, devices.data()),
          "vkEnumeratePhysicalDevices");
  devices.resize(count);
  return devices;
}

std::vector<VulkanDeviceEntry> Context::ListDevices() const {
  std::vector<VulkanDeviceEntry> entries;
  for (VkPhysicalDevice physical : PhysicalDevices()) {
    VkPhysicalDeviceProperties properties{};
    vk.vkGetPhysicalDeviceProperties(physical, &properties);
    entries.push_back({.name = properties.deviceName,
                       .unavailable = properties.apiVersion < VK_API_VERSION_1_1 ? kTooOld : ""});
  }
  return entries;
}

std::vector<const char*> Context::ChooseExtensions() {
  VkPhysicalDevice physical = physical_device();
  uint32_t count = 0;
  constexpr const char* kListing = "vkEnumerateDeviceExtensionProperties";
  Require(vk.vkEnumerateDeviceExtensionProperties(physical, nullptr, &count, nullptr), kListing);
  std::vector<VkExtensionProperties> offered(count);
  Require(vk.vkEnumerateDeviceExtensionProperties(physical, nullptr, &count, offered.data()),
          kListing);
  std::vector<const char*> extensions;
  const auto enable = [&](const char* name) {
    const bool has = std::ranges::any_of(offered, [&](const VkExtensionProperties& extension) {
      return std::string_view(extension.extensionName) == name;
    });
    if (has) extensions.push_back(name);
    return has;
  };
  handles_.memory_budget = enable(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
  handles_.external_memory_host = enable(VK_EXT_EXTERNAL_MEMORY_HOST_EXTENSION_NAME);
  handles_.external_memory_fd = enable(VK_KHR_EXTERNAL_MEMORY_FD_EXTENSION_NAME);
  handles_.memory_priority = enable(VK_EXT_MEMORY_PRIORITY_EXTENSION_NAME);
  // A device that offers this requires it. Its macro is only in the header of provisional features.
  enable("VK_KHR_portability_subset");
  return extensions;
}

void Context::CreateDevice(uint32_t ordinal) {
  const std::vector<VkPhysicalDevice> devices = PhysicalDevices();
  if (ordinal >= devices.size()) {
    throw Error(Code::kNotFound, "unknown device vulkan:" + std::to_string(ordinal) +
                                     "; the last is vulkan:" + std::to_string(devices.size() - 1));
  }
  VkPhysicalDevice physical = devices[ordinal];
  handles_.physical_device = physical;
  VkPhysicalDeviceProperties properties{};
  vk.vkGetPhysicalDeviceProperties(physical, &properties);
  version_ = std::min(version_, properties.apiVersion);
  if (version_ < VK_API_VERSION_1_1) throw Error(Code::kUnavailable, kTooOld);

  uint32_t count = 0;
  vk.vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, nullptr);
  std::vector<VkQueueFamilyProperties> families(count);
  vk.vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, families.data());
  const auto family = std::ranges::find_if(families, [](const VkQueueFamilyProperties& candidate) {
    return (candidate.queueFlags & VK_QUEUE_COMPUTE_BIT) != 0;
  });
  if (family == families.end()) throw Error(Code::kUnavailable, "the device has no compute queue");
  handles_.queue_family = static_cast<uint32_t>(family - families.begin());

  const std::vector<const char*> extensions = ChooseExtensions();
  VkPhysicalDeviceVulkan12Features features{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceMemoryPriorityFeaturesEXT priorities{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_PRIORITY_FEATURES_EXT};
  VkPhysicalDeviceFeatures2 query{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  const auto chain = [&](auto& part) { part.pNext = std::exchange(query.pNext, &part); };
  if (version_ >= VK_API_VERSION_1_2) chain(features);
  if (handles_.memory_priority) chain(priorities);
  MW_LOAD_FROM_INSTANCE(vkGetPhysicalDeviceFeatures2)
  vk.vkGetPhysicalDeviceFeatures2(physical, &query);
  features = {.sType = features.sType,
              .pNext = features.pNext,
              .timelineSemaphore = features.timelineSemaphore,
              .bufferDeviceAddress = features.bufferDeviceAddress};
  handles_.memory_priority = priorities.memoryPriority == VK_TRUE;
  handles_.timeline_semaphore = features.timelineSemaphore == VK_TRUE;
  handles_.buffer_device_address = features.bufferDeviceAddress == VK_TRUE;

  const float priority = 1;
  const VkDeviceQueueCreateInfo queue_info{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                           .queueFamilyIndex = handles_.queue_family,
                                           .queueCount = 1,
                                           .pQueuePriorities = &priority};
  const VkDeviceCreateInfo info{.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                .pNext = query.pNext,
                                .queueCreateInfoCount = 1,
                                .pQueueCreateInfos = &queue_info,
                                .enabledExtensionCount = static_cast<uint32_t>(extensions.size()),
                                .ppEnabledExtensionNames = extensions.data()};
  VkDevice made = nullptr;
  Require(vk.vkCreateDevice(physical, &info, allocator(), &made), "vkCreateDevice");
  handles_.device = made;
  VkQueue queue = nullptr;
  vk.vkGetDeviceQueue(made, handles_.queue_family, 0, &queue);
  handles_.queue = queue;
}

void Context::LoadDeviceFunctions() {
  MW_VULKAN_PHYSICAL(MW_LOAD_FROM_INSTANCE)
  // A device of Vulkan 1.1 has the later functions under their extensions' names.
  const auto find = [&](const char* name, bool required) {
    PFN_vkVoidFunction function = vk.vkGetDeviceProcAddr(device(), name);
    if (function == nullptr) {
      function = vk.vkGetDeviceProcAddr(device(), (std::string(name) + "KHR").c_str());
    }
    if (function == nullptr && required) throw Missing(name);
    if (function == nullptr) missing_object_function_ = name;
    return function;
  };
#define MW_LOAD(name) vk.name = reinterpret_cast<PFN_##name>(find(#name, true));
#define MW_LOAD_IF_THERE(name) vk.name = reinterpret_cast<PFN_##name>(find(#name, false));
  MW_VULKAN_MEMORY(MW_LOAD)
  MW_VULKAN_OBJECTS(MW_LOAD_IF_THERE)
  if (handles_.timeline_semaphore) {
    MW_VULKAN_TIMELINE(MW_LOAD)
  }
  if (handles_.queue != nullptr) {
    MW_VULKAN_QUEUE(MW_LOAD)
  }
  if (handles_.buffer_device_address) MW_LOAD(vkGetBufferDeviceAddress)
  if (handles_.external_memory_host) MW_LOAD(vkGetMemoryHostPointerPropertiesEXT)
  if (handles_.external_memory_fd) MW_LOAD(vkGetMemoryFdKHR)
  if (handles_.external_memory_host || handles_.external_memory_fd) {
    MW_LOAD(vkGetBufferMemoryRequirements2)
    MW_LOAD_FROM_INSTANCE(vkGetPhysicalDeviceExternalBufferProperties)
  }
#undef MW_LOAD_IF_THERE
#undef MW_LOAD
}

void Context::RequireObjectFunctions() const {
  if (missing_object_function_ != nullptr) throw Missing(missing_object_function_);
}

void Context::OpenDevice(uint32_t ordinal) {
  if (owned_) CreateDevice(ordinal);
  LoadDeviceFunctions();
}

Status Context::Check(VkResult result, const char* failure) noexcept {
  if (result >= 0) return {};
  if (result == VK_ERROR_DEVICE_LOST) lost_ = true;
  if (lost_) return health();
  const bool no_memory =
      result == VK_ERROR_OUT_OF_DEVICE_MEMORY || result == VK_ERROR_OUT_OF_HOST_MEMORY ||
      result == VK_ERROR_TOO_MANY_OBJECTS || result == VK_ERROR_MEMORY_MAP_FAILED;
  return no_memory ? Status::OutOfMemory(failure) : Status::Failed(failure);
}

Status Context::health() const noexcept {
  return lost_ ? Status::Failed(kLost, Code::kUnavailable) : Status();
}

}  // namespace memweir::vulkan
