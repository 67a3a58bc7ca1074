package io.memweir.internal

import java.util.concurrent.ConcurrentHashMap

/** The sinks that the library may call. Its own thread does, so they must go before the JVM. */
internal object LogSinks {
    /** By any key, from before a sink is added until the library releases it. */
    val handles = ConcurrentHashMap<Any, Long>()

    fun removeAll() = handles.values.forEach { removeHook(it) }

    /** A sink that was removed is still called until the driver calls under way have ended. */
    fun areGone(): Boolean = handles.isEmpty()
}
