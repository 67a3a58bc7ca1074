package example

import io.memweir.Buffer
import io.memweir.Memweir
import io.memweir.OutOfMemoryException
import kotlin.io.path.Path

private const val CACHE_PER_REQUEST = 12L shl 20

/** Maps a model, and admits requests until their caches fill an account. Arguments: FILE DEVICE. */
fun main(arguments: Array<String>) {
    val (file, deviceName) = arguments
    Memweir.openDevice(deviceName).use { device ->
        device.mapFile(Path(file), tag = "weights").use { weights ->
            println("Mapped $weights")
            device.createAccount("requests", limit = 64L shl 20).use { requests ->
                val caches = ArrayList<Buffer>()
                try {
                    while (true) caches += requests.allocate(CACHE_PER_REQUEST, tag = "cache")
                } catch (full: OutOfMemoryException) {
                    println("Admitted ${caches.size} requests. The next: ${full.message}")
                    println(device.memoryStats())
                } finally {
                    caches.forEach(Buffer::close)
                }
            }
        }
    }
}
