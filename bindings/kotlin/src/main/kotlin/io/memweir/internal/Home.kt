package io.memweir.internal

import java.lang.ref.WeakReference
import java.util.concurrent.atomic.AtomicReferenceArray

/**
 * What one thread may use without atomic instructions, which would be a third of a warm buffer's
 * cost. It is a shortcut only: whoever has no home, or finds it full, takes a shared way.
 *
 * Homes are in a table and not in a ThreadLocal, through which threads would hold our class loader.
 */
internal class Home private constructor() {
    @Volatile private var resident = WeakReference<Thread>(null)

    /** One for each lane. */
    val frames = Array(Frame.LANES) { Frame.create() }

    /** Armed cleanups. Only the resident fills a pocket, but any thread may empty one. */
    val pockets = AtomicReferenceArray<Cleanup?>(POCKETS)
    private var cursor = 0

    /** Gives the index of an empty pocket, or -1. */
    fun findPocket(): Int {
        repeat(PROBES) {
            if (pockets.getAcquire(cursor) == null) return cursor
            cursor = (cursor + 1) and (POCKETS - 1)
        }
        return -1
    }

    private fun moveIn(thread: Thread): Boolean {
        if (resident.get()?.isAlive == true) return false
        return synchronized(this) {
            (resident.get()?.isAlive != true).also { if (it) resident = WeakReference(thread) }
        }
    }

    companion object {
        private const val HOMES = 64
        private const val POCKETS = 1024
        private const val PROBES = 4

        private val homes = AtomicReferenceArray<Home?>(HOMES)

        fun ofThisThread(): Home? {
            val thread = Thread.currentThread()
            val index = thread.id.toInt() and (HOMES - 1)
            val home = homes[index] ?: homes.updateAndGet(index) { it ?: Home() }!!
            return if (home.resident.get() === thread || home.moveIn(thread)) home else null
        }

        fun allCleanups(): ArrayList<Cleanup> {
            val all = ArrayList<Cleanup>()
            for (index in 0 until HOMES) {
                val pockets = homes[index]?.pockets ?: continue
                for (pocket in 0 until POCKETS) pockets[pocket]?.let(all::add)
            }
            return all
        }
    }
}
