package io.memweir

import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Assertions.assertTrue
import org.junit.jupiter.api.Test
import org.junit.jupiter.api.assertThrows
import java.util.concurrent.atomic.AtomicLong

class StreamTest {
    private val Device.active get() = memoryStats().activeBytes

    @OnEveryDevice
    fun `freed memory stays active until a stream that uses it has finished`(name: String) =
        withDevice(name) { device ->
            val (compute, copy) = List(2) { device.createStream() }
            assertEquals(name == "vulkan:0", compute.nativeHandle != 0L)
            device.allocate(MIB, compute).use {
                it.recordUse(copy)
                assertEquals(1, copy.submit())
            }
            assertEquals(MIB, device.active)
            copy.advance(0)
            assertEquals(1L to 0L, copy.submitted to copy.completed)
            copy.advance()
            assertEquals(0, device.active)
            listOf(compute, copy).forEach(Stream::close)
        }

    @Test
    fun `a free waits for a point, or for all work`() = withDevice("host") { device ->
        device.createStream().use { stream ->
            stream.submit(9)
            device.allocate(MIB).free(stream, point = 4)
            device.allocate(2 * MIB).free(afterAllWork = true)
            stream.advance(3)
            assertEquals(3 * MIB, device.active)
            stream.advance(4)
            assertEquals(2 * MIB, device.active)
            stream.advance(9)
            assertEquals(0, device.active)
        }
    }

    @Test
    fun `the order of a free holds when a view ends last`() = withDevice("host") { device ->
        device.createStream().use { stream ->
            stream.submit()
            apart { device.allocate(MIB).run { asByteBuffer().also { free(stream) }.get(0) } }
            Memweir.collectGarbage()
            assertEquals(0L to MIB, device.requested to device.active)
            stream.advance()
            assertEquals(0, device.active)
        }
    }

    @Test
    fun `a closed stream can still finish its work, and nothing else`() =
        withDevice("host") { device ->
            var releases = 0
            val stream = device.createStream(release = { ++releases })
            device.allocate(MIB, stream).use { stream.submit() }
            stream.close()
            stream.close()
            throwsWith<IllegalStateException>("use after close") { stream.submit() }
            throwsWith<IllegalStateException>("use after close") { device.allocate(1, stream) }
            assertEquals(MIB to 0, device.active to releases)
            repeat(2) { stream.advance() }
            assertEquals(0L to 1, device.active to releases)
            throwsWith<IllegalStateException>("use after close") { stream.completed }
        }

    @Test
    fun `a dropped stream has finished, unless a buffer keeps it`() = withDevice("host") { device ->
        apart {
            val keeper = apart {
                val (own, user) = List(2) { device.createStream().apply { submit() } }
                device.allocate(MIB).free(own)
                device.allocate(MIB).free(user)
                device.allocate(MIB).free(device.createStream().apply { submit() })
                device.allocate(0, own).apply { crop().use { it.recordUse(user) } }
            }
            Memweir.collectGarbage()
            assertEquals(2 * MIB, device.active)
            keeper.close()
        }
        Memweir.collectGarbage()
        assertEquals(0, device.active)
    }

    @Test
    fun `the pool asks a stream when it needs memory, even a dropped one`() =
        withDevice("host", "budget" to 4 * MIB) { device ->
            val reached = AtomicLong(-1)
            apart {
                val stream = device.createStream(wait = { _, _ -> reached.get() })
                device.allocate(4 * MIB, stream).use { stream.submit() }
            }
            val failure = assertThrows<OutOfMemoryException> { device.allocate(4 * MIB) }
            assertEquals(OomCause.IN_FLIGHT, failure.oomCause)
            reached.set(1)
            device.allocate(4 * MIB).close()
        }

    @Test
    fun `a wait that throws has reached nothing`() =
        withDevice("host", "budget" to 4 * MIB) { device ->
            val stream = device.createStream(wait = { _, _ -> error("the fence is lost") })
            warningsOf {
                device.allocate(4 * MIB, stream).use { stream.submit() }
                val failure = assertThrows<OutOfMemoryException> { device.allocate(4 * MIB) }
                assertTrue(failure.suppressed.any { it.message == "the fence is lost" })
                stream.advance()
            }
            stream.close()
        }
}
