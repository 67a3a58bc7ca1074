package io.memweir

import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Assertions.assertTrue
import org.junit.jupiter.api.Test
import java.nio.file.Path
import java.time.Duration
import java.util.HexFormat

class SharingTest {
    private fun Buffer.text() = String(download()).trimEnd('\u0000')

    @Test
    fun `one buffer passes through Kotlin, C and Python`() = withDevice("host") { device ->
        val inC = compileC(
            Project.root.resolve("examples/open_shared.c"),
            Path.of("open_shared").toAbsolutePath(),
            "${Project.library}",
            "-Wl,-rpath,${Project.library.parent}",
        )
        val inPython = """
            import sys, memweir
            buffer = memweir.device("host").open_shared(bytes.fromhex(sys.argv[1]))
            buffer.upload(b", Python", buffer.download().index(0))
        """.trimIndent()
        device.createHeap("shared", shareable = true).use { heap ->
            heap.allocate(64).use { buffer ->
                buffer.upload("Kotlin".toByteArray().copyOf(64))
                val token = HexFormat.of().formatHex(buffer.share())
                assertEquals("Kotlin\n", runProcess(listOf(inC, token)).clean())
                runProcess(listOf(Project.python, "-c", inPython, token)).clean()
                assertEquals("Kotlin, C, Python", buffer.text())
            }
        }
    }

    @Test
    fun `a buffer of Python's outlasts that process`() = withDevice("host") { device ->
        val owner = """
            import sys, memweir
            host = memweir.device("host")
            buffer = host.allocate(6, heap=host.create_heap("shared", shareable=True))
            buffer.upload(b"Python")
            print(buffer.share().hex(), flush=True)
            sys.stdin.read()
        """.trimIndent()
        val process = ProcessBuilder(Project.python, "-c", owner).start()
        val token = HexFormat.of().parseHex(process.inputReader().readLine())
        device.openShared(token, tag = "received").use { buffer ->
            process.destroyForcibly().waitFor()
            assertEquals("Python", buffer.text())
            assertEquals(6, device.residency().importedBytes)
        }
        refused(ErrorCode.NOT_FOUND, "has ended") { device.openShared(token) }
    }

    @OnRealDevices
    fun `an opening waits for the owner's work, and bad tokens are refused`(name: String) =
        withDevice(name) { device ->
            val heap = device.createHeap("shared", shareable = true)
            assertTrue(heap.stats().isShareable)
            val stream = device.createStream()
            device.allocate(5, stream = stream, heap = heap).use { buffer ->
                buffer.upload("ready".toByteArray())
                stream.submit()
                val token = buffer.share()
                refused(ErrorCode.DEADLINE_EXCEEDED) {
                    device.openShared(token, timeout = Duration.ofMillis(20))
                }
                stream.advance()
                device.openShared(token).use { assertEquals("ready", it.text()) }
                refused(ErrorCode.INVALID_ARGUMENT, "token") { device.openShared(token.copyOf(9)) }
            }
            device.allocate(5).use { refused(ErrorCode.FAILED_PRECONDITION) { it.share() } }
            listOf(stream, heap).forEach(AutoCloseable::close)
        }
}
