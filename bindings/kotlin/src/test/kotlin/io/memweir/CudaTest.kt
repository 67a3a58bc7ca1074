package io.memweir

import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Test
import org.junit.jupiter.params.ParameterizedTest
import org.junit.jupiter.params.provider.ValueSource

class CudaTest {
    /** The stand-in ends a process that broke a rule of the driver with a status of its own. */
    @ParameterizedTest
    @ValueSource(strings = ["pages", "async"])
    fun `streams, copies and captures work over the stand-in driver`(mode: String) {
        val driver = Project.library.resolve("../../tests/cuda/stand_in/libcuda.so.1").normalize()
        val outcome = runJava(
            "io.memweir.programs.OverCuda",
            driver,
            mode,
            environment = mapOf("LD_PRELOAD" to driver),
        )
        assertEquals("done\n", outcome.clean())
    }

    @Test
    fun `a CUDA stream is refused where it has no meaning`() = withDevice("host") { device ->
        throwsWith<IllegalArgumentException>("ambiguous") { CudaStream(0) }
        refused(ErrorCode.INVALID_ARGUMENT) { device.allocate(1, CudaStream.LEGACY) }
        device.announceCapture().close()
    }
}
