package io.memweir

import io.memweir.internal.unsigned
import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Assertions.assertFalse
import org.junit.jupiter.api.Assertions.assertNotEquals
import org.junit.jupiter.api.Assertions.assertNull
import org.junit.jupiter.api.Assertions.assertSame
import org.junit.jupiter.api.Assertions.assertTrue
import org.junit.jupiter.api.Test
import java.lang.ref.Reference
import java.math.BigInteger

class DeviceTest {
    @Test
    fun `the list names the devices and says why any is unavailable`() {
        val entries = Memweir.devices()
        val available = entries.filter { it.available }.map { it.name }
        assertTrue(available.containsAll(listOf("host", "sim", "sim-blocks", "vulkan:0")))
        entries.forEach { assertEquals(it.available, it.reason == null, it.name) }
    }

    @Test
    fun `a shared device is one object, which stays open and keeps its settings`() {
        val device = Memweir.device("sim", "capacity" to "4GiB")
        device.close()
        assertSame(device, Memweir.device("sim"))
        assertEquals(4 * GIB, device.memoryStats().deviceTotalBytes)
        refused(ErrorCode.FAILED_PRECONDITION, "capacity") {
            Memweir.device("sim", "capacity" to GIB)
        }
        refused(ErrorCode.FAILED_PRECONDITION, "shared") { device.destroy() }
    }

    @Test
    fun `settings reach the pool`() {
        val settings = mapOf(
            "budget" to "1GiB",
            "min_block_size" to 2 * MIB,
            "max_block_size" to "64MiB",
            "max_block_count" to 7,
            "nearest_multiple" to 512,
            "track_failures" to false,
            "mode" to null,
        )
        Memweir.openDevice("sim", settings).use { device ->
            val expected = DeviceInfo(
                "sim", PoolMode.BLOCKS, null, false, 2 * MIB, GIB, 2 * MIB, 64 * MIB, 7, 512, null,
            )
            assertEquals(expected, device.info())
            assertFalse(device.failureReport().callbackInstalled)
            assertEquals(ConformedRequest(1024, 512), device.conform(513, 512))
            device.setBudget(null)
            assertNull(device.info().budgetBytes)
        }
    }

    @Test
    fun `a bad name or setting is named in the exception`() {
        throwsWith<MemweirException>("quantum") { Memweir.openDevice("quantum") }
        throwsWith<MemweirException>("budgte") { Memweir.openDevice("host", "budgte" to 1) }
        throwsWith<MemweirException>("-1") { Memweir.openDevice("host", "budget" to -1) }
        throwsWith<IllegalArgumentException>("Double") {
            Memweir.openDevice("host", "budget" to 1.5)
        }
        throwsWith<IllegalArgumentException>("NUL") { Memweir.openDevice("host\u0000x") }
    }

    @Test
    fun `sizes are read and written as people do`() {
        assertEquals(3 * GIB / 2, Memweir.parseSize("1.5GiB"))
        refused(ErrorCode.INVALID_ARGUMENT, "lots") { Memweir.parseSize("lots") }
        throwsWith<IllegalArgumentException>("Long") { Memweir.parseSize("9223372036854775808") }
        assertEquals(
            listOf("0 B", "1000 B", "1 MiB", "-1.5 KiB", "8 EiB"),
            listOf(0, 1000, MIB - 1, -1536, Long.MAX_VALUE).map(Memweir::formatSize),
        )
    }

    @OnEveryDevice
    fun `the figures follow a buffer from its allocation to a trim`(name: String) =
        withDevice(name) { device ->
            val buffer = device.allocate(1000)
            val reserved = device.memoryStats().reservedBytes
            assertEquals(Counts(1, reserved, 1, 1024), device.counts())
            val pjrt = device.pjrtMemoryStats()
            assertEquals(
                listOf(1024L, 1024L, 1L, 1024L, reserved, reserved, null, null),
                pjrt.run {
                    listOf(bytesInUse, peakBytesInUse, numAllocs, largestAllocSize) +
                        listOf(poolBytes, peakPoolBytes, bytesReserved, peakAllocatedBytes)
                },
            )
            buffer.close()
            assertEquals(0, device.trim(keep = null))
            assertEquals(reserved, device.trim())
            assertFalse(device.collect())
            val ledger = AccountingSnapshot(BigInteger.ZERO, reserved.toBigInteger())
            assertEquals(ledger, device.accountingSnapshot())
            assertTrue(device.driverStats().run { maps == 1L && memoryCalls >= 2 })
            assertEquals(1000, device.memoryStats().peakRequestedBytes)
            device.resetPeakMemoryStats()
            assertEquals(0, device.memoryStats().peakRequestedBytes)
        }

