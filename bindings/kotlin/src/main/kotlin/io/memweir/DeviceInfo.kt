package io.memweir

/** A device that the library knows. [reason] says why it is unavailable. */
public data class DeviceEntry(
    val name: String,
    val description: String,
    val available: Boolean,
    val reason: String?,
)

/** How a pool obtains its memory. */
public enum class PoolMode {
    /** Virtual memory: idle pages are reused under new addresses. */
    PAGES,
    BLOCKS,

    /** The CUDA driver keeps the cache, and the budget limits active bytes. */
    ASYNC,
}

/**
 * How an open device works. The block settings are as they were set, or 0.
 *
 * @property fallbackReason Why the pool went from pages to blocks.
 * @property granularityBytes The least physical memory that the pool obtains at once.
 * @property vulkan The caller's objects or Memweir's own, to make pipelines and submit work with.
 */
public data class DeviceInfo(
    val name: String,
    val mode: PoolMode,
    val fallbackReason: String?,
    val hostAccessible: Boolean,
    val granularityBytes: Long,
    val budgetBytes: Long?,
    val minBlockSize: Long,
    val maxBlockSize: Long,
    val maxBlockCount: Long,
    val nearestMultiple: Long,
    val vulkan: VulkanHandles?,
)

/**
 * The Vulkan objects under a device, with 0 for none. Memweir cannot check that they are valid.
 * What the caller lends must last until [Device.destroy] has returned.
 *
 * @property instance With the next two, of Vulkan 1.1 or later; else Memweir makes its own.
 * @property queue For memory that is not mappable. Nobody else may use it during a transfer.
 * @property timelineSemaphore This and the next three say what is enabled on the device.
 * @property getInstanceProcAddr For all calls; by default the system loader's.
 * @property allocationCallbacks The address of VkAllocationCallbacks, for all that Memweir creates.
 * @property memoryPriority VK_EXT_memory_priority and its feature are enabled on the device.
 * @property externalMemoryFd VK_KHR_external_memory_fd is enabled, which sharing needs.
 */
public data class VulkanHandles(
    val instance: Long = 0,
    val physicalDevice: Long = 0,
    val device: Long = 0,
    val queue: Long = 0,
    val queueFamily: Int = 0,
    val timelineSemaphore: Boolean = false,
    val bufferDeviceAddress: Boolean = false,
    val memoryBudget: Boolean = false,
    val externalMemoryHost: Boolean = false,
    val getInstanceProcAddr: Long = 0,
    val allocationCallbacks: Long = 0,
    val memoryPriority: Boolean = false,
    val externalMemoryFd: Boolean = false,
) {
    // This constructor and this copy keep the signatures of release 0.1.0.
    @JvmOverloads
    public constructor(
        instance: Long = 0,
        physicalDevice: Long = 0,
        device: Long = 0,
        queue: Long = 0,
        queueFamily: Int = 0,
        timelineSemaphore: Boolean = false,
        bufferDeviceAddress: Boolean = false,
        memoryBudget: Boolean = false,
        externalMemoryHost: Boolean = false,
        getInstanceProcAddr: Long = 0,
        allocationCallbacks: Long = 0,
    ) : this(
        instance,
        physicalDevice,
        device,
        queue,
        queueFamily,
        timelineSemaphore,
        bufferDeviceAddress,
        memoryBudget,
        externalMemoryHost,
        getInstanceProcAddr,
        allocationCallbacks,
        false,
    )

    @Deprecated("It lacks the later fields.", level = DeprecationLevel.HIDDEN)
    public fun copy(
        instance: Long = this.instance,
        physicalDevice: Long = this.physicalDevice,
        device: Long = this.device,
        queue: Long = this.queue,
        queueFamily: Int = this.queueFamily,
        timelineSemaphore: Boolean = this.timelineSemaphore,
        bufferDeviceAddress: Boolean = this.bufferDeviceAddress,
        memoryBudget: Boolean = this.memoryBudget,
        externalMemoryHost: Boolean = this.externalMemoryHost,
        getInstanceProcAddr: Long = this.getInstanceProcAddr,
        allocationCallbacks: Long = this.allocationCallbacks,
    ): VulkanHandles = VulkanHandles(
        instance,
        physicalDevice,
        device,
        queue,
        queueFamily,
        timelineSemaphore,
        bufferDeviceAddress,
        memoryBudget,
        externalMemoryHost,
        getInstanceProcAddr,
        allocationCallbacks,
        memoryPriority,
        externalMemoryFd,
    )
}
