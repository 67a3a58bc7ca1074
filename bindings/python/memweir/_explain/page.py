"""The explanation as one HTML page that works offline."""

import dataclasses
import json
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

from memweir._display import one_line
from memweir._errors import Error, ErrorCode
from memweir._explain import memory_map, text, verdict
from memweir._explain.moment import Holding, Use
from memweir._explain.report import MOST_HOLDERS, MOST_MARKS, DeviceReport
from memweir._trace.history import Source
from memweir._units import format_size

_COLOURS = 8
# With the plotting library's 5 MB, a page stays under 10 MB.
_MOST_DEVICE_BYTES = 3_500_000
_MOST_OVERVIEW_ROWS = 512
_MOST_SKIPPED = 20
_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
)


def render(title: str, reports: Sequence[DeviceReport], skipped: Sequence[str]) -> str:
    ordered = text.by_importance(reports)
    sections: list[str] = []
    nbytes = 0
    for report in ordered:
        section = _section(report, len(sections))
        nbytes += len(section.encode())
        if sections and nbytes > _MOST_DEVICE_BYTES:
            break
        sections.append(section)
    name = escape(one_line(title, keep_end=True))
    left_out = (
        _finding(verdict.Finding(verdict.Tone.WARNING, f"Left out: {reason}"))
        for reason in skipped[:_MOST_SKIPPED]
    )
    return f"""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,"><title>Memweir: {name}</title>
<style>{_resource("page.css")}</style></head>
<body><main><h1>Memweir <span>{name}</span></h1>
{_overview(ordered, len(sections)) if len(reports) > 1 else ""}{"".join(left_out)}
{"".join(sections)}</main><div id="tip" role="tooltip" hidden></div>
<script>{_plotting_library()}</script>
<script>{_resource("page.js")}</script></body></html>
"""


