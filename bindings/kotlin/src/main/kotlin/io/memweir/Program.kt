package io.memweir

import io.memweir.internal.CallbackBody
import io.memweir.internal.Callbacks
import io.memweir.internal.ExecutableCompile
import io.memweir.internal.Frame
import io.memweir.internal.GapStruct
import io.memweir.internal.Library
import io.memweir.internal.MOST_PROGRAM_BUFFERS
import io.memweir.internal.ProgramBufferStruct
import io.memweir.internal.Record
import io.memweir.internal.call
import io.memweir.internal.notNegative
import java.time.Duration
import java.util.function.BooleanSupplier

/** A temporary lies in an arena or in an output not yet written; the others have allocations. */
public enum class BufferKind { TEMPORARY, ARGUMENT, OUTPUT, CONSTANT }

public enum class MemorySpace { DEVICE, HOST }

/** During [lower, upper) a temporary needs only [size] of its bytes, from [offset] on. */
public data class Gap @JvmOverloads constructor(
    val lower: Long,
    val upper: Long,
    val offset: Long = 0,
    val size: Long = 0,
)

/**
 * Buffers that are known in advance, each with a unique name. Time is in any unit, and an
 * alignment of 0 is none. One thread at a time may use a program.
 *
 * @property codeSize The bytes of SPIR-V, cubin or the like.
 */
