package io.memweir.internal

import com.sun.jna.Function
import com.sun.jna.Native
import com.sun.jna.NativeLibrary
import com.sun.jna.Pointer
import io.memweir.ErrorCode
import io.memweir.MemweirException
import java.io.File
import java.io.IOException

/** Finds libmemweir, checks its version, and holds its table of functions. */
internal object Library {
    private const val PATH_PROPERTY = "memweir.library"
    private const val SONAME = "libmemweir.so.$API_MAJOR"
    private const val RTLD_NOW = 2
    private const val RTLD_NOLOAD = 4

    class Loaded(val path: String, val release: String, val functions: LongArray)

    // Not loaded by an initialiser, whose failure would hide its reason from all later callers.
    private val loading = lazy {
        try {
            DynamicLinker().use { describe(it, open(it)) }
        } catch (error: LinkageError) {
            throw unavailable("JNA does not work here: $error", error)
        }
    }

    /** Comes before any other use of JNA. */
    fun load(): Loaded = loading.value

    private fun open(linker: DynamicLinker): Pointer {
        linker.open(SONAME, RTLD_NOW or RTLD_NOLOAD)?.let { return it }
        val chosen = System.getProperty(PATH_PROPERTY).orEmpty()
        if (chosen.isEmpty()) return openBundled(linker)
        return linker.open(File(chosen).absolutePath, RTLD_NOW)
            ?: throw unavailable("${linker.error()} (it was named by -D$PATH_PROPERTY)")
    }

    private fun openBundled(linker: DynamicLinker): Pointer {
        val system = System.getProperty("os.name").lowercase()
        val platform = "$system-${System.getProperty("os.arch")}"
        val remedy = "Name another with -D$PATH_PROPERTY=/path/to/$SONAME"
        val name = "/io/memweir/$platform/$SONAME"
        val resource = javaClass.getResource(name)
            ?: throw unavailable("the jar has none for $platform. $remedy")
        val file = try {
            Native.extractFromResourcePath(name, javaClass.classLoader)
        } catch (error: IOException) {
            throw unavailable("it could not be unpacked: ${error.message}. $remedy", error)
        }
        try {
            return linker.open(file.absolutePath, RTLD_NOW)
                ?: throw unavailable("${linker.error()}. $remedy")
        } finally {
            if (resource.protocol != "file") file.delete()
        }
    }

    private fun describe(linker: DynamicLinker, library: Pointer): Loaded {
        val getApi = linker.symbol(library, "MW_GetApi")
            ?: throw unavailable("${linker.error()}, so that is not Memweir")
        val path = linker.fileOf(getApi)
        val table = Function.getFunction(getApi).invokePointer(null)
        val size = table.getLong(0)
        val address = Pointer.nativeValue(table)
        ApiVersion.readAt(address + Api.version) {
            val major = it.majorVersion.value
            val minor = it.minorVersion.value
            val isShort = size < Api.structSize + 8 * FUNCTIONS.size
            if (major != API_MAJOR || minor < API_MINOR || isShort) {
                throw MemweirException(
                    ErrorCode.FAILED_PRECONDITION,
                    "$path has interface version $major.$minor, but this jar needs all of " +
                        "version $API_MAJOR.$API_MINOR. Update the older of the two",
                )
            }
        }
        val release = Api.readAt(address) { it.release.text }
        return Loaded(path, release, table.getLongArray(Api.structSize.toLong(), FUNCTIONS.size))
    }

    private fun unavailable(why: String, cause: Throwable? = null) =
        MemweirException(ErrorCode.UNAVAILABLE, "cannot load the Memweir library: $why", cause)
}

/** dlopen and its kin. An open NativeLibrary would keep JNA's thread, and our class loader. */
private class DynamicLinker : AutoCloseable {
    // JNA shares instances that have the same options, and this one is ours to close.
    private val process = NativeLibrary.getProcess(mapOf("owner" to this))
    private val dlerror = process.getFunction("dlerror")

    init {
        // The JVM links a native method on its first use, by a dlsym that frees dlerror's text. So
        // the way in which that text is read is taken once beforehand.
        process.getFunction("strerror").invokeString(arrayOf(0), false)
    }

    fun open(path: String, flags: Int): Pointer? = invoke("dlopen", path, flags)

    fun symbol(library: Pointer, name: String): Pointer? = invoke("dlsym", library, name)

    fun error(): String = dlerror.invokeString(null, false) ?: "no reason was given"

    fun fileOf(symbol: Pointer): String {
        val info = LongArray(4) // A Dl_info, which starts with the file's name.
        process.getFunction("dladdr").invokeInt(arrayOf(symbol, info))
        if (info[0] == 0L) return "an unknown file"
        return File(Pointer(info[0]).getString(0)).absolutePath
    }

    override fun close() = process.close()

    private fun invoke(name: String, vararg arguments: Any): Pointer? =
        process.getFunction(name).invokePointer(arguments)
}
