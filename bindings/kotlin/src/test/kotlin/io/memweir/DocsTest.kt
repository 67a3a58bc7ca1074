package io.memweir

import org.junit.jupiter.api.Assertions.assertTrue
import org.junit.jupiter.api.DynamicTest
import org.junit.jupiter.api.DynamicTest.dynamicTest
import org.junit.jupiter.api.TestFactory
import java.nio.file.Path
import kotlin.io.path.readLines
import kotlin.io.path.writeLines

/** Every block in docs/kotlin.md runs by itself. */
class DocsTest {
    private val lines = Project.root.resolve("docs/kotlin.md").readLines()

    private fun blocks(language: String, run: (line: Int) -> Unit): List<DynamicTest> =
        (1..lines.size).filter { lines[it - 1] == "```$language" }
            .map { line -> dynamicTest("kotlin.md:$line") { run(line) } }
            .also { assertTrue(it.isNotEmpty()) }

    /** The build has compiled them: see extract_snippets.sh. */
    @TestFactory
    fun kotlin() = blocks("kotlin") { line ->
        Class.forName("snippets.line$line.MainKt").getMethod("main").invoke(null)
    }

    @TestFactory
    fun java() = blocks("java") { line ->
        val source = Path.of("Line$line.java").writeLines(
            lines.drop(line).takeWhile {
                it != "```"
            },
        )
        runJava(source).clean()
    }
}
