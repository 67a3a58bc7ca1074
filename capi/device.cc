#include <memory_resource>
#include <optional>

#include "capi/callers_backend.h"
#include "core/device/catalog.h"

namespace memweir::capi {
namespace {

// What a device was opened with, to be read back. It outlives the device.
class Lent final : public std::pmr::memory_resource {
 public:
  std::optional<MW_Vulkan> vulkan;
  std::optional<MW_Backend> backend;
  std::optional<MW_HostAllocator> bookkeeping;
  std::optional<UserContext> backends_context;

 private:
  void* do_allocate(size_t size, size_t /*alignment*/) override {
    void* memory = bookkeeping ? bookkeeping->allocate(bookkeeping->user_context, size) : nullptr;
    if (memory == nullptr) throw std::bad_alloc();
    return memory;
  }
  void do_deallocate(void* memory, size_t /*size*/, size_t /*alignment*/) override {
    if (bookkeeping) bookkeeping->deallocate(bookkeeping->user_context, memory);
  }
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }
};

// Between MW_Vulkan and VulkanHandles, in either direction.
template <class To, class From>
To ConvertVulkan(const From& from) {
  return {.get_instance_proc_addr = from.get_instance_proc_addr,
          .allocation_callbacks = from.allocation_callbacks,
          .instance = from.instance,
          .physical_device = from.physical_device,
          .device = from.device,
          .queue = from.queue,
          .queue_family = from.queue_family,
          .timeline_semaphore = from.timeline_semaphore,
          .buffer_device_address = from.buffer_device_address,
          .memory_budget = from.memory_budget,
          .external_memory_host = from.external_memory_host,
          .memory_priority = from.memory_priority,
          .external_memory_fd = from.external_memory_fd};
}

template <class Struct>
const Struct* OrNull(const std::optional<Struct>& value) {
  return value ? &*value : nullptr;
}

void CheckLent(const Lent& lent, std::string_view name, bool is_private) {
  if (!lent.backend) CheckDeviceName(name);
  if ((lent.vulkan || lent.backend || lent.bookkeeping) && !is_private) {
    throw Error(Code::kInvalidArgument, "vulkan, backend and bookkeeping need a private device");
  }
  if (lent.vulkan && (lent.backend || !name.starts_with("vulkan:"))) {
    throw Error(Code::kInvalidArgument, "the field 'vulkan' needs a name vulkan:N, and no backend");
  }
  if (lent.bookkeeping) {
    Required(lent.bookkeeping->allocate, "allocate");
    Required(lent.bookkeeping->deallocate, "deallocate");
  }
}

}  // namespace

void Size_Parse(MW_Size_Parse_Args& args) { args.bytes = ParseBytes(Required(args.text, "text")); }

void Device_List(MW_Device_List_Args& args) {
  MW_DeviceVisitor* visit = Required(args.visitor, "visitor");
  for (const CatalogEntry& device : ListDevices()) {
    const MW_DeviceEntry entry{.struct_size = MW_DeviceEntry_STRUCT_SIZE,
                               .name = device.name.c_str(),
                               .description = device.description.c_str(),
                               .available = device.unavailable.empty(),
                               .reason = device.unavailable.c_str()};
    visit(args.user_context, &entry);
  }
}

void Device_Open(MW_Device_Open_Args& args) {
  if (args.num_settings != 0) Required(args.settings, "settings");
  const std::string_view name = Required(args.name, "name");
  const auto lent = std::make_shared<Lent>();
  lent->vulkan = MW_COPY_STRUCT(MW_Vulkan, args.vulkan, external_memory_host);
  lent->backend = MW_COPY_STRUCT(MW_Backend, args.backend, conform_region);
  lent->bookkeeping = MW_COPY_STRUCT(MW_HostAllocator, args.bookkeeping, deallocate);
  CheckLent(*lent, name, args.is_private);

  const auto make_provider = [&](const Settings& settings) {
    if (lent->backend) return MakeCallersProvider(*lent->backend);
    auto handles = ConvertVulkan<VulkanHandles>(lent->vulkan.value_or(MW_Vulkan()));
    std::unique_ptr<Provider> provider = MakeProvider(name, settings, handles);
    if (handles.device != nullptr) {
      lent->vulkan.emplace(ConvertVulkan<MW_Vulkan>(handles)).struct_size = MW_Vulkan_STRUCT_SIZE;
    }
    return provider;
  };
  args.device =
      Wrap<MW_Device>(OpenDevice({.name = name,
                                  .settings = {args.settings, args.num_settings},
                                  .is_private = args.is_private,
                                  .ordinal = OrdinalOf(name).value_or(0),
                                  .make_provider = make_provider,
                                  .bookkeeping = lent->bookkeeping ? lent.get() : os::TableMemory(),
                                  .attachment = lent}));
  if (lent->backend) {
    lent->backends_context.emplace(lent->backend->user_context, lent->backend->release).Take();
  }
}

void Device_Close(MW_Device_Close_Args& args) { CloseDevice(Unwrap(args.device)); }

void Device_Destroy(MW_Device_Destroy_Args& args) {
  const HolderTotal live = DestroyDevice(Unwrap(args.device));
  args.live_buffers = live.buffers;
  args.live_bytes = live.requested;
}

void Device_Info(MW_Device_Info_Args& args) {
  const Access device(Unwrap(args.device), Access::kDevice);
  const DeviceConfig& config = device->config();
  const Lent& lent = *static_cast<const Lent*>(device.attachment());
  args.name = config.name.c_str();
  args.mode = static_cast<MW_PoolMode>(config.mode);
  args.fallback_reason = device->fallback_reason().c_str();
  args.host_accessible = device->traits().host_accessible;
  args.granularity_bytes = device->traits().granularity;
  args.budget_bytes = device->budget();
  args.min_block_size = config.blocks.min_size;
  args.max_block_size = config.blocks.max_size;
  args.max_block_count = config.blocks.max_count;
  args.nearest_multiple = config.nearest_multiple;
  args.vulkan = OrNull(lent.vulkan);
  args.backend = OrNull(lent.backend);
  args.bookkeeping = OrNull(lent.bookkeeping);
}

void Device_DefaultConfig(MW_Device_DefaultConfig_Args& args) {
  const std::string_view name = Required(args.name, "name");
  CheckDeviceName(name);
  Settings settings;
  if (!args.is_private) settings.AddEnvironment(name, false);
  args.budget_bytes = settings[Settings::kBudget];
  args.min_block_size = settings[Settings::kMinBlockSize];
  args.max_block_size = settings[Settings::kMaxBlockSize];
  args.max_block_count = settings[Settings::kMaxBlockCount];
  args.nearest_multiple = settings[Settings::kNearestMultiple];
}

void Device_SetBudget(MW_Device_SetBudget_Args& args) {
  const Access device(Unwrap(args.device), Access::kDevice);
  if (MW_LATER_FIELD(args, driver_heap_is_set)) {
    device->SetDriverHeapBudget(args.driver_heap, args.budget_bytes);
  } else {
    device->SetBudget(args.budget_bytes);
  }
}

void Device_Trim(MW_Device_Trim_Args& args) {
  args.released_bytes =
      Access(Unwrap(args.device), Access::kDevice)->Trim(args.keep_bytes, args.idle_only);
}

}  // namespace memweir::capi
