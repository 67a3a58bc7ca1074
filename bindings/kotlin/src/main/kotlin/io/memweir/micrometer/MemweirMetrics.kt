package io.memweir.micrometer

import io.memweir.Device
import io.memweir.MemoryStats
import io.memweir.MemweirException
import io.micrometer.core.instrument.FunctionCounter
import io.micrometer.core.instrument.Gauge
import io.micrometer.core.instrument.MeterRegistry
import io.micrometer.core.instrument.Tag
import io.micrometer.core.instrument.Tags
import io.micrometer.core.instrument.binder.BaseUnits
import io.micrometer.core.instrument.binder.MeterBinder
import java.util.concurrent.atomic.AtomicLong

/**
 * Publishes a device's statistics, tagged with `device`. Pools of the same name need [tags] that
 * tell them apart. The meters do not keep the device. Once that is closed, the gauges read NaN and
 * the counters stand still.
 */
public class MemweirMetrics @JvmOverloads constructor(
    private val device: Device,
    tags: Iterable<Tag> = emptyList(),
) : MeterBinder {
    private val tags = Tags.of("device", device.name).and(tags)

    override fun bindTo(registry: MeterRegistry) {
        fun gauge(name: String, what: String, unit: String?, read: (MemoryStats) -> Long) {
            Gauge.builder("memweir.$name", device) { it.figure(read)?.toDouble() ?: Double.NaN }
                .description(what).baseUnit(unit).tags(tags).register(registry)
        }

        fun bytes(name: String, what: String, read: (MemoryStats) -> Long) =
            gauge(name, what, BaseUnits.BYTES, read)

        fun counter(name: String, what: String, read: (Device) -> Long?) {
            val last = AtomicLong()
            FunctionCounter.builder("memweir.$name", device) {
                last.accumulateAndGet(read(it) ?: 0, ::maxOf).toDouble()
            }.description(what).tags(tags).register(registry)
        }

        fun count(name: String, what: String, read: (MemoryStats) -> Long) =
            counter(name, what) { it.figure(read) }

        bytes("device.free", "Physical memory that nobody uses") { it.deviceFreeBytes }
        bytes("device.capacity", "Physical memory of the device") { it.deviceTotalBytes }
        bytes("requested", "What the live buffers asked for") { it.requestedBytes }
        bytes("active", "Memory that cannot be given out") { it.activeBytes }
        bytes("reserved", "Physical memory held, plus wrapped memory") { it.reservedBytes }
        bytes("cached", "Reserved less active memory") { it.cachedBytes }
        bytes("wrapped", "Mapped files and adopted memory") { it.wrappedBytes }
        bytes("peak.requested", "The most requested memory") { it.peakRequestedBytes }
        bytes("peak.active", "The most active memory") { it.peakActiveBytes }
        bytes("peak.reserved", "The most reserved memory") { it.peakReservedBytes }
        gauge("wrapped.buffers", "Live mapped files and adoptions", null) { it.wrappedAllocs }
        count("allocs", "Allocations and adoptions") { it.numAllocs }
        count("frees", "Buffers that have ended") { it.numFrees }
        count("ooms", "Requests that failed for lack of memory") { it.numOom }
        count("park.waits", "Requests that waited for unfinished work") { it.numInflightParkWaits }
        counter("leaks", "Buffers that were dropped unclosed") { it.leakReport().numBuffers }
    }
}

/** Null once the device has ended, which another thread may bring about at any moment. */
private fun Device.figure(read: (MemoryStats) -> Long): Long? = try {
    read(memoryStats())
} catch (_: IllegalStateException) {
    null
} catch (_: MemweirException) {
    null
}
