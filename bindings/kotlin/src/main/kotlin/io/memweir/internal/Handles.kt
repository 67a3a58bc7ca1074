package io.memweir.internal

import io.memweir.ErrorCode
import java.util.concurrent.ConcurrentHashMap
import java.util.concurrent.atomic.AtomicLong

// What cleanups know of their objects. Nothing here refers to a public object, or keeps one alive.

internal class DeviceHandle(val value: Long, val name: String) {
    val leaks = Leaks(name)

    /** Closed by their users, but still open in the library for their buffers' sake. */
    val closingAccounts: MutableSet<AccountHandle> = ConcurrentHashMap.newKeySet()

    /** How many of its buffers, views and accounts the cleaner has ended. */
    val numCleaned = AtomicLong()
}

internal class AccountHandle(
    val value: Long,
    val path: String,
    private val parent: AccountHandle?,
    private val device: DeviceHandle,
) {
    @Volatile var isClosed = false
        private set

    /** The library's account ends now, or else with the last buffer or account below it. */
    fun close() {
        device.closingAccounts += this
        isClosed = true
        endIfUnused()
    }

    fun endIfUnused() {
        if (!isClosed) return
        val refusal = call(AccountClose) {
            it.account.value = value
            Errors.takeCode(trySend())
        }
        if (refusal == ErrorCode.FAILED_PRECONDITION) return
        device.closingAccounts -= this
        parent?.endIfUnused()
    }
}

/** Drops one reference to a buffer or a crop, which may have ended with its device. */
internal fun Any.freeHandle(buffer: Long, account: AccountHandle?) {
    call(BufferFree, Frame.CLOSING) {
        it.buffer.value = buffer
        Errors.checkEnded(trySend())
    }
    account?.endIfUnused()
}

/** Drops one reference to a device, which may have been destroyed. */
internal fun Any.closeDeviceHandle(device: Long): Unit = call(DeviceClose) {
    it.device.value = device
    Errors.checkEnded(trySend())
}

/** Removes a hook, which may have gone with its device. */
internal fun Any.removeHook(hook: Long): Unit = call(HookRemove) {
    it.hook.value = hook
    Errors.checkEnded(trySend())
}
