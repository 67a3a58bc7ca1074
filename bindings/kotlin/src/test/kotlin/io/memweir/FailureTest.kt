package io.memweir

import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Assertions.assertNull
import org.junit.jupiter.api.Assertions.assertTrue
import org.junit.jupiter.api.Test
import org.junit.jupiter.api.assertThrows
import java.io.ByteArrayOutputStream
import java.io.ObjectInputStream
import java.io.ObjectOutputStream
import java.nio.ByteBuffer
import java.util.concurrent.LinkedBlockingQueue
import java.util.concurrent.TimeUnit

class FailureTest {
    @OnEveryDevice
    fun `running out gives the cause, and figures that add up`(name: String) =
        withDevice(name, "budget" to 64 * MIB) { device ->
            assertNull(device.lastOom())
            device.allocate(40 * MIB, "cache").use {
                val failure =
                    throwsWith<OutOfMemoryException>("cache") { device.allocate(30 * MIB) }
                assertEquals(ErrorCode.RESOURCE_EXHAUSTED, failure.code)
                assertEquals(failure.details, device.lastOom())
                with(failure.details) {
                    assertEquals(OomCause.BUDGET to name, cause to deviceName)
                    assertEquals(
                        listOf(30, 40, 64).map {
                            it * MIB
                        },
                        listOf(requestedBytes, liveBytes, budgetBytes),
                    )
                    assertEquals(reservedBytes, liveBytes + inFlightBytes + cachedBytes)
                    assertEquals(deviceTotalBytes, reservedBytes + outsideBytes + deviceFreeBytes)
                    assertEquals(listOf(Holder(null, "cache", 40 * MIB, 1)), holders)
                    assertContains(message, advice)
                }
            }
        }

    @Test
    fun `the exception can be serialised`() = withDevice("sim", "budget" to 2 * MIB) { device ->
        val failure = device.allocate(1).use {
            assertThrows<OutOfMemoryException> { device.allocate(GIB) }
        }
        val bytes = ByteArrayOutputStream().also { ObjectOutputStream(it).writeObject(failure) }
        val copy = ObjectInputStream(bytes.toByteArray().inputStream()).readObject()
        assertEquals(failure.details, (copy as OutOfMemoryException).details)
    }

    @Test
    fun `the failure report counts each request once, and saturates`() =
        withDevice("sim", "capacity" to GIB) { device ->
            assertThrows<OutOfMemoryException> { device.allocate(2 * GIB) }
            val once =
                DeviceMemoryFailureReport(0, true, false, 1, 2 * GIB, 2 * GIB, 0, 1, 2 * GIB, 0, 0)
            assertEquals(once, device.failureReport())
            repeat(2) { assertThrows<OutOfMemoryException> { device.allocate(Long.MAX_VALUE) } }
            assertEquals(Long.MAX_VALUE, device.failureReport().totalFailedAllocationBytes)
        }

    @Test
    fun `a handler may call back in, and ask for retries`() =
        withDevice("sim", "capacity" to GIB) { device ->
            val cache = MutableList(4) { device.allocate(GIB / 4) }
            val calls = ArrayList<Pair<Int, Long>>()
            device.addFailureHandler { details, retries ->
                calls += retries to details.liveBytes
                cache.removeAt(0).close()
                device.memoryStats().numOom == 0L
            }.use { device.allocate(GIB / 2).close() }
            assertEquals(listOf(0 to GIB, 1 to GIB * 3 / 4), calls)
            assertThrows<OutOfMemoryException> { device.allocate(GIB) }
            assertEquals(2, calls.size)
            cache.forEach(Buffer::close)
        }

    @Test
    fun `what a handler throws comes with the request's exception`() =
        withDevice("sim", "budget" to 0) { device ->
            val thrown = listOf(java.io.IOException("no disk"), StackOverflowError())
            for (each in thrown) device.addFailureHandler { _, _ -> throw each }
            val failure = assertThrows<OutOfMemoryException> { device.allocate(1) }
            assertEquals(thrown, failure.suppressed.toList())
        }

    @Test
    fun `what a sink or a release throws is logged`() = withDevice("host") { device ->
        val warnings = warningsOf {
            device.addLogSink { error("sink") }.use { device.allocate(1).close() }
            device.adopt(ByteBuffer.allocateDirect(1)) { error("release") }.close()
        }
        assertEquals(setOf("sink", "release"), warnings.map { it.thrown.message }.toSet())
        assertTrue(device.driverStats().droppedLogRecords > 0)
    }

    @Test
    fun `a dropped hook stays, and is called on the library's own thread`() =
        withDevice("sim-blocks", "idle_release_ms" to 1) { device ->
            val releases = LinkedBlockingQueue<Pair<LogRecord, Thread>>()
            apart<Unit> {
                device.addLogSink {
                    if (it.operation == "release_block") releases += it to Thread.currentThread()
                }
            }
            repeat(2) { Memweir.collectGarbage() }
            val address = device.allocate(GIB).use { it.address }
            val (record, thread) = releases.poll(HANG_SECONDS, TimeUnit.SECONDS)!!
            assertEquals(LogRecord("release_block", address, GIB, null), record)
            assertEquals("memweir-callback" to true, thread.name to thread.isDaemon)
        }
}
