package io.memweir

import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Assertions.assertFalse
import org.junit.jupiter.api.Assertions.assertNotEquals
import org.junit.jupiter.api.Assertions.assertTrue
import org.junit.jupiter.api.Test
import org.junit.jupiter.api.assertThrows
import java.time.Duration

class ExecutableTest {
    private fun layer() = Program()
        .argument("x", 4000)
        .temporary("first", MIB, 0, 2)
        .temporary("second", MIB, 2, 4)
        .output("y", 2000, lower = 1)

    @Test
    fun `the statistics count each kind of buffer in its space`() {
        val program = Program(codeSize = 1, hostCodeSize = 2)
            .constant("table", 10)
            .argument("x", 4000)
            .argument("y", 300)
            .output("sum", 4000, donor = "x")
            .output("flag", 7)
            .temporary("t", 512, 0, 1)
            .argument("index", 50, space = MemorySpace.HOST)
            .output("log", 60, space = MemorySpace.HOST)
            .temporary("staging", 1024, 0, 1, space = MemorySpace.HOST)
        program.compile().use {
            val expected = CompiledMemoryStats(11, 4300, 4007, 4000, 512, 2, 50, 60, 0, 1024, 4829)
            assertEquals(expected, it.memoryStats())
            assertEquals(it.placement("x"), it.placement("sum"))
            assertTrue(it.allocations[it.placement("x").allocation].donated)
            assertEquals(1024L to 1024L, it.hostArenaBytes to it.hostLowerBoundBytes)
        }
    }

    @Test
    fun `temporaries share an arena, around gaps and pins`() {
        val program = Program()
            .temporary("sleeper", 1000, 0, 10, gaps = listOf(Gap(4, 6)), offset = 24)
            .temporary("guest", 1024, 4, 6, alignment = 512)
        program.compile(capacity = 1024, timeLimit = Duration.ofSeconds(Long.MAX_VALUE)).use {
            assertEquals(
                Placement(0, 24, 1000) to Placement(0, 0, 1024),
                it.placement("sleeper") to it.placement("guest"),
            )
            assertEquals(1024L to Verdict.FITS, it.arenaBytes to it.verdict)
            assertTrue(it.isOptimal && it.lowerBoundBytes == 1024L)
        }
        program.compile(capacity = 1000, workLimit = 0).use {
            assertEquals(Verdict.DOES_NOT_FIT, it.verdict)
        }
    }

    @Test
    fun `a program far larger than a frame is planned`() {
        val program = Program()
        for (step in 0L until 20_000) program.temporary("t$step", 256, step, step + 1)
        program.compile().use { assertEquals(256, it.arenaBytes) }
    }

    @Test
    fun `a bad program names its buffer`() {
        throwsWith<IllegalArgumentException>("named x") { layer().argument("x", 1) }
        throwsWith<IllegalArgumentException>("size of z") { layer().output("z", -1) }
        throwsWith<IllegalArgumentException>("nobody") { layer().output("z", 1, donor = "nobody") }
        refused(ErrorCode.INVALID_ARGUMENT, "backwards") {
            layer().temporary("backwards", 1, 5, 3).compile()
        }
    }

    @Test
    fun `an interrupt cancels the planning`() {
        Thread.currentThread().interrupt()
        try {
            refused(ErrorCode.CANCELLED) { layer().compile() }
        } finally {
            assertTrue(Thread.interrupted())
        }
    }

    @Test
    fun `a stop makes do with the first plan, and its exception is the caller's`() {
        var asked = 0
        layer().compile(stop = { ++asked > 0 }).use { assertTrue(asked > 0 && it.arenaBytes > 0) }
        throwsWith<IllegalStateException>("enough") { layer().compile(stop = { error("enough") }) }
    }

    @Test
    fun `an argument that is overwritten must be donated`() = withDevice("sim") { device ->
        layer().output("next", 4000, donor = "x").compile().use { executable ->
            device.allocate(4000).use { x ->
                val given = mapOf("x" to x)
                throwsWith<IllegalArgumentException>("donate it") { executable.load(device, given) }
                executable.load(device, donate = given).use { loaded ->
                    assertEquals(x.address, loaded["next"].address)
                    loaded.renew(donate = mapOf("x" to loaded["next"]))
                    assertEquals(x.address, loaded["x"].address)
                    loaded.renew()
                    assertNotEquals(x.address, loaded["x"].address)
                }
            }
        }
        assertEquals(0, device.requested)
    }

    @OnEveryDevice
    fun `loading allocates what is not bound, and holds what is`(name: String) =
        withDevice(name) { device ->
            val executable = layer().compile()
            val x = device.allocate(4000)
            val loaded = executable.load(device, mapOf("x" to x), tag = "layer")
            assertEquals(x.address, loaded["x"].address)
            assertEquals(loaded["first"].address, loaded["second"].address)
            listOf(x, executable, executable).forEach(AutoCloseable::close)
            assertEquals(mapOf("layer" to MIB + 2000, null to 4000L), device.tagTotals())
            val result = loaded["y"].crop()
            repeat(2) { loaded.close() }
            assertEquals(2000, device.requested)
            result.close()
            throwsWith<IllegalStateException>("use after close") { loaded["y"] }
            throwsWith<IllegalStateException>("use after close") { executable.memoryStats() }
        }

    @Test
    fun `new outputs leave the last ones alone`() = withDevice("host") { device ->
        layer().compile().use { executable ->
            executable.load(device).use { loaded ->
                val arena = loaded["first"].address
                loaded["y"].crop().use { kept ->
                    loaded.renew()
                    assertNotEquals(kept.address, loaded["y"].address)
                    assertEquals(arena, loaded["first"].address)
                }
                assertEquals(MIB + 6000, device.requested)
            }
        }
        assertEquals(0, device.requested)
    }

    @Test
    fun `the host space comes from its own device`() = withDevice("sim") { device ->
        withDevice("host") { host ->
            layer().output("log", 60, space = MemorySpace.HOST).compile().use { executable ->
                executable.load(device).use {
                    assertEquals(Memweir.device("host"), it["log"].device)
                }
                executable.load(device, hostDevice = host).use {
                    assertEquals(host to 60L, it["log"].device to host.requested)
                }
            }
        }
    }

    @Test
    fun `a load that cannot be served leaves nothing behind`() = withDevice("sim") { device ->
        layer().compile().use { executable ->
            device.createAccount("small", limit = MIB).use { account ->
                assertTrue(executable.fits(device))
                assertFalse(executable.fits(device, account = account))
                assertThrows<OutOfMemoryException> { executable.load(device, account = account) }
            }
            device.allocate(10).use { short ->
                assertThrows<MemweirException> { executable.load(device, mapOf("x" to short)) }
                throwsWith<IllegalArgumentException>("first: it is a temporary") {
                    executable.load(device, mapOf("first" to short))
                }
            }
        }
        assertEquals(0, device.requested)
    }
}
