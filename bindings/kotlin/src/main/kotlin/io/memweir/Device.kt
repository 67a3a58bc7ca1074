package io.memweir

import io.memweir.internal.BufferFree
import io.memweir.internal.DeviceConform
import io.memweir.internal.DeviceDestroy
import io.memweir.internal.DeviceHandle
import io.memweir.internal.DeviceResetPeakStats
import io.memweir.internal.DeviceSetBudget
import io.memweir.internal.DeviceTrim
import io.memweir.internal.HeldBuffers
import io.memweir.internal.adoptBuffer
import io.memweir.internal.allocateBuffer
import io.memweir.internal.beginRecording
import io.memweir.internal.call
import io.memweir.internal.closeDeviceHandle
import io.memweir.internal.collectIfAllowed
import io.memweir.internal.endRecording
import io.memweir.internal.limitOf
import io.memweir.internal.mapFileBuffer
import io.memweir.internal.notNegative
import io.memweir.internal.openSharedBuffer
import io.memweir.internal.propertiesStruct
import io.memweir.internal.putFreeOrder
import io.memweir.internal.readAccounting
import io.memweir.internal.readCounts
import io.memweir.internal.readDriverHeaps
import io.memweir.internal.readDriverStats
import io.memweir.internal.readFailureReport
import io.memweir.internal.readHeaps
import io.memweir.internal.readHolders
import io.memweir.internal.readLastOom
import io.memweir.internal.readMemoryStats
import io.memweir.internal.readPjrtMemoryStats
import io.memweir.internal.readResidency
import io.memweir.internal.runPasses
import io.memweir.internal.vulkanHandlesAt
import io.memweir.internal.whenDropped
import io.memweir.internal.writeSnapshot
import java.lang.ref.Reference
import java.nio.ByteBuffer
import java.nio.file.Path
import java.time.Duration
import java.util.concurrent.ConcurrentHashMap
import io.memweir.internal.DeviceInfo as InfoCall

