package io.memweir

import io.memweir.internal.AccountCreate
import io.memweir.internal.AccountHandle
import io.memweir.internal.AccountSetLimit
import io.memweir.internal.Callbacks
import io.memweir.internal.Cleaner
import io.memweir.internal.call
import io.memweir.internal.limitOf
import io.memweir.internal.notNegative
import io.memweir.internal.whenDropped
import java.lang.ref.Reference
import java.util.concurrent.ThreadLocalRandom
import io.memweir.internal.AccountStats as StatsCall

/**
 * A named budget inside a pool. It limits the active bytes of its own buffers and of the accounts
 * below it. Made by [Device.createAccount] or [Device.reserve].
 */
public class Account private constructor(
    public val device: Device,
    public val parent: Account?,
    internal val handle: AccountHandle,
) : AutoCloseable {
    private val cleanup = run {
        val account = handle
        val pool = device.handle
        whenDropped(this) {
            account.close()
            pool.numCleaned.incrementAndGet()
        }
    }

    /** Its name after those of its parents, as "server/cache". */
    public val path: String get() = handle.path

    public val isClosed: Boolean get() = handle.isClosed

    /** As [Device.allocate], charged to this account. */
    @JvmOverloads
    public fun allocate(
        size: Long,
        alignment: Long = 256,
        stream: AnyStream? = null,
        tag: String? = null,
        properties: Properties? = null,
    ): Buffer = device.allocate(size, alignment, stream, tag, this, properties)

    public fun allocate(size: Long, tag: String?): Buffer = allocate(size, 256, null, tag)

    /** As [Device.createAccount], below this account. */
    @JvmOverloads
    public fun createAccount(name: String, limit: Long? = null, reserve: Long = 0): Account =
        create(device, this, name, limit, reserve)

    /** As [Device.reserve], within this account's limit. */
    public fun reserve(size: Long): Account = createAccount(reservationName(), null, size)

    /** Changes the limit, or lifts it with null. Live buffers are never taken away. */
    public fun setLimit(limit: Long?): Unit = call(AccountSetLimit) {
        it.account.value = open()
        it.limitBytes.value = limitOf(limit, "the limit")
        send()
    }

    /** Its figures, including the accounts below it. */
    public fun stats(): AccountStats = call(StatsCall) {
        it.account.value = open()
        send()
        AccountStats(
            path = path, // The library's text would end if another thread closed the account now.
            limitBytes = it.limitBytes.limit,
            reserveBytes = it.reserveBytes.amount,
            activeBytes = it.activeBytes.amount,
            requestedBytes = it.requestedBytes.amount,
            wrappedBytes = it.wrappedBytes.amount,
            peakActiveBytes = it.peakActiveBytes.amount,
            numAllocs = it.numAllocs.amount,
            numFrees = it.numFrees.amount,
            numOom = it.numOom.amount,
        )
    }

    /**
     * Takes no more requests. Its name and its reserved room are free again once its last buffer,
     * view and account have ended. Closing again does nothing.
     */
    override fun close() {
        if (isClosed) return
        cleanup.disarm()
        handle.close()
        Reference.reachabilityFence(this)
    }

    override fun toString(): String = "Account($path${if (isClosed) ", closed" else ""})"

    internal fun open(): Long {
        check(!isClosed) { "use after close: the account $path is closed" }
        return handle.value
    }

    internal companion object {
        fun reservationName(): String =
            "reservation-%08x".format(ThreadLocalRandom.current().nextInt())

        fun create(
            device: Device,
            parent: Account?,
            name: String,
            limit: Long?,
            reserve: Long,
        ): Account {
            Cleaner.help()
            val value = device.afterCollectingIfRefused(ErrorCode.ALREADY_EXISTS) {
                device.call(AccountCreate) {
                    it.device.value = device.open()
                    it.parent.value = parent?.open() ?: 0
                    it.name.value = text(name)
                    it.limitBytes.value = notNegative(limit ?: 0, "the limit")
                    it.limitIsSet.value = limit != null
                    it.reserveBytes.value = notNegative(reserve, "the reserve")
                    Callbacks.reclaiming { context ->
                        it.reclaim.value = context.trampolines.invoke
                        it.reclaimContext.value = context.id
                        send()
                    }
                    it.account.value
                }
            }
            val path = if (parent == null) name else "${parent.path}/$name"
            val handle = AccountHandle(value, path, parent?.handle, device.handle)
            return Account(device, parent, handle)
        }
    }
}
