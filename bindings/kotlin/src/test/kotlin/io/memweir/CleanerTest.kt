package io.memweir

import io.memweir.internal.Cleanup
import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Assertions.assertFalse
import org.junit.jupiter.api.Assertions.assertTrue
import org.junit.jupiter.api.Test
import java.nio.ByteBuffer

class CleanerTest {
    @OnEveryDevice
    fun `dropping ten budgets' worth of buffers never runs out, and is reported`(name: String) =
        withDevice(name, "budget" to 64 * MIB) { device ->
            // Budgets count only the pool's bytes, whatever else the process holds.
            val other = ByteBuffer.allocateDirect(65 * MIB.toInt())
            val warnings = warningsOf {
                repeat(40) { apart<Unit> { device.allocate(16 * MIB, "careless") } }
                Memweir.collectGarbage()
            }
            val report = LeakReport(40, 640 * MIB, listOf(Holder(null, "careless", 640 * MIB, 40)))
            assertEquals(report, device.leakReport())
            assertContains(warnings.single().message, "tag: careless")
            val stats = device.memoryStats()
            assertEquals(
                listOf(0L, 0L, 40L),
                stats.run {
                    listOf(numOom, requestedBytes, numFrees)
                },
            )
            assertTrue(stats.peakReservedBytes <= 64 * MIB && other.capacity() > 64 * MIB)
            assertEquals(0, device.failureReport().trimRetryCount)
        }

    @Test
    fun `views that were dropped make room too, and are no leak`() =
        withDevice("host", "budget" to 32 * MIB) { device ->
            repeat(10) {
                apart<Unit> { device.allocate(16 * MIB).use { it.asByteBuffer().put(1) } }
            }
            assertEquals(0L to 0L, device.memoryStats().numOom to device.leakReport().numBuffers)
        }

    @Test
    fun `the cleaner's thread frees every reference, crop and mapping`() =
        withDevice("host") { device ->
            warningsOf {
                apart<Unit> { device.allocate(10).apply { repeat(2) { retain() } }.crop(1).map() }
                eventually("the buffer is not freed") {
                    System.gc()
                    device.requested == 0L && device.leakReport().numBuffers == 2L
                }
                Memweir.collectGarbage()
            }
            assertEquals(10, device.leakReport().requestedBytes)
        }

    @Test
    fun `a report of endless tags stays small`() = withDevice("sim") { device ->
        val warnings = warningsOf {
            repeat(1000) { apart<Unit> { device.allocate(1, "request-$it") } }
            Memweir.collectGarbage()
        }
        assertEquals(1000L to 101, device.leakReport().run { numBuffers to holders.size })
        assertEquals(101, warnings.size)
    }

    @Test
    fun `a dropped device is closed, though its hook refers to it`() {
        // More than a process can have at once.
        repeat(1200) { count ->
            apart<Unit> {
                val device = Memweir.openDevice("sim")
                device.addFailureHandler { _, _ -> device.collect() }
                device.createAccount("model")
                device.createStream()
                device.measure()
            }
            if (count % 400 == 399) Memweir.collectGarbage()
        }
    }

    @Test
    fun `no cleanup keeps its own object alive`() = withDevice("host") { device ->
        val cleanups = apart {
            listOf(
                Memweir.openDevice("sim"),
                device.createStream(),
                device.createAccount("model"),
                device.measure(),
                device.allocate(1).use(Buffer::map),
                Program().compile(),
            ).map { it.javaClass.getDeclaredField("cleanup").apply { isAccessible = true }.get(it) }
        }
        Memweir.collectGarbage()
        for (cleanup in cleanups) assertFalse((cleanup as Cleanup).isArmed, "$cleanup")
    }

    @Test
    fun `eight threads make a million calls in a small heap`() {
        assertEquals("done\n", runJava("-Xmx12m", "io.memweir.programs.Churn").clean())
    }

    @Test
    fun `a leak is traced to its line on request`() {
        val outcome = runJava("-Dmemweir.traceLeaks=true", "io.memweir.programs.Leak")
        assertContains(outcome.errors, "at io.memweir.programs.Leak.forget")
    }
}
