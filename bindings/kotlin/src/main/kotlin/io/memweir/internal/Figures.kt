package io.memweir.internal

import io.memweir.AccountStats
import io.memweir.AccountingSnapshot
import io.memweir.Counts
import io.memweir.Device
import io.memweir.DeviceMemoryFailureReport
import io.memweir.DriverStats
import io.memweir.HeapStats
import io.memweir.Holder
import io.memweir.MemorySource
import io.memweir.MemoryStats
import io.memweir.OutOfMemoryDetails
import io.memweir.PjrtMemoryStats
import io.memweir.Residency
import java.math.BigInteger
import io.memweir.internal.AccountStats as AccountStatsCall

// Reads a device's figures.

internal fun Device.readMemoryStats(countersOnly: Boolean): MemoryStats = call(DeviceStats) {
    it.countersOnly.value = countersOnly
    it.device.value = open()
    send()
    val source = it.deviceMemorySource.value
    MemoryStats(
        deviceFreeBytes = it.deviceFreeBytes.amount,
        deviceTotalBytes = it.deviceTotalBytes.amount,
        deviceMemorySource = MemorySource.entries.getOrElse(source) { MemorySource.UNKNOWN },
        activeBytes = it.activeBytes.amount,
        requestedBytes = it.requestedBytes.amount,
        reservedBytes = it.reservedBytes.amount,
        cachedBytes = it.cachedBytes.amount,
        peakActiveBytes = it.peakActiveBytes.amount,
        peakReservedBytes = it.peakReservedBytes.amount,
        peakRequestedBytes = it.peakRequestedBytes.amount,
        numAllocs = it.numAllocs.amount,
        numFrees = it.numFrees.amount,
        numOom = it.numOom.amount,
        numInflightParkWaits = it.numInflightParkWaits.amount,
        wrappedBytes = it.wrappedBytes.amount,
        wrappedAllocs = it.wrappedAllocs.amount,
    )
}

internal fun AccountHandle.readStats(): AccountStats = call(AccountStatsCall) {
    it.account.value = this@readStats.value
    send()
    AccountStats(
        path = path, // The library's text would end if another thread closed the account now.
        limitBytes = it.limitBytes.limit,
        reserveBytes = it.reserveBytes.amount,
        activeBytes = it.activeBytes.amount,
        requestedBytes = it.requestedBytes.amount,
        wrappedBytes = it.wrappedBytes.amount,
        peakActiveBytes = it.peakActiveBytes.amount,
        numAllocs = it.numAllocs.amount,
        numFrees = it.numFrees.amount,
        numOom = it.numOom.amount,
    )
}

internal fun Record.heapStats(name: String): HeapStats = HeapStats(
    name = name,
    activeBytes = HeapStatsCall.activeBytes.amount,
    requestedBytes = HeapStatsCall.requestedBytes.amount,
    reservedBytes = HeapStatsCall.reservedBytes.amount,
    cachedBytes = HeapStatsCall.cachedBytes.amount,
    peakActiveBytes = HeapStatsCall.peakActiveBytes.amount,
    peakReservedBytes = HeapStatsCall.peakReservedBytes.amount,
    peakRequestedBytes = HeapStatsCall.peakRequestedBytes.amount,
    numAllocs = HeapStatsCall.numAllocs.amount,
    numFrees = HeapStatsCall.numFrees.amount,
    numOom = HeapStatsCall.numOom.amount,
    overflowBytes = HeapStatsCall.overflowBytes.amount,
    asleepBytes = HeapStatsCall.asleepBytes.amount,
    isAsleep = HeapStatsCall.asleep.value,
    isShareable = HeapStatsCall.shareable.value,
)

internal fun Device.readResidency(countersOnly: Boolean): Residency = call(DeviceResidency) {
    it.device.value = open()
    it.countersOnly.value = countersOnly
    send()
    Residency(
        overflowBytes = it.overflowBytes.amount,
        peakOverflowBytes = it.peakOverflowBytes.amount,
        asleepBytes = it.asleepBytes.amount,
        overflowLimitBytes = it.overflowLimitBytes.amount,
        importedBytes = it.importedBytes.amount,
    )
}

private fun heapStatsAt(address: Long) = HeapStatsCall.readAt(address) { heapStats(it.name.text) }