    @Test
    fun `the ledger's two words are unsigned`() {
        assertEquals(BigInteger.TWO.pow(128) - BigInteger.ONE, unsigned(-1, -1))
        assertEquals(BigInteger.TWO.pow(64) + BigInteger.TWO, unsigned(1, 2))
    }

    @Test
    fun `holders keep their tags, however long or foreign`() = withDevice("sim") { device ->
        val long = "é重🙂".repeat(500)
        val account = device.createAccount("模型")
        val buffers =
            listOf(account.allocate(300, long), device.allocate(200, long), device.allocate(400))
        assertEquals(
            listOf(
                Holder(null, null, 400, 1),
                Holder("模型", long, 300, 1),
                Holder(null, long, 200, 1),
            ),
            device.holders(),
        )
        assertEquals(listOf(long to 500L, null to 400L), device.tagTotals().toList())
        buffers.forEach(Buffer::close)
    }

    @Test
    fun `a measurement follows its own peaks, and keeps them`() = withDevice("sim") { device ->
        device.allocate(GIB).close()
        val before = device.allocate(100)
        val measurement = device.measure()
        device.allocate(MIB).close()
        assertEquals(MIB to 0L, measurement.peakBytes to measurement.growthBytes)
        before.close()
        measurement.close()
        measurement.close()
        device.allocate(GIB).close()
        val expected =
            MeasurementStats(100, MIB + 100, 0, 256, MIB + 256, 0, 0, 0, 0, 1, 2, 0)
        val stats = measurement.stats()
        assertEquals(
            expected,
            stats.copy(startReservedBytes = 0, peakReservedBytes = 0, reservedBytes = 0),
        )
        assertTrue(stats.startReservedBytes >= GIB)
    }

    @OnRealDevices
    fun `buffers outlast their device's close, after which the device refuses`(name: String) {
        val device = Memweir.openDevice(name)
        device.allocate(3).use { buffer ->
            device.close()
            device.close()
            buffer.upload(byteArrayOf(1, 2, 3))
            assertEquals(3, buffer.asByteBuffer().get(2))
        }
        throwsWith<IllegalStateException>("is closed") { device.allocate(1) }
        throwsWith<IllegalStateException>("is closed") { device.memoryStats() }
        assertEquals("Device($name, closed)", device.toString())
    }

    @OnEveryDevice
    fun `after a destroy, everything refuses and closes quietly`(name: String) {
        val device = Memweir.openDevice(name)
        val account = device.createAccount("model")
        val stream = device.createStream()
        val buffer = account.allocate(1000)
        val others = listOf(device.addLogSink {}, device.measure())
        assertEquals(DestroyReport(1, 1000), device.destroy())
        refused(ErrorCode.INVALID_ARGUMENT, "stale") { buffer.crop() }
        refused(ErrorCode.INVALID_ARGUMENT, "stale") { stream.submit() }
        refused(ErrorCode.INVALID_ARGUMENT, "stale") { account.stats() }
        (listOf(buffer, stream, account, device) + others).forEach(AutoCloseable::close)
    }

    @OnRealDevices
    fun `a destroy is refused under a view, but not under one that was dropped`(name: String) {
        val device = Memweir.openDevice(name)
        val buffer = device.allocate(1000)
        apart {
            val slice = buffer.asByteBuffer().slice(10, 10)
            refused(ErrorCode.FAILED_PRECONDITION, "view") { device.destroy() }
            Reference.reachabilityFence(slice)
        }
        buffer.map().use { refused(ErrorCode.FAILED_PRECONDITION, "view") { device.destroy() } }
        assertEquals(DestroyReport(1, 1000), device.destroy())
        Reference.reachabilityFence(buffer)
    }

    @Test
    fun `a pool works on Vulkan objects that it is lent`() = withDevice("vulkan:0") { lender ->
        val handles = lender.info().vulkan!!
        assertNotEquals(0, handles.device)
        val device = Memweir.openDevice("vulkan:0", vulkan = handles)
        assertEquals(handles, device.info().vulkan)
        val own = Properties(ownObject = true, deviceAddress = true)
        val (shared, next, apart) = listOf(null, null, own).map { device.allocate(256, it) }
        assertEquals(shared.region.objectHandle, next.region.objectHandle)
        assertEquals(256, next.region.objectOffset - shared.region.objectOffset)
        assertNotEquals(shared.region.objectHandle, apart.region.objectHandle)
        assertTrue(apart.region.run { block != 0L && deviceAddress != 0L && objectOffset == 0L })
        apart.reclaim()
        assertEquals(2, device.destroy().liveBuffers)
        Reference.reachabilityFence(shared to next)
    }
}
