package io.memweir.internal

internal object SizeParse : Call("MW_Size_Parse") {
    val text = word()
    val bytes = word()
}

internal object VulkanStruct : Struct("MW_Vulkan") {
    val getInstanceProcAddr = word()
    val allocationCallbacks = word()
    val instance = word()
    val physicalDevice = word()
    val device = word()
    val queue = word()
    val queueFamily = halfWord()
    val timelineSemaphore = flag()
    val bufferDeviceAddress = flag()
    val memoryBudget = flag()
    val externalMemoryHost = flag()
    val memoryPriority = flag()
    val externalMemoryFd = flag()
}

internal object DeviceEntryStruct : Struct("MW_DeviceEntry") {
    val name = word()
    val description = word()
    val available = flag()
    val reason = word()
}

internal object DeviceList : Call("MW_Device_List") {
    val visitor = word()
    val userContext = word()
}

internal object DeviceOpen : Call("MW_Device_Open") {
    val name = word()
    val settings = word()
    val numSettings = word()
    val isPrivate = flag()
    val device = word()
    val vulkan = word()
    val backend = word()
    val bookkeeping = word()
}

internal object DeviceClose : Call("MW_Device_Close") {
    val device = word()
}

internal object DeviceDestroy : Call("MW_Device_Destroy") {
    val device = word()
    val liveBuffers = word()
    val liveBytes = word()
}

internal object DeviceInfo : Call("MW_Device_Info") {
    val device = word()
    val name = word()
    val mode = halfWord()
    val fallbackReason = word()
    val hostAccessible = flag()
    val granularityBytes = word()
    val budgetBytes = word()
    val minBlockSize = word()
    val maxBlockSize = word()
    val maxBlockCount = word()
    val nearestMultiple = word()
    val vulkan = word()
    val backend = word()
    val bookkeeping = word()
}

internal object DeviceSetBudget : Call("MW_Device_SetBudget") {
    val device = word()
    val budgetBytes = word()
    val driverHeap = halfWord()
    val driverHeapIsSet = flag()
}

internal object DeviceTrim : Call("MW_Device_Trim") {
    val device = word()
    val keepBytes = word()
    val idleOnly = flag()
    val releasedBytes = word()
}