public class Program @JvmOverloads constructor(
    public val codeSize: Long = 0,
    public val hostCodeSize: Long = 0,
) {
    private class Entry(
        val name: String,
        val kind: BufferKind,
        val size: Long,
        val alignment: Long,
        val space: MemorySpace,
        val lower: Long? = null,
        val upper: Long? = null,
        val gaps: List<Gap> = emptyList(),
        val offset: Long? = null,
        val donor: Int? = null,
    )

    private val entries = ArrayList<Entry>()
    private val indices = HashMap<String, Int>()

    init {
        notNegative(codeSize, "the code size")
        notNegative(hostCodeSize, "the host code size")
    }

    /** An input. If an output takes it over, it is last read before [upper], by default the end. */
    @JvmOverloads
    public fun argument(
        name: String,
        size: Long,
        upper: Long? = null,
        alignment: Long = 0,
        space: MemorySpace = MemorySpace.DEVICE,
    ): Program = add(Entry(name, BufferKind.ARGUMENT, size, alignment, space, upper = upper))

    /**
     * A result. Until [lower], when it is first written, temporaries may use its bytes. It takes
     * over the memory of the argument that [donor] names, which has the same size.
     */
    @JvmOverloads
    public fun output(
        name: String,
        size: Long,
        lower: Long? = null,
        donor: String? = null,
        alignment: Long = 0,
        space: MemorySpace = MemorySpace.DEVICE,
    ): Program {
        val index = donor?.let {
            requireNotNull(indices[it]) { "the donor of $name, $it, must be declared before it" }
        }
        return add(Entry(name, BufferKind.OUTPUT, size, alignment, space, lower, donor = index))
    }

    /** A buffer that lives during [lower, upper). An [offset] pins it in its arena. */
    @JvmOverloads
    public fun temporary(
        name: String,
        size: Long,
        lower: Long,
        upper: Long,
        alignment: Long = 0,
        space: MemorySpace = MemorySpace.DEVICE,
        gaps: List<Gap> = emptyList(),
        offset: Long? = null,
    ): Program {
        notNegative(offset ?: 0, "the offset of $name")
        for (gap in gaps) notNegative(minOf(gap.offset, gap.size), "a gap's offset or size")
        val kind = BufferKind.TEMPORARY
        return add(Entry(name, kind, size, alignment, space, lower, upper, gaps.toList(), offset))
    }

    /** Data that counts as generated code. The caller fills it. */
    @JvmOverloads
    public fun constant(
        name: String,
        size: Long,
        alignment: Long = 0,
        space: MemorySpace = MemorySpace.DEVICE,
    ): Program = add(Entry(name, BufferKind.CONSTANT, size, alignment, space))

    /**
     * Plans on this thread until a plan is proven optimal, fits [capacity] or a limit is reached.
     * With neither limit, it takes a few seconds at most. Missing the capacity is no error: see
     * [Executable.verdict]. Interrupting the thread makes it throw with [ErrorCode.CANCELLED].
     *
     * @param workLimit In steps of a few nanoseconds. Unlike time, it gives the same plan each run.
     * @param stop Asked about every 10 ms whether to make do with the best plan so far.
     */
    @JvmOverloads
    public fun compile(
        capacity: Long? = null,
        timeLimit: Duration? = null,
        workLimit: Long? = null,
        stop: BooleanSupplier? = null,
    ): Executable {
        require(timeLimit?.isNegative != true) { "the time limit is negative: $timeLimit" }
        Library.load()
        val poll = CallbackBody { _, _ ->
            when {
                Thread.currentThread().isInterrupted -> CANCEL
                stop?.asBoolean == true -> FINISH
                else -> CONTINUE
            }
        }
        val handle = Callbacks.during(poll, resultOnFailure = CANCEL) { context ->
            call(ExecutableCompile) {
                val stride = ProgramBufferStruct.stride
                val array = scratch(entries.size * stride)
                entries.forEachIndexed { index, entry -> put(array.after(index * stride), entry) }
                it.buffers.value = array.address
                it.numBuffers.value = entries.size.toLong()
                it.bufferStride.value = stride.toLong()
                it.codeSize.value = codeSize
                it.hostCodeSize.value = hostCodeSize
                it.capacityBytes.value = notNegative(capacity ?: 0, "the capacity")
                it.capacityIsSet.value = capacity != null
                // To the library, a limit of 0 is the default.
                if (timeLimit != null) {
                    it.timeLimitNs.value = maxOf(1, minOf(timeLimit, LONGEST_LIMIT).toNanos())
                }
                if (workLimit != null) {
                    it.workLimit.value = maxOf(1, notNegative(workLimit, "the work limit"))
                }
                it.poll.value = context.trampolines.invoke
                it.userContext.value = context.id
                send()
                it.executable.value
            }
        }
        return Executable(
            handle = handle,
            indices = HashMap(indices),
            sizes = LongArray(entries.size) { entries[it].size },
            kinds = entries.map { it.kind },
        )
    }

    private fun add(entry: Entry): Program = apply {
        notNegative(entry.size, "the size of ${entry.name}")
        notNegative(entry.alignment, "the alignment of ${entry.name}")
        check(entries.size < MOST_PROGRAM_BUFFERS) {
            "a program can have $MOST_PROGRAM_BUFFERS buffers at most"
        }
        require(indices.putIfAbsent(entry.name, entries.size) == null) {
            "the program already has a buffer named ${entry.name}"
        }
        entries += entry
    }

    private fun Frame.put(record: Record, entry: Entry) {
        val name = text(entry.name)
        val gaps = scratch(Math.multiplyExact(entry.gaps.size, GapStruct.stride))
        entry.gaps.forEachIndexed { index, gap ->
            gaps.after(index * GapStruct.stride).fill(GapStruct) {
                it.lower.value = gap.lower
                it.upper.value = gap.upper
                it.offset.value = gap.offset
                it.size.value = gap.size
            }
        }
        record.fill(ProgramBufferStruct) {
            it.name.value = name
            it.kind.value = entry.kind.ordinal
            it.space.value = entry.space.ordinal
            it.size.value = entry.size
            it.alignment.value = entry.alignment
            it.lower.value = entry.lower ?: Long.MIN_VALUE
            it.upper.value = entry.upper ?: Long.MAX_VALUE
            it.gaps.value = if (entry.gaps.isEmpty()) 0 else gaps.address
            it.numGaps.value = entry.gaps.size.toLong()
            it.offset.value = entry.offset ?: 0
            it.offsetIsSet.value = entry.offset != null
            it.donorIsSet.value = entry.donor != null
            it.donor.value = entry.donor?.toLong() ?: 0
        }
    }

    internal companion object {
        // MW_CompileAction.
        internal const val CONTINUE = 0L
        internal const val FINISH = 1L
        internal const val CANCEL = 2L
        private val LONGEST_LIMIT = Duration.ofDays(36_500)
    }
}
