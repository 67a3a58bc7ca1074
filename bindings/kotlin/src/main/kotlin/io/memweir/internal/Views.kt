package io.memweir.internal

import com.sun.jna.Pointer
import io.memweir.ErrorCode
import io.memweir.MemweirException
import java.nio.ByteBuffer
import java.nio.ByteOrder

/** A mapped crop of its own, which no free of the buffer ends, and which `destroy` respects. */
internal class Export(val crop: Long, val pointer: Long, val isReadOnly: Boolean)

internal fun Any.cropHandle(buffer: Long, offset: Long, size: Long, exported: Boolean): Long =
    call(BufferCrop) {
        it.buffer.value = buffer
        it.offset.value = notNegative(offset, "the offset")
        it.size.value = notNegative(size, "the size")
        it.exported.value = exported
        send()
        it.crop.value
    }

internal fun Any.mapHandle(buffer: Long): Long = call(BufferMap) {
    it.buffer.value = buffer
    send()
    it.pointer.value
}

internal fun Any.syncHandle(buffer: Long, invalidate: Boolean): Unit = call(BufferSync) {
    it.buffer.value = buffer
    it.invalidate.value = invalidate
    send()
}

internal fun Any.export(buffer: Long, offset: Long, size: Long, account: AccountHandle?): Export {
    Cleaner.help()
    val crop = cropHandle(buffer, offset, size, exported = true)
    try {
        val isReadOnly = call(BufferInfo) {
            it.buffer.value = crop
            send()
            if (!it.mappable.value) {
                throw MemweirException(
                    ErrorCode.FAILED_PRECONDITION,
                    "the CPU cannot map this buffer: it is simulated or device-only memory. " +
                        "Allocate on \"host\", or with a visibility that is mappable",
                )
            }
            it.readOnly.value
        }
        return Export(crop, mapHandle(crop), isReadOnly)
    } catch (refusal: RuntimeException) {
        freeHandle(crop, account)
        throw refusal
    }
}

/**
 * Makes the ByteBuffer that owns an export. A ByteBuffer cannot be revoked, so only its collection
 * ends the export. The JDK has each slice, duplicate and typed view refer to the one it came from.
 */
internal class Window(export: Export, size: Int, device: DeviceHandle, account: AccountHandle?) {
    val isReadOnly = export.isReadOnly
    val root: ByteBuffer = when (size) {
        0 -> ByteBuffer.allocateDirect(0)
        else -> Pointer(export.pointer).getByteBuffer(0, size.toLong())
    }

    init {
        val crop = export.crop
        whenDropped(root) {
            device.freeHandle(crop, account)
            device.numCleaned.incrementAndGet()
        }
    }
}

/** A view with a position of its own, in the order that native code writes. */
internal fun ByteBuffer.freshView(isReadOnly: Boolean): ByteBuffer =
    (if (isReadOnly) asReadOnlyBuffer() else duplicate()).order(ByteOrder.nativeOrder())
