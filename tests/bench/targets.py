"""Sums a set's measurements up, and holds them against the project's targets."""

from collections.abc import Callable, Iterator, Sequence
from statistics import geometric_mean

from measure import LAG, Measurement
from resident import MIB, ResidentFigures
from rounds import PEER_LABELS, Rounds, Row, at_least, at_most, ratios, slow_call_row, with_spread

Set = Sequence[Measurement]

# The interpreter's own heap and the pool's records stay resident after a trim.
_RESIDENT_SLACK = 4 * MIB


def set_rows(traces: Set) -> Iterator[Row]:
    yield from _pages_rows(traces)
    tight = "sim, tight budget: traces that fit"
    yield _every(traces, tight, lambda m: m.fits_tight_budget)
    yield _every(traces, f"{tight}, lag {LAG}", lambda m: m.fits_tight_budget_lagging)
    yield from _blocks_rows(traces)
    yield from _speed_rows(traces, "sim", "vma", target=5)
    times = [m.ns_per_pair for m in traces]
    if "vma" in times[0]:
        speedups = ratios(_by_round(times, "vma"), _by_round(times, "kept"))
        yield at_least(
            "sim, one struct kept for all requests: times as fast as VMA", speedups, None
        )
    slowdowns = ratios(_by_round(times, "recorded"), _by_round(times, "sim"))
    yield at_most("sim: time while recording / without", slowdowns, 1.3)
    on_host = [m for m in traces if "host" in m.ns_per_pair]
    if on_host:
        yield from _speed_rows(on_host, "host", "mimalloc", target=None)


def resident_rows(figures: ResidentFigures) -> Iterator[Row]:
    for kind, slack in (("reserved", 0), ("resident", _RESIDENT_SLACK)):
        full: int = getattr(figures.full, kind)
        growth: float = getattr(figures.holes_reused, kind) / full - 1
        left: int = getattr(figures.trimmed, kind)
        yield Row(f"{kind}: 1 GiB in 4 MiB buffers", f"{full / MIB:,.1f} MiB")
        yield Row(
            f"{kind}: free every second one, allocate 400 MiB",
            f"{growth:+.2%}",
            "<= +2%",
            met=growth <= 0.02,
        )
        yield Row(
            f"{kind}: free all and trim",
            f"{left / MIB:,.1f} MiB",
            f"<= {slack // MIB} MiB" if slack else "0",
            met=left <= slack,
        )


def _pages_rows(traces: Set) -> Iterator[Row]:
    waste = geometric_mean(m.pages.stats.peak_reserved_bytes / m.peak_requested for m in traces)
    peers = [
        f"{label} {geometric_mean(m.peers[column] / m.peak_requested for m in traces):.3f}"
        for label, column in (("PyTorch", "torch_default"), ("expandable", "torch_expandable"))
        if _all_have(traces, column)
    ]
    yield Row(
        "sim, ten passes: peak reserved / requested",
        f"{waste:.3f}",
        "<= 1.03",
        ", ".join(peers),
        met=waste <= 1.03,
    )
    yield _every(
        traces,
        "sim: traces with no driver call in pass ten",
        lambda m: not m.pages.warm_driver_calls,
    )
    measure = "sim: driver maps / PyTorch expandable's"
    if _all_have(traces, "torch_expandable_maps"):
        maps = geometric_mean(
            m.pages.driver_maps / m.peers["torch_expandable_maps"] for m in traces
        )
        yield Row(measure, f"{maps:.2f}", "<= 1.6", met=maps <= 1.6)
    else:
        yield Row(measure, "-", "<= 1.6", "no figure for PyTorch")


def _blocks_rows(traces: Set) -> Iterator[Row]:
    def against_vma(measure: str, ours: float, vma: float | None, style: str) -> Row:
        if vma is None:
            return Row(measure, f"{ours:{style}}", "< VMA", "VMA left out")
        return Row(measure, f"{ours:{style}}", "< VMA", f"VMA {vma:{style}}", met=ours < vma)

    known = _all_have(traces, "vma") and _all_have(traces, "vma_maps")
    yield against_vma(
        "sim-blocks: peak reserved / requested",
        geometric_mean(m.blocks.stats.peak_reserved_bytes / m.peak_requested for m in traces),
        geometric_mean(m.peers["vma"] / m.peak_requested for m in traces) if known else None,
        ".3f",
    )
    yield against_vma(
        "sim-blocks: driver maps",
        geometric_mean(m.blocks.driver_maps for m in traces),
        geometric_mean(m.peers["vma_maps"] for m in traces) if known else None,
        ",.0f",
    )


def _speed_rows(traces: Set, device: str, peer: str, target: float | None) -> Iterator[Row]:
    label = PEER_LABELS[peer]
    measure = f"{device}: ns per warm allocate + free, {len(traces)} of the traces"
    times = [m.ns_per_pair for m in traces]
    ours = _by_round(times, device)
    if peer not in times[0]:
        yield Row(measure, with_spread(ours, ",.0f"), peers=f"{label} left out")
        return
    theirs = _by_round(times, peer)
    yield Row(measure, with_spread(ours, ",.0f"), peers=f"{label} {with_spread(theirs, ',.0f')}")
    yield at_least(f"{device}: times as fast as {label}", ratios(theirs, ours), target)
    slow = [m.slow_call_ns for m in traces]
    yield slow_call_row(device, _by_round(slow, device), {peer: _by_round(slow, peer)})


def _every(traces: Set, measure: str, holds: Callable[[Measurement], bool]) -> Row:
    count = sum(map(holds, traces))
    return Row(measure, f"{count} of {len(traces)}", "all", met=count == len(traces))


def _all_have(traces: Set, column: str) -> bool:
    return all(column in m.peers for m in traces)


def _by_round(traces: Sequence[Rounds], allocator: str) -> list[float]:
    rounds = zip(*(figures[allocator] for figures in traces), strict=True)
    return [geometric_mean(times) for times in rounds]
