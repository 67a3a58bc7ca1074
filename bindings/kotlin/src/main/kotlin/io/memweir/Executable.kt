package io.memweir

import io.memweir.internal.Errors
import io.memweir.internal.ExecutableAllocation
import io.memweir.internal.ExecutableDestroy
import io.memweir.internal.ExecutableGetCompiledMemoryStats
import io.memweir.internal.ExecutableInfo
import io.memweir.internal.Loader
import io.memweir.internal.call
import io.memweir.internal.whenDropped
import java.lang.ref.Reference
import java.util.Collections
import java.util.concurrent.atomic.AtomicBoolean

/**
 * What a program needs, under PJRT's names. A buffer in the host space counts in the host's field
 * instead. The device needs code + argument + output - alias + temp.
 *
 * @property aliasSizeInBytes Outputs that take over an argument, and so count in both.
 * @property peakMemoryInBytes The largest sum of live device buffers, without packing loss.
 */
public data class CompiledMemoryStats(
    val generatedCodeSizeInBytes: Long,
    val argumentSizeInBytes: Long,
    val outputSizeInBytes: Long,
    val aliasSizeInBytes: Long,
    val tempSizeInBytes: Long,
    val hostGeneratedCodeSizeInBytes: Long,
    val hostArgumentSizeInBytes: Long,
    val hostOutputSizeInBytes: Long,
    val hostAliasSizeInBytes: Long,
    val hostTempSizeInBytes: Long,
    val peakMemoryInBytes: Long,
)

/** Whether the device's arena is within the capacity that was asked for, if any was. */
public enum class Verdict {
    FITS,

    /** Proven. */
    DOES_NOT_FIT,

    /** No plan that fits was found within the limits. */
    UNDECIDED,
}

/** One piece of memory of an executable. An arena's kind is [BufferKind.TEMPORARY]. */
public data class Allocation(
    val kind: BufferKind,
    val space: MemorySpace,
    val size: Long,
    val alignment: Long,
    val donated: Boolean,
)

/** Where a program's buffer lies. [allocation] is an index of [Executable.allocations]. */
public data class Placement(val allocation: Int, val offset: Long, val size: Long)

