package io.memweir

import org.junit.jupiter.api.Assertions.assertArrayEquals
import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Assertions.assertFalse
import org.junit.jupiter.api.Assertions.assertSame
import org.junit.jupiter.api.Assertions.assertTrue
import org.junit.jupiter.api.Test
import org.junit.jupiter.api.assertThrows
import java.nio.ByteBuffer
import java.nio.ReadOnlyBufferException
import kotlin.random.Random

class BufferTest {
    @OnEveryDevice
    fun `a buffer describes itself, and is freed by use`(name: String) =
        withDevice(name) { device ->
            device.allocate(1000, alignment = 4096, tag = "keys").use {
                assertEquals(0, it.address % 4096)
                assertEquals(1000L to 1024L, it.size to it.activeBytes)
                assertEquals(name == "host", it.isHostAccessible)
                assertEquals(!name.startsWith("sim"), it.isMappable)
                assertFalse(it.isReadOnly || it.isWrapped || it.isClosed)
                assertEquals("Buffer(1000 B on $name, tag keys)", it.toString())
            }
            assertEquals(0, device.requested)
        }

    @Test
    fun `a request inherits nothing from the one before`() = withDevice("sim") { device ->
        val account = device.createAccount("model")
        val stream = device.createStream()
        account.allocate(1, GIB, stream, "keys", Properties(dedicated = true)).close()
        listOf(account, stream).forEach(AutoCloseable::close)
        val buffers = List(2000) { device.allocate(1) }
        assertEquals(listOf(Holder(null, null, 2000, 2000)), device.holders())
        buffers.forEach(Buffer::close)
    }

    @OnRealDevices
    fun `an empty buffer works like any other`(name: String) = withDevice(name) { device ->
        device.allocate(0).use {
            assertEquals(0, it.address)
            assertEquals(0, it.asByteBuffer().capacity())
            assertEquals(0, it.download().size)
            assertEquals(0, it.windows().size)
            it.upload(ByteBuffer.allocateDirect(0))
            it.map().close()
        }
    }

    @Test
    fun `a negative number is refused by name, and changes nothing`() =
        withDevice("host") { device ->
            device.allocate(10).use { buffer ->
                listOf(
                    { device.allocate(-1) },
                    { device.allocate(1, alignment = Long.MIN_VALUE) },
                    { device.conform(-1) },
                    { device.setBudget(-1) },
                    { device.trim(-1) },
                    { device.reserve(-1) },
                    { device.createAccount("a", limit = -1) },
                    { buffer.crop(-1, 1) },
                    { buffer.crop(0, -1) },
                    { buffer.asByteBuffer(0, -1) },
                    { buffer.download(-1) },
                    { buffer.upload(ByteArray(1), -1) },
                    { buffer.free(point = -1) },
                ).forEach { throwsWith<IllegalArgumentException>("must not be negative") { it() } }
                refused(ErrorCode.INVALID_ARGUMENT, "power of two") { device.allocate(1, 300) }
                assertEquals(10L to 0L, device.memoryStats().run { requestedBytes to numOom })
            }
        }

    @Test
    fun `closing twice is harmless, and any other use throws`() = withDevice("host") { device ->
        val buffer = device.allocate(10)
        val view = buffer.asByteBuffer()
        buffer.close()
        buffer.close()
        listOf(
            { buffer.address },
            { buffer.region },
            { buffer.asByteBuffer() },
            { buffer.asByteBuffer(0, 1) },
            { buffer.windows() },
            { buffer.map() },
            { buffer.flush() },
            { buffer.crop() },
            { buffer.clear() },
            { buffer.download() },
            { buffer.upload(view) },
            { buffer.retain() },
            { buffer.release() },
            { buffer.detach() },
        ).forEach { throwsWith<IllegalStateException>("use after close") { it() } }
        assertTrue(buffer.isClosed && buffer.size == 10L)
    }

