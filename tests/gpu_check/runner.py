"""Runs each step in a process of its own, within its time limit and the whole check's."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
PROJECT = HERE.parents[1]
RECORD_MARK = "record: "
LACK_OF_TIME = "as the check's time was up"

_LEAST_SECONDS = 5
_SETTINGS_OF_ALLOCATORS = ("MEMWEIR_", "PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF")


@dataclass(frozen=True)
class Outcome:
    failure: str | None
    output: str = ""

    def records(self) -> list[Any]:
        """What the process passed to `emit`, even if it failed later."""
        found = []
        for line in self.output.splitlines():
            if line.startswith(RECORD_MARK):
                with contextlib.suppress(ValueError):  # It was ended in the middle of the line.
                    found.append(json.loads(line.removeprefix(RECORD_MARK)))
        return found


def emit(record: Mapping[str, object]) -> None:
    print(f"\n{RECORD_MARK}{json.dumps(record)}", flush=True)


def script(name: str, *arguments: str | Path) -> list[str | Path]:
    return [sys.executable, "-X", "faulthandler", HERE / name, *arguments]


class Runner:
    def __init__(self, work: Path, seconds: float, *, rehearsing: bool) -> None:
        self.work = work
        self.rehearsing = rehearsing
        self.variables = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(_SETTINGS_OF_ALLOCATORS)
        } | {"PYTHONUNBUFFERED": "1"}
        # A rehearsal is for any machine, however slow.
        self.patience = 10 if rehearsing else 1
        self._deadline = time.monotonic() + seconds * self.patience
        self._running: set[int] = set()

    def run(
        self,
        command: Sequence[str | Path],
        seconds: float,
        variables: Mapping[str, str] | None = None,
    ) -> Outcome:
        limit = min(seconds * self.patience, self._deadline - time.monotonic())
        if limit < _LEAST_SECONDS:
            return Outcome(f"not run, {LACK_OF_TIME}")
        # A file and not a pipe, which a stray grandchild could hold open.
        with tempfile.TemporaryFile() as log:
            try:
                process = subprocess.Popen(
                    command,
                    cwd=PROJECT,
                    env={**self.variables, **(variables or {})},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            except OSError as error:
                return Outcome(f"cannot start {command[0]}: {error.strerror}")
            failure = self._wait(process, limit)
            log.seek(0)
            return Outcome(failure, log.read().decode(errors="replace"))

    def stop(self) -> None:
        self._deadline = 0
        for group in list(self._running):
            _end_group(group)

    def _wait(self, process: "subprocess.Popen[bytes]", limit: float) -> str | None:
        self._running.add(process.pid)
        try:
            status = process.wait(limit)
        except subprocess.TimeoutExpired:
            late = time.monotonic() >= self._deadline
            return f"stopped, {LACK_OF_TIME}" if late else f"stopped after {limit:.0f} s"
        finally:
            _end_group(process.pid)
            self._running.discard(process.pid)
            # Its memory must be back before the next step, but a hung driver must not hold us.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_LEAST_SECONDS)
        if status < 0:
            return f"ended by signal {-status}"
        return f"exit status {status}" if status else None


def _end_group(group: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)