/** A pool of memory, from [Memweir.device] or [Memweir.openDevice]. It is thread-safe. */
public class Device internal constructor(private val value: Long, public val isShared: Boolean) :
    AutoCloseable {

    // The library's text ends with the device, so nothing may end that while info() reads it.
    private val lifecycle = Any()
    private var numDestroying = 0

    /** Whether it was closed or destroyed. */
    @Volatile public var isClosed: Boolean = false
        private set

    public val name: String = info().name

    internal val handle = DeviceHandle(value, name)

    /** If so, a buffer's address cannot be kept: a caller in any language may defragment. */
    internal val movesBuffers = name.startsWith("vulkan")

    internal val isHost = name == "host"

    /** Keeps the hooks' code, to which the library's side refers only weakly. */
    internal val hooks: MutableSet<Hook> = ConcurrentHashMap.newKeySet()

    private val cleanup = handle.let { handle ->
        if (isShared) null else whenDropped(this) { handle.closeDeviceHandle(handle.value) }
    }

    /** The pool's mode, granularity, budget and block settings, and its Vulkan objects. */
    public fun info(): DeviceInfo = synchronized(lifecycle) {
        check(numDestroying == 0) { "the device $name is being destroyed" }
        call(InfoCall) {
            it.device.value = open()
            send()
            open() // A callback may have closed it on this very thread.
            DeviceInfo(
                name = it.name.text,
                mode = PoolMode.entries.getOrElse(it.mode.value - 1) { PoolMode.BLOCKS },
                fallbackReason = it.fallbackReason.textOrNull,
                hostAccessible = it.hostAccessible.value,
                granularityBytes = it.granularityBytes.amount,
                budgetBytes = it.budgetBytes.limit,
                minBlockSize = it.minBlockSize.amount,
                maxBlockSize = it.maxBlockSize.amount,
                maxBlockCount = it.maxBlockCount.amount,
                nearestMultiple = it.nearestMultiple.amount,
                vulkan = vulkanHandlesAt(it.vulkan.value),
            )
        }
    }

    /**
     * Gets a buffer, whose bytes are not cleared.
     *
     * With a stream, that stream's work may use the buffer at once; without, anyone may. The tag
     * names the holder in totals and errors.
     *
     * @throws OutOfMemoryException if there is no room, even after a collection that could help.
     * @throws java.util.concurrent.CancellationException if the thread is interrupted while it
     * waits for memory that work still uses. The thread stays interrupted.
     */
    @JvmOverloads
    public fun allocate(
        size: Long,
        alignment: Long = 256,
        stream: AnyStream? = null,
        tag: String? = null,
        account: Account? = null,
        properties: Properties? = null,
    ): Buffer = allocate(size, alignment, stream, tag, account, properties, null, null)

    /**
     * The same, from a [heap], with a time limit, or with room to grow.
     *
     * @param timeout How long to wait for memory that work still uses, in place of the device's
     * `park_timeout_ms`.
     * @param maxSize Reserves addresses for [Buffer.resize] to grow into, and no memory.
     */
    public fun allocate(
        size: Long,
        alignment: Long = 256,
        stream: AnyStream? = null,
        tag: String? = null,
        account: Account? = null,
        properties: Properties? = null,
        heap: Heap? = null,
        timeout: Duration? = null,
        maxSize: Long? = null,
    ): Buffer = allocateBuffer(
        size, alignment, stream, tag, account, properties, heap, timeout, false, maxSize,
    )!!

    /** As [allocate] with a `maxSize`, which Java cannot name. */
    @JvmOverloads
    public fun allocateGrowable(size: Long, maxSize: Long, tag: String? = null): Buffer =
        allocate(size, tag = tag, maxSize = maxSize)

    public fun allocate(size: Long, timeout: Duration): Buffer =
        allocate(size, 256, null, null, null, null, null, timeout)

    public fun allocate(size: Long, tag: String?): Buffer = allocate(size, 256, null, tag)

    public fun allocate(size: Long, stream: AnyStream?): Buffer = allocate(size, 256, stream)

    public fun allocate(size: Long, properties: Properties?): Buffer =
        allocate(size, 256, null, null, null, properties)

    /**
     * As [allocate], but gives null for lack of memory, and neither waits for unfinished work nor
     * collects garbage. Failure handlers are still asked, and a null counts as out of memory.
     */
    @JvmOverloads
    public fun tryAllocate(
        size: Long,
        alignment: Long = 256,
        stream: AnyStream? = null,
        tag: String? = null,
        account: Account? = null,
        properties: Properties? = null,
        heap: Heap? = null,
    ): Buffer? = allocateBuffer(size, alignment, stream, tag, account, properties, heap, null, true)

    public fun tryAllocate(size: Long, tag: String?): Buffer? = tryAllocate(size, 256, null, tag)

    /** The size and alignment that a request would get. Conforming them changes nothing. */
    @JvmOverloads
    public fun conform(
        size: Long,
        alignment: Long = 256,
        properties: Properties? = null,
    ): ConformedRequest = conform(size, alignment, properties, strict = false)

    /**
     * The same. With [strict] it throws if the size is beyond the device's memory, its budget or
     * its largest block, whatever is in use now.
     */
    public fun conform(
        size: Long,
        alignment: Long = 256,
        properties: Properties? = null,
        strict: Boolean,
    ): ConformedRequest = conformAt(0, size, alignment, properties, strict).second

    /** The first offset in a block, from [offset] on, at which such a request could lie. */
    @JvmOverloads
    public fun conformOffset(
        offset: Long,
        size: Long,
        alignment: Long = 256,
        properties: Properties? = null,
        strict: Boolean = false,
    ): Long = conformAt(offset, size, alignment, properties, strict).first

    /** As [Buffer.free], for the buffer that was allocated at an address, in any language. */
    @JvmOverloads
    public fun freeAddress(
        address: Long,
        stream: AnyStream? = null,
        point: Long = 0,
        afterAllWork: Boolean = false,
    ) {
        call(BufferFree) {
            it.device.value = open()
            it.address.value = address
            putFreeOrder(stream, point, afterAllWork)
            send()
        }
        Reference.reachabilityFence(stream)
        handle.closingGroups.forEach { it.endIfUnused() }
    }

    /**
     * Maps a file, or a range of it, in place. It counts as wrapped, and against no budget.
     *
     * It is read-only unless [copyOnWrite]. The file never changes, and must not be shortened while
     * it is mapped. Where a driver will not take the mapping, the bytes are uploaded instead.
     */
    @JvmOverloads
    public fun mapFile(
        path: Path,
        offset: Long = 0,
        size: Long? = null,
        copyOnWrite: Boolean = false,
        tag: String? = null,
        account: Account? = null,
    ): Buffer = mapFileBuffer(path, offset, size, copyOnWrite, tag, account)

    public fun mapFile(path: Path, account: Account): Buffer =
        mapFileBuffer(path, 0, null, false, null, account)

    public fun mapFile(path: Path, tag: String?): Buffer = mapFile(path, 0, null, false, tag)

    public fun mapFile(path: Path, offset: Long, size: Long, account: Account): Buffer =
        mapFileBuffer(path, offset, size, false, null, account)

    /**
     * Opens what another process has passed to [Buffer.share]: the same bytes, with no copy.
     *
     * It waits for the owner's earlier work, for [timeout] at most. The buffer counts as wrapped,
     * and stays valid if its owner frees it or ends.
     */
    @JvmOverloads
    public fun openShared(
        token: ByteArray,
        tag: String? = null,
        account: Account? = null,
        timeout: Duration? = null,
    ): Buffer = openSharedBuffer(token, tag, account, timeout)

    /**
     * Counts the remaining bytes of a direct ByteBuffer as wrapped, without a copy. It is held
     * until the buffer is freed and its work has finished. Then [release] runs, on any thread.
     * Nothing else, such as the close of an arena, may free that memory before.
     */
    @JvmOverloads
    public fun adopt(
        source: ByteBuffer,
        tag: String? = null,
        account: Account? = null,
        release: Runnable? = null,
    ): Buffer = adoptBuffer(source, tag, account, release)

    public fun adopt(source: ByteBuffer, account: Account): Buffer =
        adoptBuffer(source, null, account, null)

    /**
     * Makes a timeline, which the caller advances as its work finishes.
     *
     * On CUDA and Vulkan it is a CUstream or a timeline semaphore, which the pool reads by itself:
     * the caller's [nativeHandle], or else a new one. [release] runs once the stream is closed and
     * its work has finished; a caller's semaphore must last until then.
     */
    @JvmOverloads
    public fun createStream(nativeHandle: Long = 0, release: Runnable? = null): Stream =
        Stream.create(this, null, nativeHandle, release)

    /** Makes a timeline whose progress the pool can ask [wait] about. */
    @JvmOverloads
    public fun createStream(wait: StreamWait, release: Runnable? = null): Stream =
        Stream.create(this, wait, 0, release)

    /**
     * Makes a timeline as the other two do. With [inOrder] the caller promises a barrier before
     * each new buffer's first use, and a Vulkan stream reuses its own frees at once.
     */
    @JvmOverloads
    public fun createStream(
        inOrder: Boolean,
        nativeHandle: Long = 0,
        wait: StreamWait? = null,
        release: Runnable? = null,
    ): Stream = Stream.create(this, wait, nativeHandle, release, inOrder)

    /** Goes around a CUDA graph capture on a [CudaStream], so that nothing here invalidates it. */
    public fun announceCapture(): CaptureAnnouncement = CaptureAnnouncement(this)

    /** Makes a named budget. [reserve] is room set aside now, which nobody else can take. */
    @JvmOverloads
    public fun createAccount(name: String, limit: Long? = null, reserve: Long = 0): Account =
        Account.create(this, null, name, limit, reserve)

    /**
     * Sets room aside for several allocations, or throws [OutOfMemoryException] before the first.
     * Allocate from the account that is returned. The room is kept until that ends.
     */
    public fun reserve(size: Long): Account = Account.create(this, null, null, null, size)

    /**
     * Makes a heap, whose buffers lie in pages or blocks of their own. If it is [shareable], other
     * processes can open them: see [Buffer.share].
     */
    @JvmOverloads
    public fun createHeap(name: String, shareable: Boolean = false): Heap =
        Heap(this, name, shareable).also { handle.groupsChanged() }

    /** The figures of each open heap, from any language. The first is named "default". */
    public fun heaps(): List<HeapStats> = readHeaps()

    /** How much overflows into the host's memory, is asleep, or is another process's. */
    @JvmOverloads
    public fun residency(countersOnly: Boolean = false): Residency = readResidency(countersOnly)

    /** Limits reserved bytes, less wrapped and overflow, or lifts the limit with null. */
    public fun setBudget(size: Long?): Unit = call(DeviceSetBudget) {
        it.device.value = open()
        it.budgetBytes.value = limitOf(size, "the budget")
        send()
    }

    /** The same as a further limit, for one Vulkan heap alone. */
    public fun setBudget(size: Long?, driverHeap: Int): Unit = call(DeviceSetBudget) {
        it.device.value = open()
        it.budgetBytes.value = limitOf(size, "the budget")
        it.driverHeap.value = notNegative(driverHeap.toLong(), "the driver's heap").toInt()
        it.driverHeapIsSet.value = true
        send()
    }

    /** The figures of each heap of a Vulkan device, by index. Other devices have none. */
    public fun driverHeaps(): List<DriverHeap> = readDriverHeaps()

    /**
     * Empties sparse Vulkan blocks by copying movable buffers, [maxBytes] of them at most.
     *
     * It waits for the work on their streams. Images stay, and so do buffers that have a view or a
     * mapping. A moved buffer has a new address and region.
     */
    @JvmOverloads
    public fun defragment(maxBytes: Long = Long.MAX_VALUE): DefragmentationReport =
        runPasses(notNegative(maxBytes, "the most bytes to move"))

    /**
     * Gives cached memory back until [keep] is reserved, and returns the bytes that were released.
     *
     * With [idleOnly], as much stays as was active at once since the last such trim. It first drops
     * the objects of cached regions and merges free space; with a [keep] of null, only that.
     */
    @JvmOverloads
    public fun trim(keep: Long? = 0, idleOnly: Boolean = false): Long = call(DeviceTrim) {
        it.device.value = open()
        it.keepBytes.value = limitOf(keep, "the size to keep")
        it.idleOnly.value = idleOnly
        send()
        it.releasedBytes.amount
    }

    /** A full [trim], which says whether anything was given back. */
    public fun collect(): Boolean = trim() > 0

    /**
     * One consistent snapshot of the figures.
     *
     * With [countersOnly] neither the driver nor any stream is asked. The `device` fields are then
     * zero, and frees whose work has finished unnoticed still count as active.
     */
    @JvmOverloads
    public fun memoryStats(countersOnly: Boolean = false): MemoryStats =
        readMemoryStats(countersOnly)

    /**
     * The requested bytes of closed buffers that only uncollected views keep. They count as live in
     * the other figures. It looks at each of the binding's open objects.
     */
    public fun viewBytes(): Long = HeldBuffers().viewBytes(handle)

    /** Sets each peak, the accounts' and heaps' too, to its current value. */
    public fun resetPeakMemoryStats(): Unit = call(DeviceResetPeakStats) {
        it.device.value = open()
        send()
    }

    /** Starts to follow the peaks of all threads' requests, apart from the device's own peaks. */
    public fun measure(): Measurement = Measurement(this)

    public fun pjrtMemoryStats(): PjrtMemoryStats = readPjrtMemoryStats()

    public fun accountingSnapshot(): AccountingSnapshot = readAccounting()

    public fun counts(): Counts = readCounts()

    public fun driverStats(): DriverStats = readDriverStats()

    /** The live buffers by account and tag, largest first. */
    public fun holders(): List<Holder> = readHolders()

    /** Requested bytes per tag over all accounts, largest first. Null stands for no tag. */
    public fun tagTotals(): Map<String?, Long> = holders().groupBy { it.tag }
        .map { (tag, holders) -> tag to holders.sumOf { it.requestedBytes } }
        .sortedByDescending { it.second }
        .toMap()

    /** The latest request that failed for lack of memory, from any thread or language. */
    public fun lastOom(): OutOfMemoryDetails? = readLastOom()

    public fun failureReport(): DeviceMemoryFailureReport = readFailureReport()

    /**
     * Keeps the latest events, 250,000 by default. With a [path], a snapshot is written there on an
     * out-of-memory error, when the recording or the device ends, and at exit.
     */
    @JvmOverloads
    public fun startRecording(path: Path? = null, maxEvents: Long? = null): Unit =
        beginRecording(path, maxEvents)

    /** Writes the recording's file if it has one, and drops its events. */
    public fun stopRecording(): Unit = endRecording()

    /** Writes the pool's memory, buffers and recorded events, as a pickle in PyTorch's schema. */
    public fun saveSnapshot(path: Path): Unit = writeSnapshot(path)

    /** The buffers that the cleaner has freed so far. It can be read after [close] too. */
    public fun leakReport(): LeakReport = handle.leaks.report()

    /** Has [handler] called when a request is about to fail, after those that were added before. */
    public fun addFailureHandler(handler: FailureHandler): Hook = Hook.add(this, handler)

    /** Has [sink] called for each call to the driver. */
    public fun addLogSink(sink: LogSink): Hook = Hook.add(this, sink)

    /** Closes a private device; its live buffers stay usable. A shared device stays open. */
    override fun close() {
        if (isShared) return
        synchronized(lifecycle) {
            if (isClosed) return
            isClosed = true
        }
        cleanup?.disarm()
        closeDeviceHandle(value)
    }

    /**
     * Ends a private device now, with all its buffers, streams, accounts and hooks.
     *
     * It first waits for submitted work, for `park_timeout_ms` at most. It is refused, and changes
     * nothing, if that times out, or while a view of a buffer is reachable or a mapping is open.
     */
    public fun destroy(): DestroyReport {
        val report = afterCollectingIfRefused(ErrorCode.FAILED_PRECONDITION) { tryDestroy() }
        hooks.clear()
        cleanup?.disarm()
        Reference.reachabilityFence(this)
        return report
    }

    override fun toString(): String = when {
        isClosed -> "Device($name, closed)"
        isShared -> "Device($name, shared)"
        else -> "Device($name, private)"
    }

    internal fun open(): Long {
        check(!isClosed) { "use after close: the device $name is closed" }
        return value
    }

    /** Tries again if the refusal may be for the sake of something that was dropped, and was. */
    internal fun <R> afterCollectingIfRefused(code: ErrorCode, attempt: () -> R): R {
        val cleaned = handle.numCleaned.get()
        try {
            return attempt()
        } catch (refusal: MemweirException) {
            if (refusal.code != code) throw refusal
            collectIfAllowed()
            if (handle.numCleaned.get() == cleaned) throw refusal
        }
        return attempt()
    }

    private fun conformAt(
        offset: Long,
        size: Long,
        alignment: Long,
        properties: Properties?,
        strict: Boolean,
    ): Pair<Long, ConformedRequest> = call(DeviceConform) {
        it.device.value = open()
        it.size.value = notNegative(size, "the size")
        it.alignment.value = notNegative(alignment, "the alignment")
        it.properties.value = propertiesStruct(properties)
        it.offset.value = notNegative(offset, "the offset")
        it.strict.value = strict
        send()
        val request = ConformedRequest(it.conformedSize.amount, it.conformedAlignment.amount)
        it.conformedOffset.amount to request
    }

    private fun tryDestroy(): DestroyReport {
        synchronized(lifecycle) { ++numDestroying }
        try {
            return call(DeviceDestroy) {
                it.device.value = open()
                send()
                isClosed = true
                DestroyReport(it.liveBuffers.amount, it.liveBytes.amount)
            }
        } finally {
            synchronized(lifecycle) { --numDestroying }
        }
    }
}
