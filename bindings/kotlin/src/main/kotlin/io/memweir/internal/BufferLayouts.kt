package io.memweir.internal

internal object PropertiesStruct : Struct("MW_Properties") {
    val visibility = halfWord()
    val usage = halfWord()
    val caching = halfWord()
    val dedicated = flag()
    val ownObject = flag()
    val deviceAddress = flag()
    val memoryTypeBits = halfWord()
    val optimalTiling = flag()
    val dedicatedImage = word()
    val dedicatedBuffer = word()
    val createInfo = word()
    val priority = halfWord()
    val movable = flag()
}

internal object RegionStruct : Struct("MW_Region") {
    val block = word()
    val blockOffset = word()
    val `object` = word()
    val objectOffset = word()
    val deviceAddress = word()
    val memoryType = halfWord()
}

internal object DeviceConform : Call("MW_Device_Conform") {
    val device = word()
    val size = word()
    val alignment = word()
    val properties = word()
    val conformedSize = word()
    val conformedAlignment = word()
    val offset = word()
    val conformedOffset = word()
    val strict = flag()
}

internal object ParkingStruct : Struct("MW_Parking") {
    val timeoutNs = word()
    val timeoutIsSet = flag()
    val cancel = word()
    val userContext = word()
}

internal object DeviceAllocate : Call("MW_Device_Allocate") {
    val device = word()
    val size = word()
    val alignment = word()
    val buffer = word()
    val address = word()
    val stream = word()
    val account = word()
    val tag = word()
    val reclaim = word()
    val reclaimContext = word()
    val cachedOnly = flag()
    val properties = word()
    val region = word()
    val nativeStream = word()
    val captureGroup = word()
    val heap = word()
    val parking = word()
    val maxSize = word()
}

internal object BufferResize : Call("MW_Buffer_Resize") {
    val buffer = word()
    val size = word()
    val reclaim = word()
    val reclaimContext = word()
    val parking = word()
}

internal object BufferFree : Call("MW_Buffer_Free") {
    val buffer = word()
    val device = word()
    val address = word()
    val stream = word()
    val point = word()
    val afterAllWork = flag()
    val reclaim = flag()
    val nativeStream = word()
}

internal object BufferRetain : Call("MW_Buffer_Retain") {
    val buffer = word()
}

internal object BufferCrop : Call("MW_Buffer_Crop") {
    val buffer = word()
    val offset = word()
    val size = word()
    val exported = flag()
    val crop = word()
    val toEnd = flag()
}

internal object BufferMap : Call("MW_Buffer_Map") {
    val buffer = word()
    val pointer = word()
}

internal object BufferUnmap : Call("MW_Buffer_Unmap") {
    val buffer = word()
}

internal object BufferSync : Call("MW_Buffer_Sync") {
    val buffer = word()
    val invalidate = flag()
}

internal open class Transfer(name: String) : Call(name) {
    val buffer = word()
    val offset = word()
    val data = word()
    val size = word()
}

internal object BufferUpload : Transfer("MW_Buffer_Upload")

internal object BufferDownload : Transfer("MW_Buffer_Download")

internal object BufferClear : Call("MW_Buffer_Clear") {
    val buffer = word()
}

internal object BufferRecordUse : Call("MW_Buffer_RecordUse") {
    val buffer = word()
    val device = word()
    val address = word()
    val stream = word()
    val nativeStream = word()
    val wait = flag()
}

internal object BufferInfo : Call("MW_Buffer_Info") {
    val buffer = word()
    val address = word()
    val size = word()
    val activeBytes = word()
    val hostAccessible = flag()
    val readOnly = flag()
    val wrapped = flag()
    val mappable = flag()
    val owner = word()
    val ownerOffset = word()
    val region = word()
    val device = word()
    val maxSize = word()
    val overflowBytes = word()
    val asleep = flag()
}

internal object DeviceMapFile : Call("MW_Device_MapFile") {
    val device = word()
    val path = word()
    val offset = word()
    val size = word()
    val sizeIsSet = flag()
    val copyOnWrite = flag()
    val account = word()
    val tag = word()
    val buffer = word()
    val address = word()
}

internal object DeviceAdopt : Call("MW_Device_Adopt") {
    val device = word()
    val address = word()
    val size = word()
    val readOnly = flag()
    val release = word()
    val userContext = word()
    val account = word()
    val tag = word()
    val buffer = word()
}

internal object BufferShare : Call("MW_Buffer_Share") {
    val buffer = word()
    val token = word()
    val tokenCapacity = word()
    val keepUntilOpened = flag()
    val anyHeap = flag()
    val unordered = flag()
    val tokenSize = word()
}

internal object DeviceOpenShared : Call("MW_Device_OpenShared") {
    val device = word()
    val token = word()
    val tokenSize = word()
    val account = word()
    val tag = word()
    val parking = word()
    val buffer = word()
    val address = word()
    val size = word()
}
