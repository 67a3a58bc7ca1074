"""The one report, in Markdown. It is rewritten after each stage, so that it survives the rest."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from runner import RECORD_MARK, Outcome

_LOG_CHARACTERS = 40_000


@dataclass
class Section:
    title: str
    seconds: float = 0
    failures: list[str] = field(default_factory=list)
    omissions: list[str] = field(default_factory=list)
    """What was left out, and does not fail the check."""
    parts: list[str] = field(default_factory=list)

    def check(self, step: str, outcome: Outcome) -> bool:
        """Note a failure, with the process's output."""
        if outcome.failure is None:
            return True
        self.failures.append(f"{step}: {outcome.failure}")
        self.add_log(step, outcome.output)
        return False

    def add_log(self, step: str, output: str) -> None:
        lines = (line for line in output.splitlines() if line and not line.startswith(RECORD_MARK))
        text = "\n".join(map(_printable, lines))
        if len(text) > _LOG_CHARACTERS:
            text = f"{text[: _LOG_CHARACTERS // 2]}\n[...]\n{text[-_LOG_CHARACTERS // 2 :]}"
        if text:
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            self.parts.append(f"Output of {step}:\n\n{fence}\n{text}\n{fence}")

    def verdict(self) -> str:
        notes = [*self.failures, *self.omissions]
        if self.failures:
            return f"FAILED. {'; '.join(notes)}"
        return "; ".join(["passed", *notes] if self.parts else notes or ["passed"])


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    cells = [[_as_text(cell) for cell in row] for row in (header, *rows)]
    widths = [min(max(map(len, column)), 70) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * max(width, 3) for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)


def _as_text(cell: str) -> str:
    return re.sub(r"([\\|<\[*`])", r"\\\1", _printable(cell))


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


@dataclass
class Report:
    path: Path
    headline: str = "**No GPU was identified, so nothing here may be quoted as a GPU's figure.**"
    sections: list[Section] = field(default_factory=list)
    finished: bool = False

    def passed(self) -> bool:
        return self.finished and not any(section.failures for section in self.sections)

    def summary(self) -> str:
        rows = [(s.title, f"{s.seconds:.0f}", s.verdict()) for s in self.sections]
        result = "PASSED" if self.passed() else "FAILED" if self.finished else "UNFINISHED"
        stages = table(("Stage", "Seconds", "Result"), rows)
        return f"# GPU check: {result}\n\n{self.headline}\n\n{stages}"

    def write(self) -> None:
        details = [part for s in self.sections if s.parts for part in (f"## {s.title}", *s.parts)]
        self.path.write_text("\n\n".join([self.summary(), *details]) + "\n", encoding="utf-8")
