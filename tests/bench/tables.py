"""Prints the results as Markdown tables, which read well on a terminal too."""

from collections.abc import Iterable, Sequence
from statistics import median

from measure import Measurement
from rounds import Row

_VERDICTS = {True: "met", False: "MISSED", None: ""}


def print_summary(title: str, rows: Iterable[Row]) -> None:
    cells = [(r.measure, r.figure, r.target, r.peers, _VERDICTS[r.met]) for r in rows]
    _print_table(title, ("Measure", "Memweir", "Target", "Peers", "Result"), cells)


def print_detail(title: str, traces: Sequence[Measurement]) -> None:
    cells = [_detail(trace) for trace in traces]
    _print_table(title, list(cells[0]), [list(row.values()) for row in cells])


def _detail(trace: Measurement) -> dict[str, str]:
    def ratio(reserved: int | None) -> str:
        return "-" if reserved is None else f"{reserved / trace.peak_requested:.3f}"

    def time(allocator: str) -> str:
        times = trace.ns_per_pair.get(allocator)
        return f"{median(times):,.0f}" if times else "-"

    fits = (trace.fits_tight_budget, trace.fits_tight_budget_lagging)
    return {
        "Trace": trace.name,
        "sim": ratio(trace.pages.stats.peak_reserved_bytes),
        "maps": str(trace.pages.driver_maps),
        "expandable's": str(trace.peers.get("torch_expandable_maps", "-")),
        "warm calls": str(trace.pages.warm_driver_calls),
        "tight, lag": ", ".join("fits" if fit else "FAILS" for fit in fits),
        "blocks": ratio(trace.blocks.stats.peak_reserved_bytes),
        "VMA": ratio(trace.peers.get("vma")),
        "block maps": str(trace.blocks.driver_maps),
        "VMA's": str(trace.peers.get("vma_maps", "-")),
        **{f"{name} ns": time(name) for name in ("sim", "vma", "host", "mimalloc")},
    }


def _print_table(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print(f"\n{title}\n")
    for row in (header, ["-" * width for width in widths], *rows):
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        print(f"| {' | '.join(cells)} |", flush=True)
