package io.memweir

import io.memweir.internal.AddHook
import io.memweir.internal.CallbackBody
import io.memweir.internal.Callbacks
import io.memweir.internal.DeviceAddFailureHandler
import io.memweir.internal.DeviceAddLogSink
import io.memweir.internal.Errors
import io.memweir.internal.LogRecordStruct
import io.memweir.internal.LogSinks
import io.memweir.internal.call
import io.memweir.internal.readAt
import io.memweir.internal.removeHook
import java.lang.ref.WeakReference

/** Runs on the thread whose request is about to fail. Several threads may be in it at once. */
public fun interface FailureHandler {
    /**
     * May free memory, and return true to have the request tried again, 8 times at most. If it
     * throws, that counts as false, and is a suppressed exception of the request's own.
     */
    @Throws(Exception::class)
    public fun onFailure(details: OutOfMemoryDetails, retries: Int): Boolean
}

/** Runs on the thread that called the driver. If it throws, the record counts as dropped. */
public fun interface LogSink {
    @Throws(Exception::class)
    public fun accept(record: LogRecord)
}

/** One call of the pool to the driver. [address] is 0 where the operation has none. */
public data class LogRecord(
    val operation: String,
    val address: Long,
    val size: Long,
    val failure: String?,
)

/** A failure handler or a log sink on a device. It stays until it is closed, even if dropped. */
public class Hook private constructor(private val device: Device, private val body: CallbackBody) :
    AutoCloseable {

    @Volatile private var handle = 0L

    /** Takes it off the device. A call under way on another thread may still finish. */
    override fun close() {
        if (device.hooks.remove(this)) removeHook(handle)
    }

    internal companion object {
        fun add(device: Device, handler: FailureHandler): Hook =
            install(device, DeviceAddFailureHandler, "a failure handler") { error, retries ->
                val details = Errors.outOfMemory(error)
                if (details != null && handler.onFailure(details, retries.toInt())) 1 else 0
            }

        fun add(device: Device, sink: LogSink): Hook =
            install(device, DeviceAddLogSink, "a log sink") { record, _ ->
                sink.accept(logRecordAt(record))
                1
            }

        private fun install(device: Device, add: AddHook, what: String, body: CallbackBody): Hook {
            val hook = Hook(device, body)
            // A hook's code usually refers to its device, which could then never be collected.
            val weakHook = WeakReference(hook)
            val viaHook = CallbackBody { one, two -> weakHook.get()?.body?.run(one, two) ?: 0 }
            if (add === DeviceAddLogSink) LogSinks.handles[weakHook] = 0
            val forget = Runnable { LogSinks.handles -= weakHook }
            try {
                hook.handle = Callbacks.lend(what, viaHook, forget) { context ->
                    device.call(add) {
                        it.device.value = device.open()
                        it.callback.value = context.trampolines.invoke
                        it.userContext.value = context.id
                        it.release.value = context.trampolines.release
                        send()
                        it.hook.value
                    }
                }
            } catch (refusal: RuntimeException) {
                forget.run()
                throw refusal
            }
            LogSinks.handles.replace(weakHook, hook.handle)
            device.hooks += hook
            return hook
        }

        private fun logRecordAt(address: Long) = LogRecordStruct.readAt(address) {
            LogRecord(it.operation.text, it.address.value, it.size.amount, it.failure.textOrNull)
        }
    }
}
