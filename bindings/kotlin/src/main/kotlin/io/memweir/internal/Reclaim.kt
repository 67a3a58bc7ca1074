package io.memweir.internal

import io.memweir.Device
import java.util.concurrent.TimeUnit

// Decides whether a request that is about to fail is worth a garbage collection.

/** Collects garbage unless the user has forbidden it, and cleans what is known to be dropped. */
internal fun collectIfAllowed() {
    val isAllowed = !System.getProperty("memweir.collect").equals("false", ignoreCase = true)
    if (isAllowed) Cleaner.collect() else Cleaner.cleanDropped()
}

/** The buffers that objects on the JVM keep. Only a collection shows which are garbage. */
internal class HeldBuffers {
    private val cleanups = Cleaner.armed()
    private val roots = cleanups.mapNotNullTo(HashSet()) { it.root }

    fun bytes(counts: (BufferCleanup) -> Boolean): Long =
        roots.filter(counts).sumOf { it.requestedBytes }

    /** The bytes of the closed buffers that nothing but views keeps. */
    fun viewBytes(device: DeviceHandle): Long {
        val open = cleanups.filterNot { it.isView }.mapNotNullTo(HashSet()) { it.root }
        return bytes { it.device === device && !it.isDetached && it !in open }
    }
}

/** Spaces out a device's collections while they free nothing. */
internal class BackOff {
    private var pauseNanos = 0L
    private var pausedAt = 0L
    private var viewBytesThen = 0L

    /** A buffer that was closed under a view since is likely garbage, and ends the pause. */
    @Synchronized
    fun isPaused(viewBytes: Long): Boolean =
        pauseNanos != 0L && System.nanoTime() - pausedAt < pauseNanos && viewBytes <= viewBytesThen

    @Synchronized
    fun afterCollection(freedAny: Boolean, viewBytes: Long) {
        pauseNanos = if (freedAny) 0 else (2 * pauseNanos).coerceIn(SHORTEST, LONGEST)
        pausedAt = System.nanoTime()
        viewBytesThen = viewBytes
    }

    private companion object {
        val SHORTEST = TimeUnit.SECONDS.toNanos(1)
        val LONGEST = TimeUnit.SECONDS.toNanos(32)
    }
}

/**
 * What one request needs.
 *
 * @param size The least that it takes, or 0 if that is not known.
 * @param isOfDefaultKind True if the device's free bytes describe the memory that it asks for.
 */
internal class Demand(
    val device: Device,
    private val size: Long,
    private val account: AccountHandle?,
    private val isOfDefaultKind: Boolean = true,
) {
    // Another thread's collection may clean up first, and this one's was then not in vain.
    private val cleanedBefore = device.handle.numCleaned.get()

    /** This is the request's last resort. */
    fun reclaim() {
        val pool = device.handle
        val held = HeldBuffers()
        val viewBytes = held.viewBytes(pool)
        if (pool.backOff.isPaused(viewBytes) || !wouldHelp(held)) return Cleaner.cleanDropped()
        collectIfAllowed()
        pool.backOff.afterCollection(pool.numCleaned.get() != cleanedBefore, viewBytes)
    }

    /** True if a collection could spare the request from overflowing, or else from failing. */
    private fun wouldHelp(held: HeldBuffers): Boolean {
        if (fitsWithout(held, overflow = 0)) return true
        val overflow = device.residency(countersOnly = true).overflowLimitBytes
        return overflow != 0L && fitsWithout(held, overflow) && !fitsWithout(null, overflow)
    }

    /** True if every limit would admit the request, were all of [held] garbage. */
    private fun fitsWithout(held: HeldBuffers?, overflow: Long): Boolean {
        fun garbage(counts: (BufferCleanup) -> Boolean) = held?.bytes(counts) ?: 0

        fun fits(limit: Long?, used: Long, counts: (BufferCleanup) -> Boolean) =
            limit == null || size <= limit - (used - garbage(counts)).coerceAtLeast(0)

        val accountsAdmit = account?.lineage.orEmpty().all { level ->
            val stats = level.readStats()
            fits(stats.limitBytes, stats.requestedBytes - stats.wrappedBytes) {
                level in it.account?.lineage.orEmpty()
            }
        }
        val stats = device.memoryStats()
        val pooled = stats.requestedBytes - stats.wrappedBytes
        val budget = device.info().budgetBytes?.let { it + minOf(overflow, Long.MAX_VALUE - it) }
        val budgetAdmits = fits(budget, pooled) { it.device === device.handle }
        // Other devices may draw on the same physical memory, so their buffers count too.
        val unrequested = stats.reservedBytes - stats.requestedBytes
        val overflowRoom = (overflow - device.residency(true).overflowBytes).coerceAtLeast(0)
        val lacking = (size - stats.deviceFreeBytes).coerceAtLeast(0) - overflowRoom
        val memoryAdmits = !isOfDefaultKind ||
            stats.deviceTotalBytes == 0L ||
            lacking <= unrequested + garbage { true }
        return accountsAdmit && budgetAdmits && memoryAdmits
    }
}
