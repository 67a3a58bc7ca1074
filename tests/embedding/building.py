"""Runs commands and compilers for the tests here."""

import os
import subprocess
from pathlib import Path

PROJECT = Path(__file__).parents[2]
HERE = Path(__file__).parent
INCLUDE = PROJECT / "capi/include"
HEADER = INCLUDE / "memweir/memweir.h"
TREE = PROJECT / "build/plain"
LIBRARY = TREE / "capi/libmemweir.so.1"
STRICT = ["-Wall", "-Wextra", "-Wshadow", "-Wconversion", "-pedantic-errors", "-Werror"]
HANG_SECONDS = 1800


def attempt(
    *command: str | Path, stdin: str = "", cwd: Path | None = None, **variables: str | Path
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command,
        input=stdin,
        capture_output=True,
        text=True,
        cwd=cwd,
        env={**os.environ, **variables},
        timeout=HANG_SECONDS,
        check=False,
    )


def run(
    *command: str | Path, stdin: str = "", cwd: Path | None = None, **variables: str | Path
) -> str:
    """Gives the output of a command that must succeed."""
    result = attempt(*command, stdin=stdin, cwd=cwd, **variables)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build_project(source: Path, tree: Path, *options: str) -> None:
    run("cmake", "-S", source, "-B", tree, "-G", "Ninja", *options)
    run("cmake", "--build", tree)