    @OnEveryDevice
    fun `a second close does not take a retained reference`(name: String) =
        withDevice(name) { device ->
            val buffer = device.allocate(10)
            buffer.retain()
            buffer.retain()
            buffer.close()
            buffer.close()
            buffer.release()
            assertEquals(10L to false, device.requested to buffer.isClosed)
            buffer.release()
            assertEquals(0L to true, device.requested to buffer.isClosed)
        }

    @Test
    fun `a free that is refused leaves the buffer open`() = withDevice("sim") { device ->
        withDevice("sim") { other ->
            device.allocate(10).use { buffer ->
                other.createStream().use {
                    refused(ErrorCode.INVALID_ARGUMENT, "another device") { buffer.free(it) }
                }
                assertFalse(buffer.isClosed)
            }
            assertEquals(0, device.requested)
        }
    }

    @OnEveryDevice
    fun `a crop is bounded, and keeps its owner`(name: String) = withDevice(name) { device ->
        val buffer = device.allocate(1000)
        val inner = buffer.crop(100).use { it.crop(10, 5) }
        assertSame(buffer, inner.owner)
        assertEquals(110L to buffer.address + 110, inner.ownerOffset to inner.address)
        refused(ErrorCode.OUT_OF_RANGE, "out of bounds") { inner.crop(3, 3) }
        refused(ErrorCode.OUT_OF_RANGE, "out of bounds") { inner.crop(6) }
        buffer.close()
        assertEquals(1000, device.requested)
        inner.close()
        assertEquals(0, device.requested)
    }

    @Test
    fun `a detached buffer is freed by its address only`() = withDevice("host") { device ->
        val address = apart { device.allocate(10).use(Buffer::detach) }
        Memweir.collectGarbage()
        assertEquals(10, device.requested)
        device.freeAddress(address)
        assertEquals(0, device.requested)
        device.allocate(0).use { throwsWith<IllegalStateException>("empty") { it.detach() } }
    }

    @OnRealDevices
    fun `bytes pass between a buffer and arrays, heap buffers and direct ones`(name: String) =
        withDevice(name) { device ->
            val bytes = Random(1).nextBytes(2 * MIB.toInt() + 77)
            val kinds = listOf(ByteBuffer::allocate, ByteBuffer::allocateDirect)
            device.allocate(bytes.size + 9L, Properties(Visibility.DEVICE_ONLY)).use { buffer ->
                for (make in kinds) {
                    buffer.clear()
                    val source = make(bytes.size + 3).put(3, bytes).position(3).asReadOnlyBuffer()
                    buffer.upload(source, offset = 9)
                    assertFalse(source.hasRemaining())
                    assertArrayEquals(ByteArray(9) + bytes, buffer.download())

                    val target = make(bytes.size + 5).position(2).limit(bytes.size + 2)
                    buffer.downloadInto(target, offset = 9)
                    assertFalse(target.hasRemaining())
                    assertEquals(
                        ByteBuffer.wrap(ByteArray(2) + bytes + ByteArray(3)),
                        target.clear(),
                    )
                }
            }
        }

    @Test
    fun `a copy that does not fit changes nothing`() = withDevice("host") { device ->
        device.allocate(2 * MIB).use { buffer ->
            buffer.clear()
            val tooLong = ByteBuffer.wrap(ByteArray(2 * MIB.toInt() + 1) { 7 })
            refused(ErrorCode.OUT_OF_RANGE, "out of bounds") { buffer.upload(tooLong) }
            refused(ErrorCode.OUT_OF_RANGE) { buffer.download(Long.MAX_VALUE, Long.MAX_VALUE) }
            assertThrows<ReadOnlyBufferException> {
                buffer.downloadInto(ByteBuffer.allocateDirect(1).asReadOnlyBuffer())
            }
            assertEquals(0 to 0, tooLong.position() to buffer.download(0, 1)[0].toInt())
        }
    }
}
