package io.memweir.internal

/** The offset of a `uint64_t`, an `int64_t`, a `size_t` or a pointer. */
@JvmInline
internal value class Word(val offset: Int)

/** The offset of an enum, an `int` or a `uint32_t`. */
@JvmInline
internal value class HalfWord(val offset: Int)

/** The offset of a `bool`. */
@JvmInline
internal value class Flag(val offset: Int)

/**
 * The layout of a C struct, which places fields in the order in which they are declared. Unless
 * `headed` is false, they follow `struct_size` and `extension_start`.
 */
internal open class Struct(val cName: String, val headed: Boolean = true) {
    /** The end of the last field. */
    var structSize: Int = if (headed) 16 else 0
        private set

    /** The distance between two of them in an array. */
    val stride: Int get() = alignUp(structSize, 8)

    /** The width of each field, by its offset. */
    val widths = LinkedHashMap<Int, Int>()

    protected fun word() = Word(place(8))

    protected fun halfWord() = HalfWord(place(4))

    protected fun flag() = Flag(place(1))

    /** Gives the offset of a struct that lies within this one. */
    protected fun nested(inner: Struct): Int = place(inner.stride, alignment = 8)

    private fun place(width: Int, alignment: Int = width): Int {
        val offset = alignUp(structSize, alignment)
        structSize = offset + width
        widths[offset] = width
        return offset
    }
}

/** A function of the table, and the layout of its argument struct. */
internal open class Call(name: String) : Struct("${name}_Args") {
    val tableIndex: Int = FUNCTIONS.indexOf(name)
}

internal fun alignUp(size: Int, alignment: Int): Int = (size + alignment - 1) and -alignment
