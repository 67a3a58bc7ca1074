package io.memweir

import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Test
import java.util.concurrent.CyclicBarrier
import java.util.concurrent.atomic.AtomicReference

class RaceTest {
    /** Whoever loses a race with a close gets one of two exceptions. */
    private fun unlessClosed(use: () -> Unit) {
        try {
            use()
        } catch (loss: IllegalStateException) {
            assertContains(loss.message, "close")
        } catch (loss: MemweirException) {
            assertEquals(ErrorCode.INVALID_ARGUMENT, loss.code, loss.message)
        }
    }

    @OnRealDevices
    fun `a close may race with any use of a buffer`(name: String) = withDevice(name) { device ->
        fun filled() = device.allocate(4096).apply { upload(ByteArray(4096) { 7 }) }
        val current = AtomicReference(filled())
        val uses = listOf<(Buffer) -> Unit>(
            { assertEquals(7, it.asByteBuffer().get(4095)) },
            { assertEquals(7, it.download()[4095]) },
            {
                it.crop(1).use { crop ->
                    assertEquals(7, crop.map().use(Mapping::asByteBuffer).get())
                }
            },
            { it.retain().also { _ -> it.release() } },
            { it.close() },
            {
                current.getAndSet(filled()).close()
                device.allocate(4096).use(Buffer::clear)
            },
        )
        inParallel(4) { thread ->
            repeat(6000) { step ->
                unlessClosed { uses[(thread + step) % uses.size](current.get()) }
            }
        }
        current.get().close()
        Memweir.collectGarbage()
        assertEquals(0L to 0L, device.requested to device.leakReport().numBuffers)
    }

    @Test
    fun `a close may race with any use of a device`() {
        val devices = List(200) { Memweir.openDevice("sim") }
        val together = CyclicBarrier(3)
        inParallel(3) { thread ->
            for (device in devices) {
                together.await()
                unlessClosed {
                    when (thread) {
                        0 -> device.close()
                        1 -> repeat(20) { assertEquals("sim", device.info().name) }
                        else -> device.createAccount("a").use { it.allocate(1).close() }
                    }
                }
            }
        }
    }

    @Test
    fun `more threads than frames can be inside the library at once`() =
        withDevice("sim", "capacity" to GIB) { device ->
            val threads = 200
            val allInside = CyclicBarrier(threads)
            val streams = List(threads) {
                device.createStream(release = {
                    allInside.await()
                    device.allocate(it + 1L, "thread $it").use { own ->
                        assertEquals(it + 1L, own.size)
                    }
                })
            }
            inParallel(threads) { streams[it].close() }
            assertEquals(threads.toLong(), device.memoryStats().numFrees)
        }
}
