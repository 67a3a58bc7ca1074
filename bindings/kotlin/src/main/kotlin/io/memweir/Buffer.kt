package io.memweir

import io.memweir.internal.BufferCleanup
import io.memweir.internal.BufferClear
import io.memweir.internal.BufferDownload
import io.memweir.internal.BufferFree
import io.memweir.internal.BufferInfo
import io.memweir.internal.BufferRecordUse
import io.memweir.internal.BufferResize
import io.memweir.internal.BufferRetain
import io.memweir.internal.BufferUpload
import io.memweir.internal.Cleaner
import io.memweir.internal.Demand
import io.memweir.internal.Export
import io.memweir.internal.Frame
import io.memweir.internal.HAS_SEGMENTS
import io.memweir.internal.RegionStruct
import io.memweir.internal.SharedSegment
import io.memweir.internal.Transfer
import io.memweir.internal.Window
import io.memweir.internal.call
import io.memweir.internal.cropHandle
import io.memweir.internal.export
import io.memweir.internal.freeHandle
import io.memweir.internal.freshView
import io.memweir.internal.lend
import io.memweir.internal.mapHandle
import io.memweir.internal.notNegative
import io.memweir.internal.ownBuffer
import io.memweir.internal.putFreeOrder
import io.memweir.internal.putStream
import io.memweir.internal.sendRequest
import io.memweir.internal.shareBuffer
import io.memweir.internal.syncHandle
import io.memweir.internal.transfer
import java.lang.ref.Reference
import java.lang.ref.WeakReference
import java.nio.ByteBuffer
import java.nio.ReadOnlyBufferException
import java.time.Duration

/**
 * Memory of a device, or a crop of it. It is thread-safe, though its bytes are the caller's to
 * guard. If it is dropped unclosed, the cleaner frees it and counts it in [Device.leakReport].
 */
