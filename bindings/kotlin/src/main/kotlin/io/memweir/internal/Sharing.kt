package io.memweir.internal

import io.memweir.Account
import io.memweir.Buffer
import io.memweir.Device
import java.time.Duration

/** This is MW_MAX_TOKEN_SIZE. */
private const val MAX_TOKEN_SIZE = 64

internal fun Any.shareBuffer(buffer: Long): ByteArray = call(BufferShare) {
    val token = scratch(MAX_TOKEN_SIZE)
    it.buffer.value = buffer
    it.token.value = token.address
    it.tokenCapacity.value = MAX_TOKEN_SIZE.toLong()
    send()
    ByteArray(it.tokenSize.value.toInt()).also { bytes -> token.memory.get(token.base, bytes) }
}

internal fun Device.openSharedBuffer(
    token: ByteArray,
    tag: String?,
    account: Account?,
    timeout: Duration?,
): Buffer {
    Cleaner.help()
    return call(DeviceOpenShared) {
        val copy = scratch(token.size)
        copy.memory.put(copy.base, token)
        it.device.value = open()
        it.token.value = copy.address
        it.tokenSize.value = token.size.toLong()
        it.account.value = account?.open() ?: 0
        it.tag.value = text(tag)
        sendInterruptibly(this@openSharedBuffer, it.parking, timeout)
        ownBuffer(it.buffer.value, tag, account)
    }
}
