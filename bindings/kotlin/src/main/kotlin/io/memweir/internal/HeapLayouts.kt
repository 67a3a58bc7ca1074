package io.memweir.internal

internal object HeapCreate : Call("MW_Heap_Create") {
    val device = word()
    val name = word()
    val heap = word()
    val shareable = flag()
}

internal object HeapClose : Call("MW_Heap_Close") {
    val heap = word()
}

internal object HeapStatsCall : Call("MW_Heap_Stats") {
    val heap = word()
    val name = word()
    val activeBytes = word()
    val requestedBytes = word()
    val reservedBytes = word()
    val cachedBytes = word()
    val peakActiveBytes = word()
    val peakReservedBytes = word()
    val peakRequestedBytes = word()
    val numAllocs = word()
    val numFrees = word()
    val numOom = word()
    val overflowBytes = word()
    val asleepBytes = word()
    val asleep = flag()
    val shareable = flag()
}

internal object HeapSleep : Call("MW_Heap_Sleep") {
    val heap = word()
    val discard = flag()
    val parking = word()
}

internal object HeapWake : Call("MW_Heap_Wake") {
    val heap = word()
    val reclaim = word()
    val reclaimContext = word()
    val parking = word()
}

internal object DeviceResidency : Call("MW_Device_Residency") {
    val device = word()
    val countersOnly = flag()
    val overflowBytes = word()
    val peakOverflowBytes = word()
    val overflowLimitBytes = word()
    val asleepBytes = word()
    val importedBytes = word()
}

internal object DeviceHeaps : Call("MW_Device_Heaps") {
    val device = word()
    val visitor = word()
    val userContext = word()
}
