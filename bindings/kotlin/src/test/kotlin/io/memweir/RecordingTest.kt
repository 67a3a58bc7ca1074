package io.memweir

import org.junit.jupiter.api.Assertions.assertFalse
import org.junit.jupiter.api.Test
import org.junit.jupiter.api.io.TempDir
import java.nio.file.Files
import java.nio.file.Path

class RecordingTest {
    private fun textOf(file: Path) = String(Files.readAllBytes(file), Charsets.ISO_8859_1)

    @Test
    fun `a recording keeps the latest events until it is stopped`(@TempDir folder: Path) {
        withDevice("sim") { device ->
            val file = folder.resolve("run.pickle")
            device.startRecording(file, maxEvents = 2)
            device.allocate(100, tag = "earlier").close()
            device.allocate(100, tag = "later").close()
            device.stopRecording()
            assertContains(textOf(file), "later")
            assertFalse("earlier" in textOf(file))

            device.allocate(100, tag = "weights").use { device.saveSnapshot(file) }
            assertContains(textOf(file), "weights")
            assertFalse("later" in textOf(file))
        }
    }

    @Test
    fun `a bad path or size is refused`(@TempDir folder: Path) {
        withDevice("sim") { device ->
            val file = folder.resolve("missing/run.pickle")
            refused(ErrorCode.NOT_FOUND, "cannot write") { device.startRecording(file) }
            refused(ErrorCode.NOT_FOUND, "cannot write") { device.saveSnapshot(file) }
            throwsWith<IllegalArgumentException>("above 0") { device.startRecording(maxEvents = 0) }
        }
    }
}
