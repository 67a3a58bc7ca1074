package io.memweir

import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Test
import org.junit.jupiter.api.assertThrows

class AccountTest {
    @OnEveryDevice
    fun `an account limits and counts those below it`(name: String) = withDevice(name) { device ->
        device.createAccount("server", limit = 2048).use { server ->
            server.createAccount("cache").use { cache ->
                cache.allocate(1000).use {
                    val details = assertThrows<OutOfMemoryException> {
                        cache.allocate(2000)
                    }.details
                    assertEquals("server" to 2048L, details.account to details.accountLimitBytes)
                    assertEquals(1024, details.accountUsedBytes)
                    val expected =
                        AccountStats("server/cache", null, 0, 1024, 1000, 0, 1024, 1, 0, 1)
                    assertEquals(expected, cache.stats())
                    assertEquals(cache.path, device.holders().single().account)
                    server.setLimit(null)
                    cache.allocate(2000).close()
                }
            }
        }
    }

    @Test
    fun `reserved room is refused to others until the close`() =
        withDevice("sim", "budget" to GIB) { device ->
            device.reserve(GIB).use { room ->
                assertThrows<OutOfMemoryException> { device.allocate(GIB) }
                assertThrows<OutOfMemoryException> { device.reserve(GIB) }
                room.allocate(GIB).close()
            }
            device.allocate(GIB).close()
            assertEquals(2, device.memoryStats().numOom)
        }

    @Test
    fun `a closed account ends with what is below it`() = withDevice("sim") { device ->
        val server = device.createAccount("server")
        val cache = server.createAccount("cache")
        val (closed, freed, detached) = List(3) { cache.allocate(10) }
        listOf(server, cache, server).forEach(Account::close)
        throwsWith<IllegalStateException>("server/cache is closed") { cache.allocate(1) }
        closed.close()
        freed.free()
        refused(ErrorCode.ALREADY_EXISTS) { device.createAccount("server") }
        device.freeAddress(detached.detach())
        device.createAccount("server").close()
    }

    @Test
    fun `views that were dropped do not keep a name or its room`() =
        withDevice("host", "budget" to 8 * MIB) { device ->
            repeat(3) {
                apart {
                    device.createAccount("request").use { a ->
                        a.allocate(1).use { it.windows() }
                    }.size
                }
                apart {
                    device.reserve(6 * MIB).use { a -> a.allocate(1).use { it.windows() } }.size
                }
            }
            Memweir.collectGarbage()
            assertEquals(emptyList<Holder>(), device.holders())
        }

    @Test
    fun `a dropped account closes with its last buffer`() = withDevice("sim") { device ->
        apart {
            val buffer = apart { device.createAccount("model").createAccount("layer").allocate(1) }
            refused(ErrorCode.ALREADY_EXISTS) { device.createAccount("model") }
            buffer.close()
        }
        device.createAccount("model").close()
    }
}
