package io.memweir.micrometer

import io.memweir.Device
import io.memweir.internal.AccountHandle
import io.memweir.internal.readStats
import io.micrometer.core.instrument.FunctionCounter
import io.micrometer.core.instrument.Gauge
import io.micrometer.core.instrument.Meter
import io.micrometer.core.instrument.MeterRegistry
import io.micrometer.core.instrument.Tags
import io.micrometer.core.instrument.binder.BaseUnits
import java.lang.ref.WeakReference
import java.util.concurrent.atomic.AtomicLong

/** One device's meters in one registry, which keeps this object through them. */
internal class DeviceMeters(
    device: Device,
    private val registry: MeterRegistry,
    private val tags: Tags,
) : Runnable {
    private val source = WeakReference(device)
    private val pool = device.handle
    private val heapMeters = HashMap<String, List<Meter>>()
    private val accountMeters = HashMap<AccountHandle, List<Meter>>()

    init {
        // Only these two need the driver.
        meters(tags, { it.memoryStats() }) {
            bytes("device.free", "Physical memory that nobody uses") { it.deviceFreeBytes }
            bytes("device.capacity", "Physical memory of the device") { it.deviceTotalBytes }
        }
        meters(tags, { it.memoryStats(countersOnly = true) }) {
            bytes("requested", "What the live buffers asked for") { it.requestedBytes }
            bytes("active", "Memory that cannot be given out") { it.activeBytes }
            bytes("reserved", "Physical memory held, plus wrapped memory") { it.reservedBytes }
            bytes("cached", "Reserved less active memory") { it.cachedBytes }
            bytes("wrapped", "Mapped files and adopted memory") { it.wrappedBytes }
            bytes("peak.requested", "The most requested memory") { it.peakRequestedBytes }
            bytes("peak.active", "The most active memory") { it.peakActiveBytes }
            bytes("peak.reserved", "The most reserved memory") { it.peakReservedBytes }
            gauge("wrapped.buffers", "Live mapped files and adoptions", null) { it.wrappedAllocs }
            counter("allocs", "Allocations and adoptions") { it.numAllocs }
            counter("frees", "Buffers that have ended") { it.numFrees }
            counter("ooms", "Requests that failed for lack of memory") { it.numOom }
            counter("park.waits", "Requests that waited for unfinished work") {
                it.numInflightParkWaits
            }
        }
        meters(tags, { it.residency(countersOnly = true) }) {
            bytes("overflow", "The host's memory in place of the device's") { it.overflowBytes }
            bytes("peak.overflow", "The most overflow") { it.peakOverflowBytes }
            bytes("asleep", "Buffers whose heaps are asleep") { it.asleepBytes }
            bytes("imported", "Buffers opened from other processes") { it.importedBytes }
        }
        meters(tags, { it.leakReport() }) {
            counter("leaks", "Buffers that were dropped unclosed") { it.numBuffers }
        }
        meters(tags, { it.takeUnless(Device::isClosed)?.viewBytes() }) {
            bytes("views", "Closed buffers that only uncollected views keep") { it }
        }
    }

    private val heaps = ScrapeCache { source.get()?.heaps()?.associateBy { it.name } }

    /** Adds and removes meters, to match the accounts and heaps that are open. */
    @Synchronized
    override fun run() {
        val heapNames = unlessEnded { source.get()?.heaps() }.orEmpty().map { it.name }
        follow(heapMeters, heapNames.toSet(), ::metersOfHeap)
        follow(accountMeters, pool.namedAccounts.toSet(), ::metersOfAccount)
    }

    private fun <K> follow(known: HashMap<K, List<Meter>>, open: Set<K>, add: (K) -> List<Meter>) {
        for (ended in known.keys - open) known.remove(ended)?.forEach { registry.remove(it) }
        for (new in open - known.keys) known[new] = add(new)
    }

    private fun metersOfHeap(name: String) =
        Family(tags.and("heap", name)) { meter -> heaps.get(meter)?.get(name) }.apply {
            bytes("heap.requested", "What a heap's live buffers asked for") { it.requestedBytes }
            bytes("heap.active", "A heap's memory that cannot be given out") { it.activeBytes }
            bytes("heap.reserved", "Physical memory that a heap holds") { it.reservedBytes }
            bytes("heap.peak.active", "A heap's most active memory") { it.peakActiveBytes }
            counter("heap.allocs", "A heap's allocations") { it.numAllocs }
            counter("heap.frees", "A heap's buffers that have ended") { it.numFrees }
            counter("heap.ooms", "A heap's requests that failed") { it.numOom }
        }.registered

    private fun metersOfAccount(account: AccountHandle) = meters(
        tags.and("account", account.path),
        { device -> account.takeUnless { device.isClosed }?.readStats() },
    ) {
        bytes("account.requested", "Requested in an account and below") { it.requestedBytes }
        bytes("account.active", "Active in an account and below") { it.activeBytes }
        bytes("account.wrapped", "Wrapped in an account and below") { it.wrappedBytes }
        bytes("account.peak.active", "An account's most active memory") { it.peakActiveBytes }
        bytes("account.limit", "An account's limit, or NaN") { it.limitBytes }
        bytes("account.reserve", "The room set aside for an account") { it.reserveBytes }
        counter("account.allocs", "An account's allocations") { it.numAllocs }
        counter("account.frees", "An account's buffers that have ended") { it.numFrees }
        counter("account.ooms", "An account's requests that failed") { it.numOom }
    }

    private fun <T : Any> meters(
        tags: Tags,
        read: (Device) -> T?,
        declare: Family<T>.() -> Unit,
    ): List<Meter> {
        val cache = ScrapeCache { source.get()?.let(read) }
        return Family(tags, cache::get).apply(declare).registered
    }

    /** Meters that show the fields of one snapshot. */
    private inner class Family<T : Any>(val tags: Tags, val snapshot: (meter: Any) -> T?) {
        val registered = ArrayList<Meter>()

        fun gauge(name: String, what: String, unit: String?, field: (T) -> Long?) {
            val meter = Any()
            registered += Gauge.builder("memweir.$name", this@DeviceMeters) {
                snapshot(meter)?.let(field)?.toDouble() ?: Double.NaN
            }.description(what).baseUnit(unit).tags(tags).register(registry)
        }

        fun bytes(name: String, what: String, field: (T) -> Long?) =
            gauge(name, what, BaseUnits.BYTES, field)

        fun counter(name: String, what: String, field: (T) -> Long) {
            val last = AtomicLong()
            registered += FunctionCounter.builder("memweir.$name", this@DeviceMeters) {
                last.accumulateAndGet(snapshot(last)?.let(field) ?: 0, ::maxOf).toDouble()
            }.description(what).tags(tags).register(registry)
        }
    }
}
