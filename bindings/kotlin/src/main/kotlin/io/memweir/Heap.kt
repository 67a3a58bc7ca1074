package io.memweir

import io.memweir.internal.Cleaner
import io.memweir.internal.Demand
import io.memweir.internal.HeapCreate
import io.memweir.internal.HeapHandle
import io.memweir.internal.HeapSleep
import io.memweir.internal.HeapStatsCall
import io.memweir.internal.HeapWake
import io.memweir.internal.call
import io.memweir.internal.closeWhenDropped
import io.memweir.internal.heapStats
import io.memweir.internal.sendInterruptibly
import io.memweir.internal.sendRequest
import java.lang.ref.Reference
import java.time.Duration

/**
 * Memory that is kept apart inside one device. Its buffers share no page or block with another
 * heap's, but do share the device's budget. Made by [Device.createHeap].
 */
public class Heap internal constructor(
    public val device: Device,
    public val name: String,
    public val isShareable: Boolean,
) : AutoCloseable {

    internal val handle = HeapHandle(create(), device.handle)
    private val cleanup = handle.closeWhenDropped(this, device.handle)

    public val isClosed: Boolean get() = handle.isClosed

    /** As [Device.allocate], from this heap. */
    @JvmOverloads
    public fun allocate(size: Long, tag: String? = null, account: Account? = null): Buffer =
        device.allocate(size, tag = tag, account = account, heap = this)

    public fun allocate(size: Long, account: Account): Buffer = allocate(size, null, account)

    /** Its share of the device's figures. */
    public fun stats(): HeapStats = call(HeapStatsCall) {
        it.heap.value = open()
        send()
        heapStats(name) // The library's text would end if another thread closed the heap now.
    }

    /**
     * Waits for the heap's work, saves its live bytes if [keep], and gives back all its memory.
     *
     * Its buffers keep their addresses, and may be closed. No GPU work may touch them until [wake].
     * If the bytes cannot be saved, or the work outlasts [timeout], the heap stays awake.
     */
    @JvmOverloads
    public fun sleep(keep: Boolean = true, timeout: Duration? = null): Unit = call(HeapSleep) {
        it.heap.value = open()
        it.discard.value = !keep
        sendInterruptibly(device, it.parking, timeout)
    }

    /**
     * Brings the memory back at the same addresses.
     *
     * @throws OutOfMemoryException if it does not fit. The heap then stays asleep.
     */
    @JvmOverloads
    public fun wake(timeout: Duration? = null) {
        val demand = Demand(device, stats().asleepBytes, null)
        call(HeapWake) {
            it.heap.value = open()
            sendRequest(demand, it.reclaim, it.reclaimContext, it.parking, timeout)
        }
    }

    /**
     * Takes no more requests. Its memory goes back, and its name is free again, once its last
     * buffer and view have ended. Closing again does nothing.
     */
    override fun close() {
        if (isClosed) return
        cleanup.disarm()
        handle.close()
        Reference.reachabilityFence(this)
    }

    override fun toString(): String = "Heap($name${if (isClosed) ", closed" else ""})"

    internal fun open(): Long {
        check(!isClosed) { "use after close: the heap $name is closed" }
        return handle.value
    }

    private fun create(): Long {
        Cleaner.help()
        return device.afterCollectingIfRefused(ErrorCode.ALREADY_EXISTS) {
            device.call(HeapCreate) {
                it.device.value = device.open()
                it.name.value = text(name)
                it.shareable.value = isShareable
                send()
                it.heap.value
            }
        }
    }
}
