package io.memweir.internal

import com.sun.jna.Native

/**
 * Calls `MW_Error* function(Args*)` through JNA's libffi, with a signature that is prepared once.
 * JNA's mapped methods do the same behind a libffi closure, which costs twice as much again.
 */
internal object Ffi {
    private const val DEFAULT_ABI = 0
    private const val POINTER_TYPE_CODE: Short = 14

    private val signature: Long

    init {
        // An ffi_type {size, alignment, code, elements}, then a list of one type. Never freed.
        val block = Native.malloc(32)
        if (block == 0L) throw OutOfMemoryError("no native memory for a call signature")
        recordAt(block, 32).memory
            .putLong(0, 8)
            .putShort(8, 8)
            .putShort(10, POINTER_TYPE_CODE)
            .putLong(16, 0)
            .putLong(24, block)
        signature = Native.ffi_prep_cif(DEFAULT_ABI, 1, block, block + 24)
    }

    fun call(function: Long, result: Long, arguments: Long) =
        Native.ffi_call(signature, function, result, arguments)
}