/** A program in which each buffer has its place. It never changes, and has no device. */
public class Executable internal constructor(
    private val handle: Long,
    private val indices: Map<String, Int>,
    private val sizes: LongArray,
    private val kinds: List<BufferKind>,
) : AutoCloseable {
    private val isClosed = AtomicBoolean()
    private val cleanup = handle.let { handle -> whenDropped(this) { destroy(handle) } }
    private val bufferAllocations = IntArray(sizes.size)
    private val bufferOffsets = LongArray(sizes.size)

    public val arenaBytes: Long

    /** Proven: no plan has a smaller arena. */
    public val lowerBoundBytes: Long
    public val hostArenaBytes: Long
    public val hostLowerBoundBytes: Long

    /** Both arenas are at their bounds. */
    public val isOptimal: Boolean
    public val verdict: Verdict

    /** The steps that were taken, as a work limit counts them. */
    public val work: Long
    public val allocations: List<Allocation>

    init {
        val numAllocations: Int
        call(ExecutableInfo) {
            val allocations = scratch(8 * sizes.size)
            val offsets = scratch(8 * sizes.size)
            it.executable.value = handle
            it.bufferAllocations.value = allocations.address
            it.bufferOffsets.value = offsets.address
            it.bufferCapacity.value = sizes.size.toLong()
            send()
            for (index in sizes.indices) {
                bufferAllocations[index] = allocations[index].toInt()
                bufferOffsets[index] = offsets[index]
            }
            arenaBytes = it.arenaBytes.amount
            lowerBoundBytes = it.lowerBoundBytes.amount
            hostArenaBytes = it.hostArenaBytes.amount
            hostLowerBoundBytes = it.hostLowerBoundBytes.amount
            isOptimal = it.optimal.value
            verdict = Verdict.entries.getOrElse(it.verdict.value) { Verdict.UNDECIDED }
            work = it.work.amount
            numAllocations = it.numAllocations.value.toInt()
        }
        allocations = Collections.unmodifiableList(List(numAllocations, ::readAllocation))
    }

    public fun placement(name: String): Placement {
        val index = requireNotNull(indices[name]) { "the program has no buffer named $name" }
        return Placement(bufferAllocations[index], bufferOffsets[index], sizes[index])
    }

    public fun memoryStats(): CompiledMemoryStats = call(ExecutableGetCompiledMemoryStats) {
        it.executable.value = open()
        send()
        CompiledMemoryStats(
            generatedCodeSizeInBytes = it.generatedCodeSizeInBytes.value,
            argumentSizeInBytes = it.argumentSizeInBytes.value,
            outputSizeInBytes = it.outputSizeInBytes.value,
            aliasSizeInBytes = it.aliasSizeInBytes.value,
            tempSizeInBytes = it.tempSizeInBytes.value,
            hostGeneratedCodeSizeInBytes = it.hostGeneratedCodeSizeInBytes.value,
            hostArgumentSizeInBytes = it.hostArgumentSizeInBytes.value,
            hostOutputSizeInBytes = it.hostOutputSizeInBytes.value,
            hostAliasSizeInBytes = it.hostAliasSizeInBytes.value,
            hostTempSizeInBytes = it.hostTempSizeInBytes.value,
            peakMemoryInBytes = it.peakMemoryInBytes.value,
        )
    }

    /** Whether [load] would find room now. It allocates nothing, counts nothing, holds nothing. */
    @JvmOverloads
    public fun fits(
        device: Device,
        bind: Map<String, Buffer> = emptyMap(),
        donate: Map<String, Buffer> = emptyMap(),
        hostDevice: Device? = null,
        stream: AnyStream? = null,
        account: Account? = null,
        properties: Properties? = null,
    ): Boolean = Loader(this, device, hostDevice, stream, null, account, properties)
        .fits(tableOf(bind, donate))

    /**
     * Gets a buffer for each allocation, all or none.
     *
     * @param bind The caller's buffers for arguments, outputs and constants, by name. They are
     * checked and held, and stay the caller's to close.
     * @param donate The same, for arguments that an output takes over and so overwrites.
     * @param hostDevice Serves the host space; by default the shared "host".
     */
    @JvmOverloads
    public fun load(
        device: Device,
        bind: Map<String, Buffer> = emptyMap(),
        donate: Map<String, Buffer> = emptyMap(),
        hostDevice: Device? = null,
        stream: AnyStream? = null,
        tag: String? = null,
        account: Account? = null,
        properties: Properties? = null,
    ): LoadedExecutable {
        val loader = Loader(this, device, hostDevice, stream, tag, account, properties)
        return LoadedExecutable(loader, tableOf(bind, donate))
    }

    /**
     * The buffers that were loaded stay usable, and so do the properties and [placement].
     * [LoadedExecutable.renew] needs it open.
     */
    override fun close() {
        if (isClosed.getAndSet(true)) return
        cleanup.disarm()
        destroy(handle)
        Reference.reachabilityFence(this)
    }

    override fun toString(): String =
        "Executable(${sizes.size} buffers, an arena of ${Memweir.formatSize(arenaBytes)})"

    internal fun open(): Long {
        check(!isClosed.get()) { "use after close: the executable is closed" }
        return handle
    }

    internal fun tableOf(bind: Map<String, Buffer>, donate: Map<String, Buffer>): Array<Buffer?> {
        val table = arrayOfNulls<Buffer>(allocations.size)
        for ((isDonated, given) in listOf(false to bind, true to donate)) {
            for ((name, buffer) in given) {
                val index = placement(name).allocation
                val kind = kinds[indices.getValue(name)]
                val fault = when {
                    kind == BufferKind.TEMPORARY -> "it is a temporary"
                    isDonated && kind != BufferKind.ARGUMENT -> "only an argument can be donated"
                    !isDonated && allocations[index].donated -> "it is overwritten, so donate it"
                    table[index] != null -> "it was given twice"
                    else -> null
                }
                require(fault == null) { "cannot bind $name: $fault" }
                table[index] = buffer
            }
        }
        return table
    }

    private fun readAllocation(index: Int): Allocation = call(ExecutableAllocation) {
        it.executable.value = handle
        it.index.value = index.toLong()
        send()
        Allocation(
            kind = BufferKind.entries[it.kind.value],
            space = MemorySpace.entries[it.space.value],
            size = it.size.amount,
            alignment = it.alignment.amount,
            donated = it.donated.value,
        )
    }

    private companion object {
        fun destroy(handle: Long): Unit = call(ExecutableDestroy) {
            it.executable.value = handle
            Errors.checkEnded(trySend())
        }
    }
}
