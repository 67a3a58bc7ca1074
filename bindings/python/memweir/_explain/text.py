"""The explanation for a terminal."""

import textwrap
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from memweir._display import one_line
from memweir._explain import verdict
from memweir._explain.report import DeviceReport
from memweir._units import format_size

_HOLDERS_SHOWN = 10
_DEVICES_IN_DETAIL = 3

# A line, and the tone of the finding that it heads.
Line = tuple[str, verdict.Tone | None]


def by_importance(reports: Sequence[DeviceReport]) -> list[DeviceReport]:
    """Those that failed, then the busiest."""
    return sorted(
        reports,
        key=lambda each: (
            not each.ooms,
            not each.contradictions,
            -each.events,
            -each.peak_requested_bytes,
        ),
    )


def device_title(report: DeviceReport, reports: Sequence[DeviceReport]) -> str:
    files = {each.file for each in reports}
    if len(files) == 1:
        return report.label
    is_unique = len({PurePath(each).name for each in files}) == len(files)
    name = PurePath(*PurePath(report.file).parts[-1 if is_unique else -2 :])
    return f"{one_line(str(name), keep_end=True)}, {report.label}"


def overview_row(report: DeviceReport, reports: Sequence[DeviceReport]) -> list[str]:
    reserved = report.peak_reserved_bytes
    return [
        device_title(report, reports),
        format_size(report.peak_requested_bytes),
        "unknown" if reserved is None else format_size(reserved),
        verdict.summary(report),
    ]


def lines(reports: Sequence[DeviceReport], skipped: Sequence[str], width: int) -> Iterator[Line]:
    ordered = by_importance(reports)
    detailed = [each for each in ordered if each.ooms][:_DEVICES_IN_DETAIL] or ordered[:1]
    for report in detailed:
        if len({each.file for each in reports}) > 1:
            yield f"In {one_line(report.file, keep_end=True)}:", None
        for finding in verdict.findings(report):
            yield from ((line, finding.tone) for line in _wrap(finding.headline, width, ""))
            for detail in finding.details:
                yield from ((line, None) for line in _wrap(detail, width, "  "))
            yield "", None
        yield from ((line, None) for line in _tables(report, width))
    for reason in skipped:
        for line in _wrap(f"Left out: {reason}", width, ""):
            yield line, verdict.Tone.WARNING
        yield "", None
    if len(reports) > 1:
        header = ["", "Peak requested", "Peak reserved", ""]
        rows = [header, *(overview_row(each, reports) for each in reports)]
        yield from ((line, None) for line in _table("All devices", rows, right=(1, 2)))


def _tables(report: DeviceReport, width: int) -> Iterator[str]:
    when, holdings = verdict.moment_name(report), report.peak.holdings
    total = max(report.peak_requested_bytes, 1)
    rows = [
        [
            format_size(each.bytes),
            f"{each.bytes / total:.0%}",
            f"{each.allocations:,}",
            each.holder.name,
        ]
        for each in holdings[:_HOLDERS_SHOWN]
    ]
    if rest := holdings[_HOLDERS_SHOWN:]:
        nbytes, allocations = (
            sum(each.bytes for each in rest),
            sum(each.allocations for each in rest),
        )
        name = f"({verdict.count(len(rest), 'more holder')})"
        rows.append([format_size(nbytes), f"{nbytes / total:.0%}", f"{allocations:,}", name])
    if rows:
        header = ["Requested", "Share", "Count", "Holder"]
        yield from _table(f"Largest holders {when}", [header, *rows], right=(0, 1, 2))
    if hint := verdict.holder_hint(report):
        yield from _wrap(hint, width, "  ")
    yield ""
    losses = [
        [name, format_size(size), meaning] for name, size, meaning in verdict.loss_rows(report)
    ]
    yield from _table(f"Memory {when}", losses, right=(1,))
    yield ""
    if growth := verdict.growth_line(report):
        yield from (growth, "")


def _wrap(text: str, width: int, indent: str) -> list[str]:
    return textwrap.wrap(
        text,
        width,
        initial_indent=indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _table(title: str, rows: list[list[str]], right: Sequence[int]) -> Iterator[str]:
    yield title
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = (
            cell.rjust(width) if column in right else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        yield f"  {'  '.join(cells)}".rstrip()
