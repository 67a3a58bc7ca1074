package io.memweir.internal

import com.sun.jna.Callback
import com.sun.jna.CallbackReference
import com.sun.jna.CallbackThreadInitializer
import com.sun.jna.Native
import com.sun.jna.Pointer
import java.lang.ref.WeakReference

/**
 * Stands for every callback type of the header. Each takes a context and at most two more integers
 * or pointers, and gives one at most. All go in registers, where the unused ones are ignored.
 */
internal fun interface NativeCallback : Callback {
    fun invoke(context: Long, first: Long, second: Long): Long
}

/**
 * The two C functions through which the library reaches [Callbacks]. They are valid while this
 * object is reachable. It is not a constant because JNA runs a thread for as long as a callback
 * exists, and that thread would keep our class loader.
 */
internal class Trampolines private constructor() {
    private class Trampoline(private val releases: Boolean) : NativeCallback {
        override fun invoke(context: Long, first: Long, second: Long): Long =
            if (releases) Callbacks.release(context) else Callbacks.invoke(context, first, second)
    }

    private val invoker = Trampoline(releases = false)
    private val releaser = Trampoline(releases = true)

    val invoke: Long = publish(invoker)
    val release: Long = publish(releaser)

    companion object {
        private var current = WeakReference<Trampolines>(null)
        private var anyWereMade = false

        @Synchronized
        fun get(): Trampolines = current.get() ?: Trampolines().also {
            current = WeakReference(it)
            if (!anyWereMade) {
                anyWereMade = true
                // A rehearsal: when it matters, a container may have closed the class loader.
                letJnaForget()
            }
        }

        /** Undoes the two ways in which JNA would keep our class loader after the last callback. */
        @Synchronized
        fun letJnaForget() {
            if (!anyWereMade) return
            // It frees collected callbacks only after the next use of its weak table. This is one.
            CallbackReference.getCallback(NativeCallback::class.java, Pointer(1))
            // Its weak table of options by class has entries that refer to their own keys.
            for (type in arrayOf(Trampoline::class.java, NativeCallback::class.java)) {
                Native.getLibraryOptions(type).values.remove(type)
            }
        }

        private fun publish(callback: NativeCallback): Long {
            // A native thread that calls back must not hold up the JVM's exit.
            val asDaemon = CallbackThreadInitializer(true, true, "memweir-callback")
            Native.setCallbackThreadInitializer(callback, asDaemon)
            // This keeps the cleaner's thread, and so the classes that the library may call.
            whenDropped(callback) {}
            return Pointer.nativeValue(CallbackReference.getFunctionPointer(callback))
        }
    }
}
