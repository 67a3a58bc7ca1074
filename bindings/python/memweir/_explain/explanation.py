"""`memweir.explain`, and what it gives."""

import contextlib
import html
import os
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from memweir._device import Device
from memweir._display import one_line
from memweir._explain import page, text
from memweir._explain.report import DeviceReport, analyse
from memweir._library import parse_size
from memweir._progress import Progress, reporting
from memweir._trace.events import Trace
from memweir._trace.history import history_of_trace
from memweir._trace.plain_data import OnFraction
from memweir._trace.sources import Contents, Ranks, no_such_device, read_data, read_plain_data
from memweir._units import Size

Explainable: TypeAlias = str | os.PathLike[str] | Device | dict[str, Any] | list[dict[str, Any]]

_QUICK_BYTES = 256 << 10
_PROGRESS_STEP = 0.002


class Explanation:
    """`str()` gives the report as text, and a notebook shows it as a page."""

    __module__ = "memweir"

    def __init__(self, title: str, reports: Sequence[DeviceReport], skipped: Sequence[str]) -> None:
        self._title = title
        self._reports = reports
        self._skipped = [one_line(reason, 500) for reason in skipped]

    def to_dict(self) -> dict[str, Any]:
        """What `memweir explain --json` prints."""
        devices = [report.to_dict() for report in self._reports]
        return {"devices": devices, "skipped": list(self._skipped)}

    def to_html(self) -> str:
        """One page that needs nothing else."""
        return page.render(self._title, self._reports, self._skipped)

    def _lines(self, width: int) -> Iterator[text.Line]:
        return text.lines(self._reports, self._skipped, width)

    def __repr__(self) -> str:
        return "\n".join(line for line, _ in self._lines(100)).rstrip()

    def _repr_html_(self) -> str:
        # A frame keeps the page's scripts and styles apart from the notebook's.
        return (
            '<iframe sandbox="allow-scripts" title="Memweir report" '
            'style="width:100%;height:960px;border:0;resize:vertical" '
            f'srcdoc="{html.escape(self.to_html())}"></iframe>'
        )


def explain(
    source: Explainable,
    *,
    from_device: int | None = None,
    capacity: Size | None = None,
    progress: Progress = True,
) -> Explanation:
    """Why memory ran out, who held it, and whether the job would have fitted.

    `source` is a snapshot, recording, RMM log or trace on disk; a folder of ranks; a live `Device`;
    or what `torch.cuda.memory._snapshot()` gives. `from_device` keeps one of its devices.
    `capacity` is the device's size, which only Memweir's own recordings tell.
    `progress` may be a function of the bytes done and their total, for a file or folder.
    """
    capacity = None if capacity is None else parse_size(capacity)

    def report_on(contents: Contents, on_progress: OnFraction) -> Iterator[DeviceReport]:
        histories = [
            history_of_trace(each) if isinstance(each, Trace) else each for each in contents
        ]
        wanted = [each for each in histories if from_device in (None, each.device)]
        seen.update(each.device for each in histories)
        for number, history in enumerate(wanted):
            yield analyse(history, capacity, _part(on_progress, number, len(wanted)))

    seen: set[int] = set()
    skipped: list[str] = []
    if isinstance(source, str | os.PathLike):
        title = os.fsdecode(source)
        ranks = Ranks(title)
        with _fractions(progress, sum(ranks.sizes)) as on_progress:
            reports = [each for file in ranks.read(on_progress) for each in report_on(*file)]
        skipped = ranks.skipped
    elif isinstance(source, Device):
        title = source.name
        reports = list(report_on(read_data(title, source.snapshot(), _ignore), _ignore))
    elif isinstance(source, dict | list):
        title = "snapshot"
        reports = list(report_on(read_plain_data(title, source, None, _ignore), _ignore))
    else:
        raise TypeError(
            f"source must be a path, a Device or a snapshot, not {type(source).__name__}"
        )
    if not reports:
        raise no_such_device(title, from_device, seen)
    return Explanation(title, reports, skipped)


def _ignore(fraction: float) -> None:
    pass


def _part(on_progress: OnFraction, number: int, parts: int) -> OnFraction:
    return lambda done: on_progress((number + done) / parts)


@contextlib.contextmanager
def _fractions(progress: Progress, total: int) -> Iterator[OnFraction]:
    """Progress that only goes forward, and not too often."""
    wanted = False if progress is True and total < _QUICK_BYTES else progress
    with reporting(wanted, "Explaining", total) as report:
        shown = 0.0

        def advance(fraction: float) -> None:
            nonlocal shown
            if shown + _PROGRESS_STEP < fraction < 1:
                shown = fraction
                report(int(fraction * total))

        yield advance
        report(total)
