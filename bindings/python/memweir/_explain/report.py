"""All that is found out about one device. It is small, so the history can be dropped."""

import dataclasses
import operator
from dataclasses import dataclass

from memweir._explain.causes import Diagnosis, diagnose
from memweir._explain.fit import Fit, find_fit
from memweir._explain.growth import Growth, find_growth
from memweir._explain.levels import Levels, compute_levels
from memweir._explain.moment import Holding, Losses, Moment, moment_after
from memweir._explain.private_pools import with_private_pools_held
from memweir._explain.timeline import Timeline, thin_out
from memweir._trace.history import History, Source
from memweir._trace.plain_data import OnFraction
from memweir._units import format_size

MOST_HOLDERS = 100
MOST_MARKS = 200


@dataclass(frozen=True)
class ReservedPeak:
    requested_bytes: int
    losses: Losses
    at_start: bool


@dataclass(frozen=True)
class DeviceReport:
    file: str
    source: Source
    device: int
    name: str | None
    label: str
    events: int
    """0 without a history. The peaks are then the final state."""
    has_stacks_or_tags: bool
    is_expandable: bool
    in_blocks: bool
    requested_bytes: int
    active_bytes: int
    reserved_bytes: int | None
    peak_requested_bytes: int
    peak_active_bytes: int
    peak_reserved_bytes: int | None
    peak_events: int
    reserved_at_peak_bytes: int | None
    peak: Moment
    reserved_peak: ReservedPeak | None
    ooms: list[Diagnosis]
    first_oom: Moment | None
    growth: Growth | None
    fit: Fit | None
    timeline: Timeline
    notes: list[str]
    contradictions: list[str]

    def to_dict(self) -> dict[str, object]:
        copied = (
            *("file", "device", "name", "events", "requested_bytes", "active_bytes"),
            *("reserved_bytes", "peak_requested_bytes", "peak_active_bytes", "peak_reserved_bytes"),
        )
        replayed = (
            *("peak_requested_bytes", "peak_reserved_bytes", "smallest_budget_bytes"),
            *("available_bytes", "fits"),
        )
        growth = self.growth and {
            "steps": self.growth.steps,
            "bytes_per_step": self.growth.bytes_per_step,
            "looks_like_leak": bool(self.growth.leaking),
            "holders": _holders(self.growth.leaking),
        }
        return {
            **{key: getattr(self, key) for key in copied},
            "format": self.source.value,
            "ooms": [_oom(each) for each in self.ooms],
            "holders": _holders(self.peak.holdings),
            "losses": dataclasses.asdict(self.peak.losses),
            "growth": growth,
            "replay": self.fit and {key: getattr(self.fit, key) for key in replayed},
            "notes": list(self.notes),
            "contradictions": list(self.contradictions),
        }


def _oom(diagnosis: Diagnosis) -> dict[str, object]:
    failure = diagnosis.failure
    figures = ("live", "in_flight", "cached", "reserved", "headroom", "outside")
    return {
        "requested_bytes": failure.size,
        "cause": diagnosis.cause.value,
        "count": failure.count,
        **{f"{name}_bytes": getattr(diagnosis, f"{name}_bytes") for name in figures},
        "device_free_bytes": failure.device_free,
        "site": failure.site.holder.site,
        "tag": failure.site.holder.tag,
        "account": failure.account or failure.site.holder.account,
    }


def _holders(holdings: list[Holding]) -> list[dict[str, object]]:
    return [
        {
            **holding.holder._asdict(),
            "requested_bytes": holding.bytes,
            "allocations": holding.allocations,
            "stack": list(holding.stack),
        }
        for holding in holdings[:MOST_HOLDERS]
    ]


def analyse(history: History, capacity: int | None, on_progress: OnFraction) -> DeviceReport:
    levels = compute_levels(history)
    reserved = levels.reserved
    contradictions = history.contradictions + _contradictions(history, levels)
    peak_events = levels.requested.index(max(levels.requested))

    def moment(events: int) -> Moment:
        return moment_after(history, events, reserved[events] if reserved else None)

    peak = moment(peak_events)
    held = with_private_pools_held(history)
    ooms = diagnose(history, held, levels, capacity or history.capacity)
    on_progress(0.15)
    growth = None if contradictions else find_growth(history, levels)
    marked = [peak_events, *(each.events_before + 1 for each in ooms[:MOST_MARKS])]
    timeline = thin_out(history, levels, marked)
    on_progress(0.3)
    fit = None
    if history.kinds and not contradictions:
        room = capacity if capacity or not ooms else history.budget
        fit = find_fit(held, ooms, room, lambda done: on_progress(0.3 + 0.7 * done))
    return DeviceReport(
        file=history.path,
        source=history.source,
        device=history.device,
        name=history.name,
        label=history.label,
        events=history.num_events,
        has_stacks_or_tags=any(any(each.holder[1:]) for each in peak.holdings),
        is_expandable=any(segment.paged for segment in history.final_segments or ()),
        in_blocks=history.mode == "blocks",
        requested_bytes=levels.requested[-1],
        active_bytes=levels.active[-1],
        reserved_bytes=reserved[-1] if reserved else None,
        peak_requested_bytes=levels.requested[peak_events],
        peak_active_bytes=max(levels.active),
        peak_reserved_bytes=max(reserved) if reserved else None,
        peak_events=peak_events,
        reserved_at_peak_bytes=reserved[peak_events] if reserved else None,
        peak=peak,
        reserved_peak=_reserved_peak(history, levels),
        ooms=ooms,
        first_oom=moment(ooms[0].events_before) if ooms else None,
        growth=growth,
        fit=fit,
        timeline=timeline,
        notes=history.notes,
        contradictions=contradictions,
    )


def _contradictions(history: History, levels: Levels) -> list[str]:
    if levels.reserved is None or history.mode == "async":  # There it is only sampled.
        return []
    excess = max(map(operator.sub, levels.requested, levels.reserved))
    if excess <= 0:
        return []
    pairs = zip(levels.requested, levels.reserved, strict=True)
    live, reserved = next(pair for pair in pairs if pair[0] - pair[1] == excess)
    if reserved < 0:
        return ["its events reserve more than its final segments hold"]
    return [f"{format_size(live)} is live while only {format_size(reserved)} is reserved"]


def _reserved_peak(history: History, levels: Levels) -> ReservedPeak | None:
    """Of the moments at which most was reserved, the one at which most was in use."""
    if not levels.reserved:
        return None
    most, reserved = max(levels.reserved), levels.reserved
    at_most = (index for index, level in enumerate(reserved) if level == most)
    events = max(at_most, key=levels.requested.__getitem__)
    losses = moment_after(history, events, most).losses
    return ReservedPeak(levels.requested[events], losses, at_start=reserved[0] == most)
