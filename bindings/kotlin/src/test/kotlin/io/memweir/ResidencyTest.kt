package io.memweir

import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Assertions.assertTrue
import org.junit.jupiter.api.Test
import org.junit.jupiter.api.assertThrows

class ResidencyTest {
    private val mib = 1L shl 20

    @Test
    fun `overflow shows in the figures, the holders and the error`() {
        Memweir.openDevice("sim", "capacity" to "16MiB", "overflow" to "8MiB").use { device ->
            device.allocate(20 * mib, "batch").use { buffer ->
                assertEquals(4 * mib, buffer.overflowBytes)
                assertEquals(Residency(4 * mib, 4 * mib, 0, 8 * mib, 0), device.residency())
                assertEquals(4 * mib, device.holders().single().overflowBytes)
                val failure = assertThrows<OutOfMemoryException> { device.allocate(6 * mib) }
                assertEquals(10 * mib, failure.details.overflowNeededBytes)
            }
            assertEquals(0, device.residency().overflowBytes)
        }
    }

    @Test
    fun `a view works while its heap sleeps, and a wake that failed can be tried again`() {
        Memweir.openDevice("host", "budget" to "16MiB").use { device ->
            device.createHeap("weights").use { heap ->
                heap.allocate(10 * mib).use { buffer ->
                    buffer.withByteBuffer { view ->
                        view.putInt(0, 7)
                        heap.sleep()
                        assertEquals(7, view.getInt(0))
                    }
                    assertTrue(buffer.isAsleep && heap.stats().isAsleep)
                    assertThrows<MemweirException> { heap.allocate(1) }
                    device.allocate(10 * mib).use {
                        assertThrows<OutOfMemoryException> { heap.wake() }
                    }
                    heap.wake()
                    assertEquals(7, buffer.withByteBuffer { it.getInt(0) })
                }
            }
        }
    }

    @Test
    fun `a buffer grows under its views, and does not shrink under one`() =
        withDevice("host") { device ->
            device.allocate(4, maxSize = 1024 * mib).use { buffer ->
                val early = buffer.asByteBuffer().putInt(0, 7)
                buffer.resize(5 * mib)
                buffer.withByteBuffer { view ->
                    assertEquals(7 to 5 * mib, view.getInt(0) to view.capacity().toLong())
                    assertThrows<MemweirException> { buffer.resize(4) }
                }
                buffer.resize(8)
                assertEquals(7 to 8, early.getInt(0) to buffer.asByteBuffer().capacity())
                assertEquals(1024 * mib, buffer.maxSize)
                // The next request must not inherit the room to grow from the reused frame.
                device.allocate(4).use { assertEquals(null, it.maxSize) }
            }
        }

    @Test
    fun `a request that needs the overflow of a dropped buffer collects it`() =
        withDevice("sim", "budget" to 8 * MIB, "overflow" to 16 * MIB, "warn_overflow" to false) {
            warningsOf {
                apart { it.allocate(20 * MIB).size }
                it.allocate(20 * MIB).close()
            }
            assertEquals(0, it.memoryStats().numOom)
        }
}