internal fun Device.readHeaps(): List<HeapStats> = Callbacks.visit(::heapStatsAt) { context ->
    call(DeviceHeaps) {
        it.device.value = open()
        it.visitor.value = context.trampolines.invoke
        it.userContext.value = context.id
        send()
    }
}

internal fun Device.readPjrtMemoryStats(): PjrtMemoryStats = call(DeviceMemoryStats) {
    it.device.value = open()
    send()
    fun ifSet(figure: Word, isSet: Flag) = if (isSet.value) figure.value else null
    PjrtMemoryStats(
        bytesInUse = it.bytesInUse.value,
        peakBytesInUse = ifSet(it.peakBytesInUse, it.peakBytesInUseIsSet),
        numAllocs = ifSet(it.numAllocs, it.numAllocsIsSet),
        largestAllocSize = ifSet(it.largestAllocSize, it.largestAllocSizeIsSet),
        bytesLimit = ifSet(it.bytesLimit, it.bytesLimitIsSet),
        bytesReserved = ifSet(it.bytesReserved, it.bytesReservedIsSet),
        peakBytesReserved = ifSet(it.peakBytesReserved, it.peakBytesReservedIsSet),
        bytesReservableLimit = ifSet(it.bytesReservableLimit, it.bytesReservableLimitIsSet),
        largestFreeBlockBytes = ifSet(it.largestFreeBlockBytes, it.largestFreeBlockBytesIsSet),
        poolBytes = ifSet(it.poolBytes, it.poolBytesIsSet),
        peakPoolBytes = ifSet(it.peakPoolBytes, it.peakPoolBytesIsSet),
        peakAllocatedBytes = ifSet(it.peakAllocatedBytes, it.peakAllocatedBytesIsSet),
    )
}

internal fun unsigned(high: Long, low: Long): BigInteger =
    BigInteger(java.lang.Long.toUnsignedString(high)).shiftLeft(64) +
        BigInteger(java.lang.Long.toUnsignedString(low))

internal fun Device.readAccounting(): AccountingSnapshot = call(DeviceAccounting) {
    it.device.value = open()
    send()
    AccountingSnapshot(
        outstandingBytes = unsigned(0, it.outstandingBytes.value),
        releasedBytes = unsigned(it.releasedBytesHigh.value, it.releasedBytesLow.value),
    )
}

internal fun Device.readCounts(): Counts = call(DeviceCounts) {
    it.device.value = open()
    send()
    Counts(it.blocks.amount, it.blockBytes.amount, it.regions.amount, it.regionBytes.amount)
}

internal fun Device.readDriverStats(): DriverStats = call(DeviceDriverStats) {
    it.device.value = open()
    send()
    DriverStats(
        memoryCalls = it.memoryCalls.amount,
        maps = it.maps.amount,
        streamWaits = it.streamWaits.amount,
        droppedLogRecords = it.droppedLogRecords.amount,
    )
}

internal fun Device.readHolders(): List<Holder> = Callbacks.visit(Errors::holderAt) { context ->
    call(DeviceHolders) {
        it.device.value = open()
        it.visitor.value = context.trampolines.invoke
        it.userContext.value = context.id
        send()
    }
}

internal fun Device.readFailureReport(): DeviceMemoryFailureReport = call(DeviceFailureReport) {
    it.device.value = open()
    send()
    DeviceMemoryFailureReport(
        deviceOrdinal = it.deviceOrdinal.value,
        callbackInstalled = it.callbackInstalled.value,
        callbackInstallUnavailable = it.callbackInstallUnavailable.value,
        allocationFailureCount = it.allocationFailureCount.amount,
        totalFailedAllocationBytes = it.totalFailedAllocationBytes.amount,
        largestFailedAllocationBytes = it.largestFailedAllocationBytes.amount,
        trimRetryCount = it.trimRetryCount.amount,
        poolUsageObservationCount = it.poolUsageObservationCount.amount,
        lastFailedAllocationBytes = it.lastFailedAllocationBytes.amount,
        lastPoolReservedCurrentBytes = it.lastPoolReservedCurrentBytes.amount,
        lastPoolUsedCurrentBytes = it.lastPoolUsedCurrentBytes.amount,
    )
}

internal fun Device.readLastOom(): OutOfMemoryDetails? = call(DeviceLastOutOfMemory) {
    it.device.value = open()
    send()
    val error = it.error.value
    if (error == 0L) return null
    try {
        Errors.outOfMemory(error)
    } finally {
        Errors.destroy(error)
    }
}
