package io.memweir

import java.io.Serializable
import java.math.BigInteger

// The values that a device reports. Each is a snapshot, and none holds any memory.

/** How a device's free and total bytes were obtained. */
public enum class MemorySource {
    UNKNOWN,
    DRIVER,
    BUDGET,
    HEAP_ESTIMATE,
    SYSTEM,
    CGROUP,
    SIMULATED,
}

/**
 * One consistent snapshot of a device: requested <= active <= reserved = active + cached.
 *
 * @property deviceFreeBytes Physical memory that nobody uses, in this pool or outside it.
 * @property activeBytes What cannot be given out: live as rounded, wrapped, or freed but in use.
 * @property requestedBytes What the live buffers asked for, wrapped ones included.
 * @property reservedBytes Physical bytes held, plus wrapped bytes.
 * @property numOom Requests that finally failed for lack of memory, budget refusals included.
 * @property numInflightParkWaits Requests whose caller waited for unfinished work.
 * @property wrappedBytes Mapped files and adopted memory. Part of active, and in no budget.
 */
public data class MemoryStats(
    val deviceFreeBytes: Long,
    val deviceTotalBytes: Long,
    val deviceMemorySource: MemorySource,
    val activeBytes: Long,
    val requestedBytes: Long,
    val reservedBytes: Long,
    val cachedBytes: Long,
    val peakActiveBytes: Long,
    val peakReservedBytes: Long,
    val peakRequestedBytes: Long,
    val numAllocs: Long,
    val numFrees: Long,
    val numOom: Long,
    val numInflightParkWaits: Long,
    val wrappedBytes: Long,
    val wrappedAllocs: Long,
)

/**
 * A device's figures under PJRT's names, with null where PJRT would say "not set". The pool's
 * reserved bytes are [poolBytes]; PJRT's [bytesReserved] is another thing.
 */
public data class PjrtMemoryStats(
    val bytesInUse: Long,
    val peakBytesInUse: Long?,
    val numAllocs: Long?,
    val largestAllocSize: Long?,
    val bytesLimit: Long?,
    val bytesReserved: Long?,
    val peakBytesReserved: Long?,
    val bytesReservableLimit: Long?,
    val largestFreeBlockBytes: Long?,
    val poolBytes: Long?,
    val peakPoolBytes: Long?,
    val peakAllocatedBytes: Long?,
)

/** The figures of an account, including the accounts below it. */
public data class AccountStats(
    val path: String,
    val limitBytes: Long?,
    val reserveBytes: Long,
    val activeBytes: Long,
    val requestedBytes: Long,
    val wrappedBytes: Long,
    val peakActiveBytes: Long,
    val numAllocs: Long,
    val numFrees: Long,
    val numOom: Long,
)

/** One heap's share of a device's figures. Wrapped memory belongs to no heap. */
public data class HeapStats(
    val name: String,
    val activeBytes: Long,
    val requestedBytes: Long,
    val reservedBytes: Long,
    val cachedBytes: Long,
    val peakActiveBytes: Long,
    val peakReservedBytes: Long,
    val peakRequestedBytes: Long,
    val numAllocs: Long,
    val numFrees: Long,
    val numOom: Long,
    val overflowBytes: Long,
    val asleepBytes: Long,
    val isAsleep: Boolean,
    val isShareable: Boolean,
)

/**
 * What of a device's memory lies elsewhere.
 *
 * @property overflowBytes The host's memory that stands in for the device's. It counts as reserved.
 * @property asleepBytes What would be active if every heap were awake, but is not.
 * @property importedBytes Other processes' buffers. They are part of the wrapped bytes.
 */
public data class Residency(
    val overflowBytes: Long,
    val peakOverflowBytes: Long,
    val asleepBytes: Long,
    val overflowLimitBytes: Long,
    val importedBytes: Long,
)

/** The buffers that share an account (by its path) and a tag. */
public data class Holder(
    val account: String?,
    val tag: String?,
    val requestedBytes: Long,
    val numBuffers: Long,
) : Serializable {
    /** So much of them lies in the host's memory. */
    public var overflowBytes: Long = 0
        internal set
}

/**
 * The buffers that were dropped unclosed, and freed by the cleaner. A crop counts with no bytes.
 *
 * @property holders Largest first. After a hundred, the rest count under no account and no tag.
 */
public data class LeakReport(
    val numBuffers: Long,
    val requestedBytes: Long,
    val holders: List<Holder>,
)

/** The ledger of physical memory: what is held, and all releases that have been proven. */
public data class AccountingSnapshot(
    val outstandingBytes: BigInteger,
    val releasedBytes: BigInteger,
)

/**
 * What the pool has asked of the driver since the device was opened.
 *
 * @property memoryCalls Calls that create, map, move, unmap or release memory.
 * @property maps Pages mapped or moved, plus blocks allocated.
 */
public data class DriverStats(
    val memoryCalls: Long,
    val maps: Long,
    val streamWaits: Long,
    val droppedLogRecords: Long,
)

/** The requests that the device itself, and not a budget, could not serve. Sums saturate. */
public data class DeviceMemoryFailureReport(
    val deviceOrdinal: Long,
    val callbackInstalled: Boolean,
    val callbackInstallUnavailable: Boolean,
    val allocationFailureCount: Long,
    val totalFailedAllocationBytes: Long,
    val largestFailedAllocationBytes: Long,
    val trimRetryCount: Long,
    val poolUsageObservationCount: Long,
    val lastFailedAllocationBytes: Long,
    val lastPoolReservedCurrentBytes: Long,
    val lastPoolUsedCurrentBytes: Long,
) {
    /** One JSON object, as the C interface gives it. */
    public fun toJson(): String = listOf(
        "device_ordinal" to deviceOrdinal,
        "callback_installed" to callbackInstalled,
        "callback_install_unavailable" to callbackInstallUnavailable,
        "allocation_failure_count" to allocationFailureCount,
        "total_failed_allocation_bytes" to totalFailedAllocationBytes,
        "largest_failed_allocation_bytes" to largestFailedAllocationBytes,
        "trim_retry_count" to trimRetryCount,
        "pool_usage_observation_count" to poolUsageObservationCount,
        "last_failed_allocation_bytes" to lastFailedAllocationBytes,
        "last_pool_reserved_current_bytes" to lastPoolReservedCurrentBytes,
        "last_pool_used_current_bytes" to lastPoolUsedCurrentBytes,
    ).joinToString(",", "{", "}") { (key, value) -> "\"$key\":$value" }
}

/**
 * Blocks and regions, without wrapped memory. In a pool of pages, each page is a block.
 *
 * @property regions Buffers that are live or in flight, but not empty ones or crops.
 */
public data class Counts(
    val blocks: Long,
    val blockBytes: Long,
    val regions: Long,
    val regionBytes: Long,
)

/** The buffers that had not been freed when a device was destroyed, and their requested bytes. */
public data class DestroyReport(val liveBuffers: Long, val liveBytes: Long)
