package io.memweir.internal

import io.memweir.Holder
import io.memweir.LeakReport

/** Counts one device's buffers that were dropped unclosed. */
internal class Leaks(private val deviceName: String) {
    private val holders = LinkedHashMap<Pair<String?, String?>, Holder>()
    private val sites = HashSet<List<StackTraceElement>>()

    fun record(account: String?, tag: String?, bytes: Long, site: Throwable?) {
        if (!count(account, tag, bytes, site)) return
        val advice = if (site == null) " -D$TRACE_PROPERTY=true shows where it was made." else ""
        warn(
            "A buffer of $bytes bytes on $deviceName (account: ${account ?: "none"}, tag: " +
                "${tag ?: "none"}) was dropped without being closed. More like it are only " +
                "counted, in Device.leakReport().$advice",
            site,
        )
    }

    @Synchronized
    fun report() = LeakReport(
        numBuffers = holders.values.sumOf { it.numBuffers },
        requestedBytes = holders.values.sumOf { it.requestedBytes },
        holders = holders.values.sortedByDescending { it.requestedBytes },
    )

    /** Says whether it is the first of its kind. */
    @Synchronized
    private fun count(account: String?, tag: String?, bytes: Long, site: Throwable?): Boolean {
        val named = account to tag
        val key = if (holders.size < MOST_KINDS || named in holders) named else null to null
        val known = holders[key]
        val total = bytes + (known?.requestedBytes ?: 0)
        holders[key] = Holder(key.first, key.second, total, 1 + (known?.numBuffers ?: 0))
        if (site == null) return known == null
        return sites.size < MOST_KINDS && sites.add(site.stackTrace.asList())
    }

    companion object {
        private const val MOST_KINDS = 100
        private const val TRACE_PROPERTY = "memweir.traceLeaks"
        private val isTracing = System.getProperty(TRACE_PROPERTY).toBoolean()

        fun site(): Throwable? = if (isTracing) Throwable("The buffer was made here") else null
    }
}
