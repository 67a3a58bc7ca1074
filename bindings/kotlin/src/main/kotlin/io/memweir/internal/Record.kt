package io.memweir.internal

import com.sun.jna.Pointer
import java.nio.ByteBuffer

/** `MW_NO_LIMIT`. */
internal const val NO_LIMIT = -1L

/** One C struct in native memory, at [address], which is [base] bytes into [memory]. */
internal open class Record(val memory: ByteBuffer, val base: Int, val address: Long) {
    var Word.value: Long
        get() = memory.getLong(base + offset)
        set(value) {
            memory.putLong(base + offset, value)
        }

    var HalfWord.value: Int
        get() = memory.getInt(base + offset)
        set(value) {
            memory.putInt(base + offset, value)
        }

    var Flag.value: Boolean
        get() = memory.get(base + offset) != 0.toByte()
        set(value) {
            memory.put(base + offset, if (value) 1 else 0)
        }

    /** An unsigned figure, which saturates instead of turning negative. */
    val Word.amount: Long get() = value.let { if (it < 0) Long.MAX_VALUE else it }

    val Word.limit: Long? get() = if (value == NO_LIMIT) null else amount

    val Word.text: String get() = if (value == 0L) "" else Pointer(value).getString(0, "UTF-8")

    val Word.textOrNull: String? get() = text.ifEmpty { null }

    /** Zeroes the struct, and sets its `struct_size`. */
    fun start(layout: Struct) {
        for (word in 0 until layout.stride / 8) memory.putLong(base + word * 8, 0)
        if (layout.headed) memory.putLong(base, layout.structSize.toLong())
    }

    inline fun <S : Struct> fill(layout: S, fields: Record.(S) -> Unit): Record = apply {
        start(layout)
        fields(layout)
    }

    /** What lies [distance] bytes further on. */
    fun after(distance: Int) = Record(memory, base + distance, address + distance)

    /** Takes the record for an array of words. */
    operator fun get(index: Int): Long = Word(index * 8).value

    operator fun set(index: Int, word: Long) {
        Word(index * 8).value = word
    }
}

internal fun recordAt(address: Long, size: Int) =
    Record(Pointer(address).getByteBuffer(0, size.toLong()), 0, address)

/** Reads a struct that the library owns. */
internal inline fun <S : Struct, R> S.readAt(address: Long, read: Record.(S) -> R): R =
    recordAt(address, structSize).read(this)
