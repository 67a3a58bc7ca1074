package io.memweir.internal

import java.lang.ref.Reference
import java.nio.ByteBuffer

/** The heap moves, so its bytes pass through native memory in pieces of this size. */
private const val PIECE_BYTES = 1 shl 20

/** Copies all of [host], a slice that nobody else has, into a buffer or out of it. */
internal fun Any.transfer(direction: Transfer, buffer: Long, offset: Long, host: ByteBuffer): Unit =
    call(direction) {
        it.buffer.value = buffer
        val size = host.capacity()
        if (host.isDirect) {
            if (size > 0) host.get(0) // Throws if it is a view of an arena that was closed.
            it.offset.value = offset
            it.data.value = addressOf(host)
            it.size.value = size.toLong()
            send()
            Reference.reachabilityFence(host)
            return
        }
        val staging = scratch(minOf(size, PIECE_BYTES))
        it.data.value = staging.address
        var done = 0
        do {
            val piece = minOf(size - done, PIECE_BYTES)
            it.offset.value = offset + done
            it.size.value = piece.toLong()
            if (direction === BufferUpload) staging.memory.put(staging.base, host, done, piece)
            send()
            if (direction === BufferDownload) host.put(done, staging.memory, staging.base, piece)
            done += piece
        } while (done < size)
    }
