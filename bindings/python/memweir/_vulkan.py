"""The Vulkan objects under a device."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class VulkanHandles:
    """Handles and pointers are integers, and 0 is none. Memweir cannot check that they are valid.

    What the caller lends must last until the pool is gone: after `Device.destroy`, or once the
    device is closed and its last buffer, stream and account have ended.
    """

    instance: int = 0
    """With `physical_device` and `device`, of Vulkan 1.1 or later; else Memweir makes its own."""
    physical_device: int = 0
    device: int = 0
    queue: int = 0
    """For memory that is not mappable. Nobody else may use it during a transfer or `map_file`."""
    queue_family: int = 0
    timeline_semaphore: bool = False
    """This and the next three say what is enabled on the device."""
    buffer_device_address: bool = False
    memory_budget: bool = False
    external_memory_host: bool = False
    get_instance_proc_addr: int = 0
    """A PFN_vkGetInstanceProcAddr, for all calls; by default the system loader's."""
    allocation_callbacks: int = 0
    """The address of VkAllocationCallbacks, for all that Memweir creates."""
    memory_priority: bool = False
    """VK_EXT_memory_priority and its feature are enabled on the device."""
    external_memory_fd: bool = False
    """VK_KHR_external_memory_fd is enabled, which sharing between processes needs."""