public class Buffer internal constructor(
    public val device: Device,
    handle: Long,
    size: Long,
    private val start: Long,
    public val tag: String?,
    private val account: Account?,
    private val stream: AnyStream?,
    private val heap: Heap? = null,
    private val root: Buffer? = null,
    private val isPlainMemory: Boolean = false,
) : AutoCloseable {
    /** As requested. It can be read after [close] too. */
    @Volatile public var size: Long = size
        private set

    private val cleanup = BufferCleanup(
        owner = this,
        handle = handle,
        device = device.handle,
        account = account?.handle,
        heap = heap?.handle,
        tag = tag,
        requestedBytes = if (root == null) size else 0,
        cropOf = root?.rootCleanup,
    )

    // Like the account, heap and stream, these must not be cleaned while the buffer lives.
    private var otherStreams: List<Stream>? = null

    @Volatile private var wholeView: WholeView? = null

    @Volatile private var segment: SharedSegment? = null

    private class WholeView(root: ByteBuffer, val isReadOnly: Boolean) :
        WeakReference<ByteBuffer>(root)

    init {
        cleanup.armInThreadCache(this)
    }

    /** Whether its last reference has been dropped. */
    public val isClosed: Boolean get() = !cleanup.isLive

    /**
     * Valid only while the buffer is open, and reachable. It is a pointer for the CPU if
     * [isHostAccessible], and on Vulkan it only names the buffer, until that is moved.
     */
    public val address: Long
        get() = if (device.movesBuffers) info { it.address.value } else start.also { open() }

    /** As rounded: its share of the device's active bytes. 0 for a crop. */
    public val activeBytes: Long get() = info { it.activeBytes.amount }

    /** The most that it can be resized to, or null. */
    public val maxSize: Long? get() = info { it.maxSize.amount }.takeIf { it != 0L }

    /** So much of its owner lies in the host's memory. */
    public val overflowBytes: Long get() = info { it.overflowBytes.amount }

    public val isAsleep: Boolean get() = info { it.asleep.value }

    public val isHostAccessible: Boolean get() = info { it.hostAccessible.value }

    public val isMappable: Boolean get() = info { it.mappable.value }

    public val isReadOnly: Boolean get() = info { it.readOnly.value }

    /** Adopted in place, and not taken from the pool. */
    public val isWrapped: Boolean get() = info { it.wrapped.value }

    /** A crop's root, or else this buffer. */
    public val owner: Buffer get() = root ?: this

    public val ownerOffset: Long get() = info { it.ownerOffset.amount }

    public val region: Region
        get() = call(BufferInfo) {
            val region = struct(RegionStruct)
            it.buffer.value = open()
            it.region.value = region.address
            send()
            with(region) {
                Region(
                    block = RegionStruct.block.value,
                    blockOffset = RegionStruct.blockOffset.value,
                    objectHandle = RegionStruct.`object`.value,
                    objectOffset = RegionStruct.objectOffset.value,
                    deviceAddress = RegionStruct.deviceAddress.value,
                    memoryType = RegionStruct.memoryType.value,
                )
            }
        }

    /**
     * Runs [block] with a direct ByteBuffer over all its bytes, in the machine's byte order, and
     * keeps nothing afterwards. The bytes last for the block even if the buffer is closed in it.
     *
     * The view is for this thread, and neither it nor its slices may be used after the block. From
     * JDK 22 on, that throws. Before, only `-Dmemweir.checkViews=true` makes that safe.
     */
    public fun <R> withByteBuffer(block: (ByteBuffer) -> R): R =
        withByteBuffer(0, sizeOfWholeView(), block)

    /** As [withByteBuffer], over a part of a buffer of any size. */
    public fun <R> withByteBuffer(offset: Long, size: Int, block: (ByteBuffer) -> R): R =
        exportPart(open(), offset, size.toLong()).lend(size, rootCleanup, block)

    /**
     * A `java.lang.foreign.MemorySegment` over all its bytes, for any thread. It ends when the
     * buffer does, and then throws on each use. It needs JDK 22 or later.
     *
     * @param S `MemorySegment`, which a jar for JDK 17 cannot name.
     */
    public fun <S : Any> asMemorySegment(): S {
        if (!HAS_SEGMENTS) throw UnsupportedOperationException("a MemorySegment needs JDK 22")
        val shared = synchronized(cleanup) {
            val handle = open()
            val whole = size
            segment?.takeIf { it.size == whole }
                ?: SharedSegment(export(handle, 0, whole, rootCleanup), whole, rootCleanup, segment)
                    .also { segment = it }
        }
        // A close on another thread may have come too early to see it.
        if (isClosed) shared.end()
        @Suppress("UNCHECKED_CAST")
        return shared.segment as S
    }

    /**
     * A direct ByteBuffer over all its bytes, in the machine's byte order. That, and each slice or
     * duplicate of it, keeps the memory until it is garbage collected, even after [close].
     */
    public fun asByteBuffer(): ByteBuffer {
        val handle = open()
        val known = wholeView
        val root = known?.get()?.takeIf { it.capacity().toLong() == size }
        if (root != null) return root.freshView(known.isReadOnly)
        val window = window(handle, 0, sizeOfWholeView())
        wholeView = WholeView(window.root, window.isReadOnly)
        return window.root.freshView(window.isReadOnly)
    }

    /** As [asByteBuffer], over a part of a buffer of any size. */
    public fun asByteBuffer(offset: Long, size: Int): ByteBuffer =
        window(open(), offset, size).run { root.freshView(isReadOnly) }

    /** All its bytes in order, as views of [windowSize] bytes each but for the last. */
    @JvmOverloads
    public fun windows(windowSize: Int = 1 shl 30): List<ByteBuffer> {
        require(windowSize > 0) { "the window size must be positive, but is $windowSize" }
        open()
        return (0 until size step windowSize.toLong()).map { offset ->
            asByteBuffer(offset, minOf(size - offset, windowSize.toLong()).toInt())
        }
    }

    /** Gives the CPU a pointer. Memory that is not coherent is invalidated, and later flushed. */
    public fun map(): Mapping = size.let { Mapping(this, export(open(), 0, it, rootCleanup), it) }

    /** For a view of memory that is not coherent: lets the device see the CPU's writes. */
    public fun flush(): Unit = sync(invalidate = false)

    /** For a view of memory that is not coherent: lets the CPU see the device's writes. */
    public fun invalidate(): Unit = sync(invalidate = true)

    /** Copies the remaining bytes of [source] in, and consumes them. No work may be using them. */
    @JvmOverloads
    public fun upload(source: ByteBuffer, offset: Long = 0): Unit =
        copy(BufferUpload, source, offset)

    @JvmOverloads
    public fun upload(source: ByteArray, offset: Long = 0): Unit =
        upload(ByteBuffer.wrap(source), offset)

    /** Fills the remaining bytes of [target], and moves its position past them. */
    @JvmOverloads
    public fun downloadInto(target: ByteBuffer, offset: Long = 0) {
        if (target.isReadOnly) throw ReadOnlyBufferException()
        copy(BufferDownload, target, offset)
    }

    @JvmOverloads
    public fun downloadInto(target: ByteArray, offset: Long = 0): Unit =
        downloadInto(ByteBuffer.wrap(target), offset)

    /** A copy of a range, by default all that follows [offset]. */
    @JvmOverloads
    public fun download(offset: Long = 0, size: Long = restAfter(offset)): ByteArray {
        checkRange(offset, size)
        require(size <= LARGEST_ARRAY) { "$size bytes do not fit in an array: download a range" }
        return ByteArray(size.toInt()).also { downloadInto(it, offset) }
    }

    /** Sets its bytes to zero, on the same terms as an upload. */
    public fun clear(): Unit = call(BufferClear) {
        it.buffer.value = open()
        send()
    }

    /** A buffer over a part, which keeps the memory until it is closed, and counts in no figure. */
    @JvmOverloads
    public fun crop(offset: Long = 0, size: Long = restAfter(offset)): Buffer {
        val crop = cropHandle(open(), offset, size, exported = false)
        return device.ownBuffer(crop, tag, account, root = owner)
    }

    /**
     * Declares that a further stream uses the buffer, so that its free waits for that stream too.
     * With [wait], that stream's later work also waits for the work so far on the buffer's own.
     */
    @JvmOverloads
    public fun recordUse(stream: AnyStream, wait: Boolean = false) {
        call(BufferRecordUse) {
            it.buffer.value = open()
            putStream(stream, it.stream, it.nativeStream)
            it.wait.value = wait
            send()
        }
        if (stream is Stream) owner.keep(stream)
    }

    /**
     * Grows or shrinks in place, up to [maxSize]. Views stay valid, and stop it shrinking: those of
     * [asByteBuffer] until they are collected, and [asMemorySegment] for good.
     *
     * @throws OutOfMemoryException if there is no room. The buffer is then as it was.
     */
    @JvmOverloads
    public fun resize(size: Long, timeout: Duration? = null) {
        val growth = (notNegative(size, "the size") - this.size).coerceAtLeast(0)
        call(BufferResize) {
            it.buffer.value = open()
            it.size.value = size
            val demand = Demand(device, growth, account?.handle)
            sendRequest(demand, it.reclaim, it.reclaimContext, it.parking, timeout)
        }
        // Another thread may have resized it again meanwhile.
        synchronized(cleanup) {
            this.size = info { it.size.amount }
            cleanup.requestedBytes = this.size
        }
    }

    /** A token for [Device.openShared] in another process. Its heap must be shareable. */
    public fun share(): ByteArray = shareBuffer(open())

    /** Adds a reference, which takes one [release]. */
    public fun retain() {
        call(BufferRetain) {
            it.buffer.value = open()
            send()
        }
        if (cleanup.addReference()) return
        freeHandle(cleanup.handle, rootCleanup)
        throw closed()
    }

    /** Drops a reference. Unlike [close], it does so each time, and throws if there is none. */
    public fun release(): Unit = free()

    /**
     * As [release]. The bytes are reused after the work submitted so far on the buffer's stream, on
     * those of [recordUse], and on [stream], which need only reach [point] if that is given.
     */
    @JvmOverloads
    public fun free(stream: AnyStream? = null, point: Long = 0, afterAllWork: Boolean = false) {
        dropReference { putFreeOrder(stream, point, afterAllWork) }
        Reference.reachabilityFence(stream)
    }

    /** As [release], but the buffer's own VkBuffer is destroyed instead of cached. */
    public fun reclaim(): Unit = dropReference { BufferFree.reclaim.value = true }

    /** Gives up ownership, and returns the address: for [Device.freeAddress], or C code to free. */
    public fun detach(): Long {
        check(root == null && size > 0 && !isWrapped) {
            "cannot detach a crop, or an empty, mapped or adopted buffer: " +
                "it could not be freed by its address"
        }
        if (cleanup.takeAllReferences() == 0) throw closed()
        cleanup.isDetached = true
        cleanup.disarm()
        segment?.end()
        Reference.reachabilityFence(this)
        return start
    }

    /** Drops the reference that the buffer began with. Closing again does nothing. */
    override fun close() {
        val references = cleanup.takeReferenceOnce()
        if (references == 0) return
        if (references == 1) cleanup.disarm()
        freeHandle(cleanup.handle, rootCleanup)
        if (references == 1) segment?.end()
    }

    override fun toString(): String {
        val place = "${Memweir.formatSize(size)} on ${device.name}"
        return listOfNotNull(place, tag?.let { "tag $it" }, "closed".takeIf { isClosed })
            .joinToString(prefix = "Buffer(", postfix = ")")
    }

    internal fun open(): Long = if (cleanup.isLive) cleanup.handle else throw closed()

    internal val rootCleanup: BufferCleanup get() = cleanup.root

    private fun sizeOfWholeView(): Int {
        open()
        check(size <= Int.MAX_VALUE) {
            "a ByteBuffer holds less than 2 GiB, and this buffer has $size bytes: " +
                "give an offset and a size, or use windows() or asMemorySegment()"
        }
        return size.toInt()
    }

    private fun closed() = IllegalStateException("use after close: the buffer was already freed")

    private inline fun dropReference(order: Frame.() -> Unit): Unit = call(BufferFree) {
        it.buffer.value = cleanup.handle
        order()
        val references = cleanup.takeReference()
        if (references == 0) throw closed()
        try {
            send()
        } catch (refusal: MemweirException) {
            cleanup.putReferenceBack()
            throw refusal
        }
        if (references == 1) cleanup.disarm()
        if (references == 1) segment?.end()
        cleanup.endClosedGroups()
    }

    private inline fun <R> info(read: Frame.(BufferInfo) -> R): R = call(BufferInfo) {
        it.buffer.value = open()
        send()
        read(it)
    }

    /** Plain memory is writable at its address, so the library need not be asked to map it. */
    private fun exportPart(handle: Long, offset: Long, size: Long): Export {
        if (!isPlainMemory) return export(handle, offset, size, rootCleanup)
        Cleaner.help()
        val crop = cropHandle(handle, offset, size, exported = true)
        return Export(crop, start + offset, isReadOnly = false)
    }

    private fun window(handle: Long, offset: Long, size: Int) =
        Window(exportPart(handle, offset, size.toLong()), size, rootCleanup)

    // The library syncs a handle that is mapped, and each view's mapping is its own.
    private fun sync(invalidate: Boolean) {
        val crop = cropHandle(open(), 0, size, exported = false)
        try {
            mapHandle(crop)
            syncHandle(crop, invalidate)
        } finally {
            freeHandle(crop, rootCleanup)
        }
    }

    private fun copy(direction: Transfer, host: ByteBuffer, offset: Long) {
        val bytes = host.slice()
        checkRange(offset, bytes.capacity().toLong())
        transfer(direction, open(), offset, bytes)
        host.position(host.limit())
    }

    private fun restAfter(offset: Long) = (size - offset).coerceIn(0, size)

    private fun checkRange(offset: Long, length: Long) {
        open()
        if (notNegative(offset, "the offset") <= size - notNegative(length, "the size")) return
        throw MemweirException(
            ErrorCode.OUT_OF_RANGE,
            "out of bounds: $length bytes at offset $offset of a buffer of $size bytes",
        )
    }

    private fun keep(stream: Stream) = synchronized(cleanup) {
        val known = otherStreams.orEmpty()
        if (stream !in known) otherStreams = known.filterNot { it.isClosed } + stream
    }

    private companion object {
        const val LARGEST_ARRAY = Int.MAX_VALUE - 8
    }
}
