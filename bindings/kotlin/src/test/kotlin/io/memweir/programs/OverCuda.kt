package io.memweir.programs

import com.sun.jna.NativeLibrary
import io.memweir.CudaStream
import io.memweir.Device
import io.memweir.MemorySource
import io.memweir.Memweir
import io.memweir.Program

/** Uses cuda:0 as an application with CUDA code of its own does. Arguments: STAND_IN MODE. */
object OverCuda {
    private const val SIZE = 4L shl 20
    private const val NON_BLOCKING = 1

    private lateinit var driver: NativeLibrary

    private fun cuda(name: String, vararg arguments: Any) =
        driver.getFunction(name).invokeInt(arguments).let { check(it == 0) { "$name gave $it" } }

    private fun made(make: (LongArray) -> Unit): Long = LongArray(1).also(make)[0]

    private fun newStream() = made { cuda("cuStreamCreate", it, NON_BLOCKING) }

    private fun launch(stream: Long, address: Long) =
        driver.getFunction("StandInLaunch").invokeLong(arrayOf(stream, address, SIZE))

    private fun finishAll() = driver.getFunction("StandInFinishAll").invokeVoid(null)

    private fun copies(device: Device) = device.allocate(3).use {
        it.upload(byteArrayOf(1, 2, 3))
        check(it.download(1).contentEquals(byteArrayOf(2, 3)) && !it.isMappable)
    }

    /** The stand-in objects if work on two streams writes the same bytes in no order. */
    private fun streams(device: Device) {
        val raw = CudaStream(newStream())
        device.createStream(newStream()).use { wrapped ->
            device.allocate(SIZE, wrapped).use {
                launch(wrapped.nativeHandle, it.address)
                it.recordUse(raw, wait = true)
                launch(raw.handle, it.address)
            }
            check(device.memoryStats().activeBytes == SIZE)
            device.allocate(SIZE, raw).use { launch(raw.handle, it.address) }
            device.allocate(SIZE).apply { launch(raw.handle, address) }.free(raw)
            device.allocate(SIZE, wrapped).use { launch(wrapped.nativeHandle, it.address) }
            Program().output("y", SIZE).compile().use { executable ->
                executable.load(device, stream = raw).use { launch(raw.handle, it["y"].address) }
            }
            device.allocate(SIZE).apply { launch(wrapped.nativeHandle, address) }.free(wrapped)
            finishAll()
        }
    }

    /** Gives the address of the one temporary of a new graph. */
    private fun capture(device: Device, stream: CudaStream): Long = device.announceCapture().use {
        cuda("cuStreamBeginCapture_v2", stream.handle, 0)
        val address = device.allocate(SIZE, stream).run {
            launch(stream.handle, address)
            address.also { free(stream) }
        }
        device.trim()
        made { graph -> cuda("cuStreamEndCapture", stream.handle, graph) }
        address
    }

    @JvmStatic
    fun main(arguments: Array<String>) {
        driver = NativeLibrary.getInstance(arguments[0])
        val device = Memweir.openDevice("cuda:0", "mode" to arguments[1])
        check(device.info().mode.name == arguments[1].uppercase())
        cuda("cuCtxSetCurrent", made { cuda("cuDevicePrimaryCtxRetain", it, 0) })

        copies(device)
        check(device.memoryStats().deviceMemorySource == MemorySource.DRIVER)
        streams(device)
        if (arguments[1] == "pages") {
            val stream = newStream()
            val (first, second, third) =
                listOf(7L, 7L, 8L).map { capture(device, CudaStream(stream, captureGroup = it)) }
            check(first == second && first != third)
        }
        Memweir.device("cuda-pinned").allocate(8).use { it.asByteBuffer().putLong(1) }

        // The exit comes with a live buffer, and a free that waits for work.
        val stream = device.createStream()
        device.allocate(SIZE, stream).use { launch(stream.nativeHandle, it.address) }
        device.allocate(SIZE).detach()
        println("done")
    }
}
