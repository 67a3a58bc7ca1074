package io.memweir

import com.sun.jna.Native
import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Assertions.assertFalse
import org.junit.jupiter.api.Test
import org.junit.jupiter.api.io.TempDir
import org.junit.jupiter.params.ParameterizedTest
import org.junit.jupiter.params.provider.ValueSource
import java.nio.file.Path
import kotlin.io.path.copyTo
import kotlin.io.path.exists
import kotlin.io.path.readText
import kotlin.io.path.writeText

/** Loading, unloading and exit, each in a JVM of its own. */
class ProcessTest {
    @TempDir lateinit var folder: Path

    private fun load(vararg options: String, environment: Map<String, Any> = emptyMap()) = runJava(
        *options,
        "io.memweir.programs.Load",
        environment = environment,
    ).clean().trim().lines()

    private fun altered(fault: String) = compileC(
        Project.root.resolve("tests/python/altered_library.c"),
        folder.resolve("$fault.so"),
        "-shared",
        "-fPIC",
        "-DFAULT=$fault",
        "-DREAL_LIBRARY=\"${Project.library}\"",
        "-ldl",
    )

    @Test
    fun `the jar carries the project's version of the library, and leaves no file`() {
        val version = Regex("""project\(memweir VERSION ([0-9.]+)""")
            .find(Project.root.resolve("CMakeLists.txt").readText())!!.groupValues[1]
        assertEquals(version, Memweir.libraryVersion())
        assertEquals("memweir-$version.jar", "${placeOf(Device::class.java).fileName}")
        assertFalse(Path.of(Memweir.libraryPath()).exists())
    }

    @Test
    fun `a property names another library, but a loaded one comes first`() {
        val copy = Project.library.copyTo(folder.resolve("another copy.so"))
        assertEquals("$copy", load("-Dmemweir.library=$copy").first())
        val preloaded = mapOf("LD_PRELOAD" to Project.library)
        assertEquals(
            "${Project.library}",
            load("-Dmemweir.library=$copy", environment = preloaded).first(),
        )
    }

    @Test
    fun `a missing or foreign library is an exception that says so, each time`() {
        val source = folder.resolve("foreign.c").apply { writeText("int foreign;\n") }
        val reasons = mapOf(
            folder.resolve("absent.so") to "cannot open shared object file",
            source to "memweir.library",
            compileC(source, folder.resolve("foreign.so"), "-shared", "-fPIC") to "not Memweir",
        )
        for ((file, reason) in reasons) {
            val (output, again) = load("-Dmemweir.library=$file")
            assertEquals(output, again)
            for (part in listOf("UNAVAILABLE", "$file", reason)) assertContains(output, part)
        }
        assertContains(load("-Dos.arch=x86_64").first(), "the jar has none for linux-x86_64")
    }

    @ParameterizedTest
    @ValueSource(strings = ["OTHER_MAJOR_VERSION", "SHORT_TABLE"])
    fun `an incompatible library is refused`(fault: String) {
        val library = altered(fault)
        val output = load("-Dmemweir.library=$library").first()
        assertContains(output, "FAILED_PRECONDITION $library has interface version")
    }

    @Test
    fun `a hundred exits with live buffers and pending frees are clean`() {
        val endings = listOf("return", "exit", "daemons", "late")
        inParallel(100, threads = Runtime.getRuntime().availableProcessors() + 1) { run ->
            val device = if (run < 8) "vulkan:0" else listOf("host", "sim", "sim-blocks")[run % 3]
            val ending = if (run == 8) "delayed" else endings[run % 4]
            val outcome = runJava("io.memweir.programs.Exit", device, ending)
            // JNA complains about a wait that comes after the JVM has gone.
            val errors = outcome.errors.lines().filterNot { ending == "delayed" && "attach" in it }
            assertEquals(
                Outcome(0, "ready\n", ""),
                outcome.copy(errors = errors.joinToString("")),
                ending,
            )
        }
    }

    @Test
    fun `the class loader can be collected, whether or not JNA is in it`() {
        val jna = placeOf(Native::class.java)
        inParallel(2) { isShared ->
            val outer = listOf(placeOf(javaClass)) + listOf(jna).take(isShared)
            val inner = (classPath() - outer.drop(1).toSet()).toTypedArray()
            // Else JNA runs ldconfig, and the JDK's thread for that lingers for a minute.
            val option = "-Djna.platform.library.path=$folder"
            val outcome = runJava(option, "io.memweir.programs.Unload", *inner, classPath = outer)
            assertEquals("collected\n", outcome.clean())
        }
    }
}
