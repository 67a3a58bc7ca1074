package io.memweir

import io.memweir.internal.Errors
import io.memweir.internal.MeasurementRead
import io.memweir.internal.MeasurementStart
import io.memweir.internal.call
import io.memweir.internal.whenDropped

/**
 * A device's figures at the start of a measurement, at their highest since, and at its end. The
 * three counts begin at the start.
 */
public data class MeasurementStats(
    val startRequestedBytes: Long,
    val peakRequestedBytes: Long,
    val requestedBytes: Long,
    val startActiveBytes: Long,
    val peakActiveBytes: Long,
    val activeBytes: Long,
    val startReservedBytes: Long,
    val peakReservedBytes: Long,
    val reservedBytes: Long,
    val numAllocs: Long,
    val numFrees: Long,
    val numOom: Long,
)

/** What happened to a device between [Device.measure] and [close], or until now. */
public class Measurement internal constructor(private val device: Device) : AutoCloseable {
    private val handle = device.call(MeasurementStart) {
        it.device.value = device.open()
        send()
        it.measurement.value
    }
    private val cleanup = handle.let { handle -> whenDropped(this) { read(handle, end = true) } }
    private var isClosed = false
    private var final: MeasurementStats? = null

    /** The most that was requested at once, above the level at the start. */
    public val peakBytes: Long get() = stats().run { peakRequestedBytes - startRequestedBytes }

    /** Requested bytes at the end less those at the start. It may be negative. */
    public val growthBytes: Long get() = stats().run { requestedBytes - startRequestedBytes }

    @Synchronized
    public fun stats(): MeasurementStats = (if (isClosed) final else read(handle, end = false))
        ?: error("the measurement has no figures: the device ${device.name} ended under it")

    /** Ends it. Its figures can still be read. */
    @Synchronized
    override fun close() {
        if (isClosed) return
        isClosed = true
        cleanup.disarm()
        final = read(handle, end = true)
    }

    private companion object {
        fun read(handle: Long, end: Boolean): MeasurementStats? = call(MeasurementRead) {
            it.measurement.value = handle
            it.end.value = end
            if (Errors.takeCode(trySend()) != null) return null
            MeasurementStats(
                startRequestedBytes = it.startRequestedBytes.amount,
                peakRequestedBytes = it.peakRequestedBytes.amount,
                requestedBytes = it.requestedBytes.amount,
                startActiveBytes = it.startActiveBytes.amount,
                peakActiveBytes = it.peakActiveBytes.amount,
                activeBytes = it.activeBytes.amount,
                startReservedBytes = it.startReservedBytes.amount,
                peakReservedBytes = it.peakReservedBytes.amount,
                reservedBytes = it.reservedBytes.amount,
                numAllocs = it.numAllocs.amount,
                numFrees = it.numFrees.amount,
                numOom = it.numOom.amount,
            )
        }
    }
}
