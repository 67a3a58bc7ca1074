package io.memweir

import io.memweir.internal.DeviceAnnounceCapture
import io.memweir.internal.Errors
import io.memweir.internal.call
import java.util.concurrent.atomic.AtomicBoolean

/**
 * A CUstream whose end the caller does not know, as one that a framework owns. Its handle is used
 * only within each call that it is given to. Else prefer [Device.createStream].
 *
 * @property captureGroup Graph captures on this stream with the same number, if that is not 0,
 * share their memory, and so must not run at the same time.
 */
public data class CudaStream @JvmOverloads constructor(
    val handle: Long,
    val captureGroup: Long = 0,
) : AnyStream {
    init {
        require(handle != 0L) { "the CUDA stream 0 is ambiguous: use LEGACY or PER_THREAD" }
    }

    public companion object {
        @JvmField public val LEGACY: CudaStream = CudaStream(1)

        /** The default stream of whichever thread makes a call. */
        @JvmField public val PER_THREAD: CudaStream = CudaStream(2)
    }
}

/** From [Device.announceCapture]. Close it once the capture has ended, and before the device. */
public class CaptureAnnouncement internal constructor(private val device: Device) : AutoCloseable {
    private val isClosed = AtomicBoolean()

    init {
        call(DeviceAnnounceCapture) {
            it.device.value = device.open()
            send()
        }
    }

    override fun close() {
        if (isClosed.getAndSet(true)) return
        call(DeviceAnnounceCapture) {
            it.device.value = device.handle.value
            it.ended.value = true
            Errors.checkEnded(trySend())
        }
    }
}