def _resource(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _plotting_library() -> str:
    try:
        from plotly.offline import get_plotlyjs
    except ImportError as error:
        raise Error("the page needs Plotly: pip install plotly", ErrorCode.UNAVAILABLE) from error
    return str(get_plotlyjs())


def _overview(ordered: Sequence[DeviceReport], in_detail: int) -> str:
    rows = []
    for number, report in enumerate(ordered[:_MOST_OVERVIEW_ROWS]):
        title, requested, reserved, summary = map(escape, text.overview_row(report, ordered))
        if number < in_detail:
            title = f'<button data-show="{number}">{title}</button>'
        rows.append(
            f'<tr><td>{title}</td><td class="n">{requested}</td><td class="n">{reserved}</td>'
            f'<td class="{"failed" if report.ooms else ""}">{summary}</td></tr>'
        )
    more = "To see a device that has no link, explain its file alone, with --from-device."
    return (
        '<nav class="card"><table><thead><tr><th>Device</th><th class="n">Peak requested</th>'
        f'<th class="n">Peak reserved</th><th>Verdict</th></tr></thead><tbody>{"".join(rows)}'
        f"</tbody></table>{_hint(more if in_detail < len(ordered) else None)}</nav>"
    )


def _section(report: DeviceReport, number: int) -> str:
    when = verdict.moment_name(report)
    # Inside a script element, only "<" can end the text.
    data = json.dumps(_chart_data(report), separators=(",", ":")).replace("<", "\\u003c")
    losses = "".join(
        f'<div title="{meaning}"><dt>{name}</dt><dd>{format_size(nbytes)}</dd></div>'
        for name, nbytes, meaning in verdict.loss_rows(report)
    )
    timeline = f"""<div class="card"><header><h2>Memory over time</h2>
<span class="axes"><button data-axis="events">Events</button>
<button data-axis="seconds">Seconds</button></span></header>
<div class="legend series"></div><div class="timeline"></div>
{_hint("Drag to zoom, and double-click to go back.", verdict.growth_line(report))}</div>"""
    order = "" if report.source is Source.TRACE else ", in order of address"
    return f"""<section data-device="{number}"{" hidden" if number else ""}>
<div class="verdict">{"".join(map(_finding, verdict.findings(report)))}</div>
{timeline if report.events else ""}
<div class="card"><h2>Memory {when}</h2><dl>{losses}</dl><div class="map"></div>
<div class="legend owners"></div>{_hint(f"Blocks lie end to end{order}, like lines of text.")}</div>
<div class="card"><h2>Holders {when}</h2>{_holders(report)}
{_hint(verdict.holder_hint(report))}</div>
<script type="application/json">{data}</script></section>"""


def _finding(finding: verdict.Finding) -> str:
    details = "".join(f"<p>{escape(detail)}</p>" for detail in finding.details)
    headline = f"<strong>{escape(finding.headline)}</strong>"
    return f'<div class="finding {finding.tone.value}">{headline}{details}</div>'


def _hint(*sentences: str | None) -> str:
    joined = " ".join(filter(None, sentences))
    return f'<p class="hint">{escape(joined)}</p>' if joined else ""


def _holders(report: DeviceReport) -> str:
    holdings, total = report.peak.holdings, max(report.peak_requested_bytes, 1)
    rows = (_holder_row(each, rank, total) for rank, each in enumerate(holdings[:MOST_HOLDERS]))
    rest, more = holdings[MOST_HOLDERS:], None
    if rest:
        nbytes = format_size(sum(each.bytes for each in rest))
        more = f"Not listed: {nbytes} in {verdict.count(len(rest), 'smaller holder')}."
    return f"""<div class="scroll"><table class="holders"><thead>
<tr><th><button>Holder</button></th>
<th class="n" aria-sort="descending"><button>Requested</button></th>
<th class="n"><button>Share</button></th><th class="n"><button>Allocations</button></th>
<th class="n"><button>Largest</button></th></tr></thead>
<tbody>{"".join(rows)}</tbody></table></div>{_hint(more)}"""


def _holder_row(holding: Holding, rank: int, total: int) -> str:
    swatch = f'<i style="background:var(--{_colour(rank)})"></i>'
    name = f'{swatch}<span class="name">{escape(holding.holder.name)}</span>'
    if holding.stack:
        stack = escape("\n".join(holding.stack))
        name = f"<details><summary>{name}</summary><pre>{stack}</pre></details>"
    figures: Iterable[tuple[int, str]] = (
        (holding.bytes, format_size(holding.bytes)),
        (holding.bytes, f"{holding.bytes / total:.1%}"),
        (holding.allocations, f"{holding.allocations:,}"),
        (holding.largest_bytes, format_size(holding.largest_bytes)),
    )
    cells = "".join(f'<td class="n" data-value="{value}">{shown}</td>' for value, shown in figures)
    return f"<tr><td>{name}</td>{cells}</tr>"


def _colour(rank: int) -> str:
    return f"holder{rank}" if rank < _COLOURS else "other"


def _chart_data(report: DeviceReport) -> dict[str, object]:
    timeline = report.timeline
    holders = [each.holder for each in report.peak.holdings[:MOST_HOLDERS]]
    owners = [{"name": each.name, "colour": _colour(rank)} for rank, each in enumerate(holders)]
    owners += [{"name": use.value, "colour": use.name.lower()} for use in Use]
    owners.append({"name": "a smaller holder", "colour": "other"})
    numbers = {owner: number for number, owner in enumerate([*holders, *Use])}
    pieces = report.peak.pieces
    return {
        **{
            field.name: getattr(timeline, field.name)
            for field in dataclasses.fields(timeline)
            if field.name != "places"
        },
        "peak": timeline.places[report.peak_events],
        "failures": [
            {
                "point": timeline.places[each.events_before + 1],
                "size": each.failure.size,
                "cause": each.cause.value,
            }
            for each in report.ooms[:MOST_MARKS]
        ],
        "owners": owners,
        "rows": memory_map.ROWS,
        "hasAddresses": report.source is not Source.TRACE,
        "eventName": "line" if report.source in (Source.TRACE, Source.RMM) else "event",
        "cells": memory_map.lay_out(
            pieces, [numbers.get(each.owner, len(numbers)) for each in pieces]
        ),
    }
