package io.memweir

import com.sun.jna.Pointer
import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Assertions.assertTrue
import org.junit.jupiter.api.Test
import org.junit.jupiter.api.assertThrows
import org.junit.jupiter.api.io.TempDir
import java.lang.ref.WeakReference
import java.nio.ByteBuffer
import java.nio.ByteOrder
import java.nio.ReadOnlyBufferException
import java.nio.file.FileSystems
import java.nio.file.Path
import kotlin.io.path.readText
import kotlin.io.path.writeText

class ViewTest {
    @OnRealDevices
    fun `views share the bytes, in native order, with positions of their own`(name: String) =
        withDevice(name) { device ->
            device.allocate(16).use { buffer ->
                val view = buffer.asByteBuffer().putLong(0).putInt(0x01020304)
                assertTrue(view.isDirect && view.order() == ByteOrder.nativeOrder())
                buffer.flush()
                buffer.invalidate()
                assertEquals(0, buffer.asByteBuffer().position())
                assertEquals(0x01020304, buffer.asByteBuffer(8, 4).getInt())
                assertEquals(view.slice(8, 4), ByteBuffer.wrap(buffer.download(8, 4)))
                refused(ErrorCode.OUT_OF_RANGE) { buffer.asByteBuffer(8, 9) }
            }
        }

    @OnRealDevices
    fun `whatever is made from a view keeps the bytes after the close`(name: String) {
        // Each makes something from a view, and gives a way to read its first bytes.
        val derivations = listOf<(ByteBuffer) -> () -> Int>(
            { view -> view::getInt },
            { view -> view.slice()::getInt },
            { view -> view.slice(4, 8).duplicate().slice(1, 4)::getInt },
            { view -> view.asReadOnlyBuffer()::getInt },
            { view -> view.asIntBuffer().slice().duplicate()::get },
            { view -> view.position(1).order(ByteOrder.BIG_ENDIAN).asIntBuffer().slice()::get },
        )
        withDevice(name) { device ->
            for (derive in derivations) {
                apart {
                    val read = apart {
                        device.allocate(MIB).use {
                            it.upload(ByteArray(16) { 7 })
                            derive(it.asByteBuffer())
                        }
                    }
                    Memweir.collectGarbage()
                    device.allocate(MIB).use(Buffer::clear)
                    device.trim()
                    assertEquals(MIB, device.requested)
                    assertEquals(0x07070707, read())
                }
                Memweir.collectGarbage()
                assertEquals(0, device.requested)
            }
            assertEquals(0, device.leakReport().numBuffers)
        }
    }

    @Test
    fun `a view outlasts a free by address, and a device that was dropped`() {
        val view = apart {
            val device = Memweir.openDevice("host")
            val buffer = device.allocate(8 * MIB)
            buffer.asByteBuffer().also { device.freeAddress(buffer.address) }
        }
        Memweir.collectGarbage()
        assertEquals(5, view.putInt(4_000_000, 5).getInt(4_000_000))
    }

    @Test
    fun `a buffer above 2 GiB is seen through windows`() = withDevice("host") { device ->
        device.allocate(2 * GIB + 10).use { buffer ->
            throwsWith<IllegalStateException>("windows()") { buffer.asByteBuffer() }
            throwsWith<IllegalArgumentException>("array") { buffer.download() }
            throwsWith<IllegalArgumentException>("positive") { buffer.windows(0) }
            val windows = buffer.windows()
            assertEquals(listOf(GIB, GIB, 10), windows.map { it.capacity().toLong() })
            windows[1].put(GIB.toInt() - 1, 1)
            windows[2].put(0, 2)
            assertEquals(listOf<Byte>(1, 2), buffer.download(2 * GIB - 1, 2).toList())
            assertEquals(2, buffer.asByteBuffer(2, Int.MAX_VALUE).get(Int.MAX_VALUE - 1))
        }
    }

    @Test
    fun `memory that the CPU cannot reach has no view`() {
        for (name in listOf("sim", "vulkan:0")) {
            withDevice(name) { device ->
                device.allocate(10, Properties(Visibility.DEVICE_ONLY)).use {
                    refused(ErrorCode.FAILED_PRECONDITION, "cannot map") { it.asByteBuffer() }
                    refused(ErrorCode.FAILED_PRECONDITION, "cannot map") { it.map() }
                }
                assertEquals(0, device.requested)
            }
        }
    }

    @OnRealDevices
    fun `a mapping keeps the bytes until its own close`(name: String) = withDevice(name) { device ->
        val mapping = device.allocate(8).use(Buffer::map)
        Pointer(mapping.address).setInt(4, 42)
        assertEquals(8, device.requested)
        assertEquals(42, apart { mapping.asByteBuffer(4).getInt() })
        Memweir.collectGarbage()
        mapping.close()
        mapping.close()
        assertEquals(0, device.requested)
        throwsWith<IllegalStateException>("use after close") { mapping.address }
    }

    @Test
    fun `a mapped file is read-only or a private copy`(@TempDir folder: Path) =
        withDevice("host", "budget" to 0) { device ->
            val file = folder.resolve("the weights.bin").apply { writeText("header:payload") }
            device.mapFile(file, offset = 7, tag = "weights").use {
                assertTrue(it.isReadOnly && it.isWrapped)
                assertEquals(7L to 1L, device.memoryStats().run { wrappedBytes to wrappedAllocs })
                val views = listOf(it.asByteBuffer(), it.asByteBuffer(), it.asByteBuffer(0, 7)) +
                    it.map().use(Mapping::asByteBuffer)
                for (view in views) {
                    assertEquals(ByteBuffer.wrap("payload".toByteArray()), view)
                    assertEquals(ByteOrder.nativeOrder(), view.order())
                    assertThrows<ReadOnlyBufferException> { view.put(0, 1) }
                }
                throwsWith<MemweirException>("read-only") { it.upload(ByteArray(1)) }
            }
            device.mapFile(file, size = 6, copyOnWrite = true).use {
                it.asByteBuffer().put('H'.code.toByte())
                assertEquals("Header", it.download().decodeToString())
            }
            assertEquals("header:payload", file.readText())
        }

    @Test
    fun `a file that cannot be mapped is named`(@TempDir folder: Path) =
        withDevice("host") { device ->
            refused(ErrorCode.NOT_FOUND, "absent.bin") {
                device.mapFile(folder.resolve("absent.bin"))
            }
            throwsWith<MemweirException>("$folder") { device.mapFile(folder) }
            FileSystems.newFileSystem(placeOf(Device::class.java)).use { jar ->
                throwsWith<IllegalArgumentException>("not a file of the operating system") {
                    device.mapFile(jar.getPath("META-INF/MANIFEST.MF"))
                }
            }
        }

    @Test
    fun `adopted memory is held until its buffer and views end`() = withDevice("host") { device ->
        throwsWith<IllegalArgumentException>("direct") { device.adopt(ByteBuffer.allocate(1)) }
        var releases = 0
        val source = apart {
            val (view, source) = apart {
                val source = ByteBuffer.allocateDirect(100).put(40, 9).position(40)
                device.adopt(source) {
                    ++releases
                }.use { it.asByteBuffer() to WeakReference(source) }
            }
            Memweir.collectGarbage()
            assertTrue(source.get() != null && releases == 0)
            assertEquals(60L to 9.toByte(), device.memoryStats().wrappedBytes to view.get(0))
            source
        }
        repeat(2) { Memweir.collectGarbage() }
        assertEquals(1 to null, releases to source.get())
    }
}
