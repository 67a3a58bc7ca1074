package io.memweir

/** Who can reach the memory. By default it is the device's own, and mappable if all of that is. */
public enum class Visibility { DEFAULT, HOST_ONLY, DEVICE_ONLY, HOST_TO_DEVICE, DEVICE_TO_HOST }

/** Any buffer can serve any use. This only picks the visibility where that is the default. */
public enum class Usage {
    DEFAULT,
    STATIC_STORAGE,
    DYNAMIC_STORAGE,
    UNIFORM_STORAGE,
    TRANSFER_SRC,
    TRANSFER_DST,
    TRANSFER_SRC_DST,
}

/** Caching is a preference; coherence, where it is asked for, is required. */
public enum class Caching { DEFAULT, CACHED, UNCACHED, CACHED_COHERENT, UNCACHED_COHERENT }

/**
 * What kind of memory a request wants. A device ignores what has no meaning for it. The `with`
 * methods are Java's way to name an argument.
 *
 * @property dedicated A block of its own. A pool of pages ignores it.
 * @property ownObject A VkBuffer of its own instead of its block's.
 * @property memoryTypeBits Of the VkMemoryRequirements of a buffer or image that the caller binds.
 * @property optimalTiling With those: it is such an image, and shares no block with linear ones.
 * @property dedicatedImage With those: the VkImage that wants a dedicated allocation.
 * @property dedicatedBuffer With those: the VkBuffer that wants a dedicated allocation.
 */
public data class Properties @JvmOverloads constructor(
    val visibility: Visibility = Visibility.DEFAULT,
    val usage: Usage = Usage.DEFAULT,
    val caching: Caching = Caching.DEFAULT,
    val dedicated: Boolean = false,
    val ownObject: Boolean = false,
    val deviceAddress: Boolean = false,
    val memoryTypeBits: Int = 0,
    val optimalTiling: Boolean = false,
    val dedicatedImage: Long = 0,
    val dedicatedBuffer: Long = 0,
) {
    public fun withUsage(usage: Usage): Properties = copy(usage = usage)

    public fun withCaching(caching: Caching): Properties = copy(caching = caching)

    public fun withDedicated(): Properties = copy(dedicated = true)

    public fun withOwnObject(): Properties = copy(ownObject = true)

    public fun withDeviceAddress(): Properties = copy(deviceAddress = true)

    public fun withMemoryTypeBits(bits: Int): Properties = copy(memoryTypeBits = bits)

    public fun withOptimalTiling(): Properties = copy(optimalTiling = true)

    public fun withDedicatedImage(image: Long): Properties = copy(dedicatedImage = image)

    public fun withDedicatedBuffer(buffer: Long): Properties = copy(dedicatedBuffer = buffer)
}

/** The size and alignment that a request would get. */
public data class ConformedRequest(val size: Long, val alignment: Long)

/**
 * Where a buffer lies, with 0 for what the device lacks. It holds until the buffer is freed.
 *
 * @property block A VkDeviceMemory. Never map it yourself.
 * @property objectHandle A VkBuffer.
 */
public data class Region(
    val block: Long,
    val blockOffset: Long,
    val objectHandle: Long,
    val objectOffset: Long,
    val deviceAddress: Long,
    val memoryType: Int,
)
