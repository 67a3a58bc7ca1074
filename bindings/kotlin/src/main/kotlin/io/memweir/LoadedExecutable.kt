package io.memweir

import io.memweir.internal.Loader

/** The memory of an executable on a device, from [Executable.load]. It is thread-safe. */
public class LoadedExecutable internal constructor(
    private val loader: Loader,
    bound: Array<Buffer?>,
) : AutoCloseable {
    public val executable: Executable get() = loader.executable

    private var isClosed = false
    private val named = HashMap<String, Buffer>()
    private var allocations: Array<Buffer>

    init {
        // Crops, so that the caller may close what it has bound.
        val held = arrayOfNulls<Buffer>(bound.size)
        try {
            bound.forEachIndexed { index, buffer -> held[index] = buffer?.crop() }
            allocations = loader.complete(held)
        } catch (refusal: RuntimeException) {
            held.forEach { it?.close() }
            throw refusal
        }
    }

    /** A program's buffer, which is closed with this object. To keep it, [Buffer.crop] it. */
    @Synchronized
    public operator fun get(name: String): Buffer {
        checkOpen()
        named[name]?.takeUnless { it.isClosed }?.let { return it }
        val place = executable.placement(name)
        return allocations[place.allocation].crop(place.offset, place.size)
            .also { named[name] = it }
    }

    /**
     * Gives the outputs new memory, for a run that leaves the last one's results alone. Those that
     * were cropped stay. An output that takes over an argument keeps its place.
     */
    @Synchronized
    public fun renewOutputs() {
        checkOpen()
        val before = allocations
        val isOutput = { index: Int -> executable.allocations[index].kind == BufferKind.OUTPUT }
        allocations = loader.complete(Array(before.size) { if (isOutput(it)) null else before[it] })
        for (name in named.keys.filter { isOutput(executable.placement(it).allocation) }) {
            named.remove(name)?.close()
        }
        before.filterIndexed { index, _ -> isOutput(index) }.forEach(Buffer::close)
    }

    @Synchronized
    override fun close() {
        isClosed = true
        named.values.forEach(Buffer::close)
        allocations.forEach(Buffer::close)
    }

    private fun checkOpen() = check(!isClosed) { "use after close: the executable was unloaded" }
}
