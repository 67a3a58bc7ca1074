package io.memweir

import com.sun.jna.Native
import org.junit.jupiter.api.Assertions.assertEquals
import org.junit.jupiter.api.Assertions.assertTrue
import org.junit.jupiter.api.assertThrows
import org.junit.jupiter.api.fail
import org.junit.jupiter.params.ParameterizedTest
import org.junit.jupiter.params.provider.ValueSource
import java.io.File
import java.nio.file.Files
import java.nio.file.Path
import java.util.concurrent.Callable
import java.util.concurrent.CopyOnWriteArrayList
import java.util.concurrent.Executors
import java.util.concurrent.TimeUnit
import java.util.logging.Handler
import java.util.logging.Logger

const val MIB = 1L shl 20
const val GIB = 1L shl 30
const val HANG_SECONDS = 120L

@ParameterizedTest
@ValueSource(strings = ["host", "sim", "sim-blocks", "vulkan:0"])
annotation class OnEveryDevice

/** On those whose memory holds bytes. */
@ParameterizedTest
@ValueSource(strings = ["host", "vulkan:0"])
annotation class OnRealDevices

object Project {
    val root: Path = Path.of(System.getProperty("test.root")).normalize()
    val include: Path = root.resolve("capi/include")
    val library: Path = Path.of(System.getProperty("test.native"), "libmemweir.so.1").toRealPath()
    val python: String = System.getProperty("test.python")
}

/** Quick to give up on memory in flight. */
fun withDevice(name: String, vararg settings: Pair<String, Any?>, body: (Device) -> Unit) =
    Memweir.openDevice(name, "park_timeout_ms" to 10, *settings).use(body)

val Device.requested: Long get() = memoryStats().requestedBytes

fun assertContains(text: String?, part: String) =
    assertTrue(text != null && part in text) { "'$part' is not in: $text" }

inline fun <reified E : Throwable> throwsWith(part: String, body: () -> Unit): E =
    assertThrows<E>(body).also { assertContains(it.message, part) }

fun refused(code: ErrorCode, part: String = "", body: () -> Unit) =
    assertEquals(code, throwsWith<MemweirException>(part, body).code)

/** Runs in a frame of its own, which leaves no reference behind for the collector to find. */
fun <R> apart(body: () -> R): R = body()

fun eventually(what: String, holds: () -> Boolean) {
    val start = System.nanoTime()
    while (!holds()) {
        if (System.nanoTime() - start > TimeUnit.SECONDS.toNanos(HANG_SECONDS)) fail(what)
        Thread.sleep(20)
    }
}

/** Runs [body] for each index on [threads] threads, and passes on the first exception. */
fun <R> inParallel(count: Int, threads: Int = count, body: (Int) -> R): List<R> {
    val pool = Executors.newFixedThreadPool(threads)
    try {
        return pool.invokeAll(List(count) { Callable { body(it) } }).map { it.get() }
    } finally {
        pool.shutdown()
    }
}

/** Gives what the binding logs during [body]. */
fun warningsOf(body: () -> Unit): List<java.util.logging.LogRecord> {
    Memweir.collectGarbage()
    val records = CopyOnWriteArrayList<java.util.logging.LogRecord>()
    val handler = object : Handler() {
        override fun publish(record: java.util.logging.LogRecord) {
            records += record
        }

        override fun flush() {}

        override fun close() {}
    }
    val logger = Logger.getLogger("io.memweir")
    logger.addHandler(handler)
    logger.useParentHandlers = false
    try {
        body()
    } finally {
        logger.removeHandler(handler)
        logger.useParentHandlers = true
    }
    return records
}

data class Outcome(val status: Int, val output: String, val errors: String) {
    /** The output of a run that has ended well and without a complaint. */
    fun clean(): String {
        assertEquals(0 to "", status to errors, output)
        return output
    }
}

fun runProcess(command: List<Any>, environment: Map<String, Any> = emptyMap()): Outcome {
    val (output, errors) = List(2) { Files.createTempFile("memweir-test", ".txt").toFile() }
    val builder = ProcessBuilder(command.map { "$it" }).redirectOutput(output).redirectError(errors)
    builder.environment() -= setOf("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS") // They are echoed.
    environment.forEach { (name, value) -> builder.environment()[name] = "$value" }
    val process = builder.start()
    try {
        assertTrue(process.waitFor(HANG_SECONDS, TimeUnit.SECONDS)) { "$command hangs" }
        return Outcome(process.exitValue(), output.readText(), errors.readText())
    } finally {
        process.destroyForcibly()
        output.delete()
        errors.delete()
    }
}

fun compileC(source: Path, result: Path, vararg flags: String): Path {
    val strict = listOf("cc", "-std=c99", "-Wall", "-Wextra", "-Werror", "-I${Project.include}")
    runProcess(strict + listOf(source, "-o", result) + flags).clean()
    return result
}

fun placeOf(type: Class<*>): Path = Path.of(type.protectionDomain.codeSource.location.toURI())

/** The jar and what it needs, which is not Micrometer, and the tests' own programs. */
fun classPath(): List<Path> =
    listOf(Device::class, Native::class, Unit::class, Outcome::class).map { placeOf(it.java) }

fun runJava(
    vararg arguments: Any,
    classPath: List<Path> = classPath(),
    environment: Map<String, Any> = emptyMap(),
): Outcome {
    val java = Path.of(System.getProperty("java.home"), "bin", "java")
    val quick = listOf("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData")
    val path = classPath.joinToString(File.pathSeparator)
    val options = quick + listOf("--enable-native-access=ALL-UNNAMED", "-cp", path)
    return runProcess(listOf(java) + options + arguments, environment)
}
