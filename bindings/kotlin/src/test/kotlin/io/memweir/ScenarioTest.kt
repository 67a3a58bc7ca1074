package io.memweir

import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Assertions.assertTrue
import java.nio.file.Path
import kotlin.io.path.readLines

/** Runs tests/scenario/scenario.txt, which says what its steps and the output are. */
private class Scenario(private val device: Device, private val script: Path) {
    private val buffers = HashMap<Long, Buffer>()
    private val streams = HashMap<Long, Stream>()
    private val accounts = HashMap<Long, Account>()

    fun run(): List<String> = script.readLines().filter { it.firstOrNull()?.isLetter() == true }
        .map { line ->
            val words = line.substringBefore('#').trim().split(Regex(" +"))
            val cause = try {
                step(words[0], words.drop(1).map(String::toLong) + List(5) { 0L })
                0
            } catch (failure: OutOfMemoryException) {
                failure.oomCause.ordinal + 1
            }
            "${words[0]} $cause ${figures().joinToString(" ")}"
        }

    private fun step(verb: String, numbers: List<Long>) {
        val (a, b, c, d, e) = numbers
        when (verb) {
            "stream" -> streams[a] = device.createStream()
            "account" -> accounts[a] = device.createAccount("account", limit = b)
            "allocate" -> buffers[a] = device.allocate(b, c, streams[d], account = accounts[e])
            "map" -> buffers[a] = device.mapFile(script, b, c)
            "crop" -> buffers[a] = buffers.getValue(b).crop(c, d)
            "retain" -> buffers.getValue(a).retain()
            "use" -> buffers.getValue(a).recordUse(streams.getValue(b))
            "free" -> buffers.getValue(a).free(streams[b])
            "submit" -> streams.getValue(a).submit()
            "advance" -> streams.getValue(a).advance()
            "budget" -> device.setBudget(a)
            "trim" -> device.trim(a)
            "reset" -> device.resetPeakMemoryStats()
            else -> error("unknown step $verb")
        }
    }

    private fun figures(): List<Any> = with(device.memoryStats()) {
        val ledger = device.accountingSnapshot()
        listOf(
            if (deviceMemorySource == MemorySource.SIMULATED) deviceFreeBytes else 0,
            deviceTotalBytes, deviceMemorySource.ordinal, activeBytes, requestedBytes,
            reservedBytes, cachedBytes, peakActiveBytes, peakReservedBytes, peakRequestedBytes,
            numAllocs, numFrees, numOom, numInflightParkWaits, wrappedBytes, wrappedAllocs,
            ledger.outstandingBytes, ledger.releasedBytes, device.failureReport().toJson(),
        )
    }
}

class ScenarioTest {
    @OnEveryDevice
    fun `C, Python and Kotlin give the same figures after every step`(name: String) {
        val script = folder.resolve("scenario.txt")
        val inC = runProcess(listOf(programInC, script, name)).clean().trim().lines()
        val python = listOf(Project.python, folder.resolve("run_scenario.py"), script, name)
        assertEquals(inC, runProcess(python).clean().trim().lines(), "Python")
        withDevice(name) { assertEquals(inC, Scenario(it, script).run(), "Kotlin") }

        // Agreement about a figure that never moves would show nothing.
        val rows = inC.map { it.split(" ") }
        val moving = (0 until 20).filter { column -> rows.distinctBy { it[column] }.size > 1 }
        val expected = listOf(1) + (5..19) - if (name == "vulkan:0") setOf(16, 17) else emptySet()
        assertTrue(moving.containsAll(expected), "$moving")
    }

    private companion object {
        val folder: Path = Project.root.resolve("tests/scenario")
        val programInC = compileC(
            folder.resolve("run_scenario.c"),
            Path.of("run_scenario").toAbsolutePath(),
            "${Project.library}",
            "-Wl,-rpath,${Project.library.parent}",
        )
    }
}
