package io.memweir

import io.memweir.micrometer.MemweirMetrics
import io.micrometer.core.instrument.Tags
import io.micrometer.core.instrument.simple.SimpleMeterRegistry
import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Test
import org.junit.jupiter.api.assertThrows

class MetricsTest {
    private val registry = SimpleMeterRegistry()

    private fun read() = registry.meters.associate {
        assertEquals(Tags.of("device", "sim", "pool", "serving").toList(), it.id.tags)
        it.id.name.removePrefix("memweir.") to it.measure().single().value
    }

    @Test
    fun `the meters follow the device, and survive its close`() {
        val device = Memweir.openDevice("sim", "capacity" to GIB)
        MemweirMetrics(device, Tags.of("pool", "serving")).bindTo(registry)
        device.allocate(50 * MIB + 1).close()
        device.trim()
        device.allocate(1000).use {
            repeat(3) { assertThrows<OutOfMemoryException> { device.allocate(2 * GIB) } }
            val stats = device.memoryStats()
            val expected = mapOf(
                "device.free" to GIB - stats.reservedBytes,
                "device.capacity" to GIB,
                "requested" to 1000L,
                "active" to 1024L,
                "reserved" to stats.reservedBytes,
                "cached" to stats.reservedBytes - 1024,
                "wrapped" to 0L,
                "wrapped.buffers" to 0L,
                "peak.requested" to 50 * MIB + 1,
                "peak.active" to stats.peakActiveBytes,
                "peak.reserved" to stats.peakReservedBytes,
                "allocs" to 2L,
                "frees" to 1L,
                "ooms" to 3L,
                "park.waits" to 0L,
                "leaks" to 0L,
            )
            assertEquals(expected.mapValues { it.value.toDouble() }, read())
        }
        device.close()
        assertEquals(Double.NaN to 2.0, read()["active"] to read()["allocs"])
    }
}
