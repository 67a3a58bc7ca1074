package io.memweir

import io.memweir.micrometer.MemweirMetrics
import io.memweir.micrometer.ScrapeCache
import io.micrometer.core.instrument.Tags
import io.micrometer.core.instrument.simple.SimpleMeterRegistry
import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Assertions.assertTrue
import org.junit.jupiter.api.Test
import org.junit.jupiter.api.assertThrows

class MetricsTest {
    private val registry = SimpleMeterRegistry()

    private fun read() = registry.meters.filter { it.id.getTag("heap") == null }.associate {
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
                "views" to 0L,
                "overflow" to 0L,
                "peak.overflow" to 0L,
                "imported" to 0L, "asleep" to 0L,
            )
            assertEquals(expected.mapValues { it.value.toDouble() }, read())
        }
        device.close()
        assertEquals(Double.NaN to 2.0, read()["active"] to read()["allocs"])
    }

    private fun requestedBy(group: String) = registry.find("memweir.$group.requested").gauges()
        .associate { it.id.getTag(group) to it.value().toLong() }

    @Test
    fun `accounts and heaps have meters while they are open`() = withDevice("sim") { device ->
        val server = device.createAccount("server")
        MemweirMetrics(device).bindTo(registry)
        Memweir.collectGarbage() // Only the registry keeps the meters.
        val cache = server.createAccount("cache", limit = MIB)
        val heap = device.createHeap("weights")
        server.reserve(MIB).use {
            heap.allocate(5, cache).use {
                assertEquals(mapOf("server" to 5L, "server/cache" to 5L), requestedBy("account"))
                assertEquals(mapOf("default" to 0L, "weights" to 5L), requestedBy("heap"))
            }
        }
        listOf(cache, heap).forEach(AutoCloseable::close)
        assertEquals(mapOf("server" to 0L), requestedBy("account"))
        assertEquals(mapOf("default" to 0L), requestedBy("heap"))
        server.close()
    }

    @Test
    fun `a scrape asks the streams once, and the pool's own meters never`() =
        withDevice("host") { device ->
            var polls = 0
            device.createStream(wait = { _, _ -> 0L.also { ++polls } }).use { stream ->
                device.allocate(1, stream).use { stream.submit() }
                MemweirMetrics(device).bindTo(registry)
                polls = 0
                assertEquals(256.0 to 0, registry.get("memweir.active").gauge().value() to polls)
                registry.meters.forEach { it.measure().single().value }
                // A scrape that the machine holds up reads again for its second driver's figure.
                assertTrue(polls in 1..2, "$polls")
                stream.advance()
            }
        }

    @Test
    fun `meters share a read until one of them asks again`() {
        var reads = 0
        val cache = ScrapeCache { ++reads }
        eventually("no two meters share a read") { cache.get("a") == cache.get("b") }
        assertEquals(reads + 1, cache.get("b"))
    }
}
