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
    private var allocations = complete(bound) { null }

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
     * Prepares another run that leaves this one's outputs alone, if they were cropped. Outputs and
     * donated arguments that are not given are allocated anew, and the rest stays. Look each buffer
     * up again afterwards. If it throws, nothing has changed.
     */
    @Synchronized
    @JvmOverloads
    public fun renew(
        bind: Map<String, Buffer> = emptyMap(),
        donate: Map<String, Buffer> = emptyMap(),
    ) {
        checkOpen()
        val before = allocations
        allocations = complete(executable.tableOf(bind, donate)) { index ->
            val isResult = executable.allocations[index].run {
                donated || kind == BufferKind.OUTPUT
            }
            before[index].takeUnless { isResult }
        }
        named.values.forEach(Buffer::close)
        named.clear()
        before.filterIndexed { index, old -> old !== allocations[index] }.forEach(Buffer::close)
    }

    @Synchronized
    override fun close() {
        isClosed = true
        named.values.forEach(Buffer::close)
        allocations.forEach(Buffer::close)
    }

    private fun complete(bound: Array<Buffer?>, kept: (Int) -> Buffer?): Array<Buffer> {
        // Crops, so that the caller may close what it has bound.
        val held = arrayOfNulls<Buffer>(bound.size)
        try {
            bound.forEachIndexed { index, buffer -> held[index] = buffer?.crop() }
            return loader.complete(Array(bound.size) { held[it] ?: kept(it) })
        } catch (refusal: RuntimeException) {
            held.forEach { it?.close() }
            throw refusal
        }
    }

    private fun checkOpen() = check(!isClosed) { "use after close: the executable was unloaded" }
}
