package io.memweir.internal

import io.memweir.Properties
import io.memweir.VulkanHandles

/** Gives the address of an `MW_Properties`, or 0 for none. */
internal fun Frame.propertiesStruct(properties: Properties?): Long {
    if (properties == null) return 0
    return struct(PropertiesStruct) {
        it.visibility.value = properties.visibility.ordinal
        it.usage.value = properties.usage.ordinal
        it.caching.value = properties.caching.ordinal
        it.dedicated.value = properties.dedicated
        it.ownObject.value = properties.ownObject
        it.deviceAddress.value = properties.deviceAddress
        it.memoryTypeBits.value = properties.memoryTypeBits
        it.optimalTiling.value = properties.optimalTiling
        it.dedicatedImage.value = properties.dedicatedImage
        it.dedicatedBuffer.value = properties.dedicatedBuffer
        it.createInfo.value = properties.createInfo
        it.priority.value = properties.priority.ordinal
        it.movable.value = properties.movable
    }.address
}

/** Gives the address of an `MW_Vulkan`, or 0 for none. */
internal fun Frame.vulkanStruct(handles: VulkanHandles?): Long {
    if (handles == null) return 0
    return struct(VulkanStruct) {
        it.getInstanceProcAddr.value = handles.getInstanceProcAddr
        it.allocationCallbacks.value = handles.allocationCallbacks
        it.instance.value = handles.instance
        it.physicalDevice.value = handles.physicalDevice
        it.device.value = handles.device
        it.queue.value = handles.queue
        it.queueFamily.value = handles.queueFamily
        it.timelineSemaphore.value = handles.timelineSemaphore
        it.bufferDeviceAddress.value = handles.bufferDeviceAddress
        it.memoryBudget.value = handles.memoryBudget
        it.externalMemoryHost.value = handles.externalMemoryHost
        it.memoryPriority.value = handles.memoryPriority
        it.externalMemoryFd.value = handles.externalMemoryFd
    }.address
}

internal fun vulkanHandlesAt(address: Long): VulkanHandles? {
    if (address == 0L) return null
    return VulkanStruct.readAt(address) {
        VulkanHandles(
            instance = it.instance.value,
            physicalDevice = it.physicalDevice.value,
            device = it.device.value,
            queue = it.queue.value,
            queueFamily = it.queueFamily.value,
            memoryPriority = it.memoryPriority.value,
            externalMemoryFd = it.externalMemoryFd.value,
            timelineSemaphore = it.timelineSemaphore.value,
            bufferDeviceAddress = it.bufferDeviceAddress.value,
            memoryBudget = it.memoryBudget.value,
            externalMemoryHost = it.externalMemoryHost.value,
            getInstanceProcAddr = it.getInstanceProcAddr.value,
            allocationCallbacks = it.allocationCallbacks.value,
        )
    }
}
