"""A device's findings in words, the same for the terminal and the page."""

import collections
import enum
from collections.abc import Iterator
from typing import NamedTuple

from memweir._errors import OomCause
from memweir._explain.causes import DRIVER_SLACK, Diagnosis
from memweir._explain.fit import Fit
from memweir._explain.report import DeviceReport
from memweir._trace.formats import HOW_TO_RECORD
from memweir._trace.history import Source
from memweir._units import format_size as size

_FAILURES_TOLD = 3
_NOTABLE_WASTE = 1.2


class Tone(str, enum.Enum):
    BAD = "bad"
    WARNING = "warning"
    GOOD = "good"
    PLAIN = "plain"


class Finding(NamedTuple):
    tone: Tone
    headline: str
    details: tuple[str, ...] = ()


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def summary(report: DeviceReport) -> str:
    """A few words, for a table of devices."""
    if report.contradictions:
        return "contradicts itself"
    if report.ooms:
        causes = ", ".join(dict.fromkeys(str(each.cause) for each in report.ooms))
        return f"out of memory: {causes}{'; went on' if report.ooms[-1].allocations_after else ''}"
    if not report.events:
        return "no history"
    return "no failure" + (", but may leak" if report.growth and report.growth.leaking else "")


def findings(report: DeviceReport) -> list[Finding]:
    """The most important comes first."""
    found = [*_state(report), *_failures(report)]
    if report.fit:
        found.append(_replay(report, report.fit))
    found += [*_leak(report), *_waste(report)]
    return found + [Finding(Tone.WARNING, note) for note in report.notes]


def _state(report: DeviceReport) -> Iterator[Finding]:
    label = report.label
    if report.contradictions:
        headline = f"The file contradicts itself on {label}: {'; '.join(report.contradictions)}."
        advice = "It may have been edited or made up. Trust none of its figures, and record again."
        yield Finding(Tone.BAD, headline, (advice,))
    elif not report.events:
        state = f"{size(report.requested_bytes)} is requested"
        if report.reserved_bytes is not None:
            state += f" and {size(report.reserved_bytes)} reserved"
        how = HOW_TO_RECORD
        if report.source is Source.MEMWEIR:
            how = "Call start_recording() on the device first, or set MEMWEIR_RECORD=path."
        yield Finding(
            Tone.WARNING,
            f"There is no history for {label}, so this is only its final state: {state}.",
            (f"Peaks, failures and a replay need a history. {how}",),
        )
    elif not report.ooms:
        peak = f"The peak was {size(report.peak_requested_bytes)} requested"
        if report.peak_reserved_bytes is not None:
            peak += f" and {size(report.peak_reserved_bytes)} reserved"
        yield Finding(Tone.GOOD, f"No failure is recorded on {label}. {peak}.")


def _failures(report: DeviceReport) -> Iterator[Finding]:
    """The first, and the last ones: a program that catches the error dies of the last."""
    numbered = list(enumerate(report.ooms))
    for number, each in numbered[:1] + numbered[1:][1 - _FAILURES_TOLD :]:
        failure = each.failure
        times = f", {failure.count:,} times" if failure.count > 1 else ""
        headline = f"Out of memory on {report.label}: {size(failure.size)} requested{times}."
        details = [*_reasons(report, each)]
        if any(failure.site.holder[1:]):
            details.append(f"Asked for by {failure.site.holder.name}.")
        if number == 0:
            details += _state_at_first_failure(report)
        if report.fit and not report.fit.fits and report.fit.served[number]:
            details.append("The replay on Memweir serves this request.")
        details.append(failure.advice or _advice(report, each))
        headline += f" Cause: {each.cause}."
        if after := each.allocations_after:
            headline += f" The job went on: {count(after, 'allocation')} succeeded after it."
        yield Finding(Tone.WARNING if after else Tone.BAD, headline, tuple(details))
    if untold := report.ooms[1 : 1 - _FAILURES_TOLD]:
        causes = collections.Counter(each.cause for each in untold).most_common()
        listed = ", ".join(f"{number:,} by {cause}" for cause, number in causes)
        yield Finding(Tone.BAD, f"{count(len(untold), 'more failure')} came between: {listed}.")


def _reasons(report: DeviceReport, oom: Diagnosis) -> Iterator[str]:
    failure, obtainable = oom.failure, oom.obtainable_bytes
    if oom.reserved_bytes is not None:
        yield (
            f"{size(oom.reserved_bytes)} reserved = {size(oom.live_bytes)} live + "
            f"{size(oom.in_flight_bytes)} in flight + {size(oom.cached_bytes or 0)} cached."
            + (f" The device had {size(free)} free." if (free := failure.device_free) else "")
        )
    else:
        yield f"{size(oom.live_bytes)} was live."
    if oom.private_bytes:
        yield (
            f"Live includes {size(oom.private_bytes)} that is free in private pools, as of CUDA "
            "graphs, which no other request can use."
        )
    if oom.hidden_limit:
        yield (
            "The device alone had room, so a limit that a snapshot does not record refused it, "
            "such as set_per_process_memory_fraction."
        )
    elif failure.account and oom.cause is OomCause.BUDGET:
        yield f"The limit or reservation of the account {failure.account} refused it."
    elif oom.headroom_bytes is None:
        if failure.cause is None:
            held = "had" if oom.cause is OomCause.FRAGMENTATION else "had never"
            yield (
                f"The file does not tell what was free, so the cause is inferred: as much {held} "
                "fitted before. Give the device's size with --capacity to narrow it down."
            )
    elif failure.cause is None and failure.device_free is None:
        yield (
            "The file does not tell what was free, so the cause is inferred: the capacity leaves "
            f"{size(obtainable)}, if neither a pool's limit nor another process took any of it. "
            "The replay assumes the same."
        )
    elif oom.cause is OomCause.FRAGMENTATION:
        yield f"{size(obtainable)} was cached or free, which is enough, but not in one piece."
    elif oom.cause is OomCause.IN_FLIGHT:
        yield "Enough had been freed, but the work that used it had not finished."
    elif oom.cause is OomCause.OTHER_PROCESS:
        yield f"{size(oom.outside_bytes or 0)} of the device was used outside this pool."
    else:
        limit = "budget" if oom.cause is OomCause.BUDGET else "device"
        lacking = max(failure.size - obtainable - oom.in_flight_bytes, 1)
        yield f"Only {size(obtainable)} was to be had: the {limit} was {size(lacking)} short."
        if oom.outside_bytes is None and report.source is Source.PYTORCH:
            yield (
                f"This process had {size(oom.available_bytes or 0)} of the device. If it is much "
                "larger, other processes held the rest: give its size with --capacity."
            )


def _state_at_first_failure(report: DeviceReport) -> Iterator[str]:
    moment = report.first_oom
    if moment is None:
        return
    oom = report.ooms[0]
    if oom.cause is OomCause.FRAGMENTATION and moment.losses.hole_bytes and not oom.private_bytes:
        yield (
            f"{size(moment.losses.hole_bytes)} lay in holes, "
            f"the largest of {size(moment.losses.largest_hole_bytes or 0)}."
        )
    largest = moment.holdings[:3]
    if largest != report.peak.holdings[:3] and any(any(each.holder[1:]) for each in largest):
        listed = "; ".join(f"{size(each.bytes)} by {each.holder.name}" for each in largest)
        yield f"Held at that moment: {listed}."


def _advice(report: DeviceReport, oom: Diagnosis) -> str:
    if oom.hidden_limit:
        return "Raise that limit, or hold less."
    if oom.cause is OomCause.EXHAUSTION and (
        oom.obtainable_bytes + oom.private_bytes >= oom.failure.size
    ):
        return "Capture fewer or smaller graphs, or let them share a pool."
    if oom.cause is OomCause.FRAGMENTATION and report.source is Source.PYTORCH:
        setting = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, or "
        return f"Try {'' if report.is_expandable else setting}memweir.torch.install()."
    return {
        OomCause.FRAGMENTATION: "Allocate long-lived buffers first, or allow more memory.",
        OomCause.IN_FLIGHT: "Let the streams catch up before allocating.",
        OomCause.BUDGET: "Raise the budget, or hold less.",
        OomCause.OTHER_PROCESS: "Have other processes or allocators give memory back.",
        OomCause.EXHAUSTION: "Hold less, as with a smaller batch, or use a larger device.",
    }[oom.cause]


def _replay(report: DeviceReport, fit: Fit) -> Finding:
    included = ", with the failed request included" if report.ooms else ""
    caveat = (
        f"This is a replay on the simulated device sim{included}. It covers only the "
        f"recorded window of {count(report.events, 'event')}: the job may need more later."
    )
    pool = "Memweir"
    if report.in_blocks:
        pool = "Memweir with pages"
        caveat += " This device has no pages: to see it as it is, replay on sim-blocks."
    went_on = report.ooms and report.ooms[-1].allocations_after
    subject = "What failed" if went_on else "It"
    if fit.smallest_budget_bytes is None or fit.peak_reserved_bytes is None:
        asks = f"it asks for {size(fit.peak_requested_bytes)} at once"
        if fit.fits is not False:
            return Finding(Tone.WARNING, f"It is too large to replay: {asks}.")
        return Finding(Tone.BAD, f"{subject} would not have fitted: {asks}.")
    needs = f"the smallest budget that works is {size(fit.smallest_budget_bytes)}"
    details: tuple[str, ...] = (
        f"With no budget, Memweir would have reserved {size(fit.peak_reserved_bytes)} for "
        f"{size(fit.peak_requested_bytes)} requested.",
        caveat,
    )
    if fit.fits is None or fit.available_bytes is None:
        return Finding(Tone.PLAIN, f"On {pool} {needs}.", details)
    room = f"{needs}, and {size(fit.available_bytes)} was available"
    if fit.fits and fit.smallest_budget_bytes > fit.available_bytes:
        room = "up to each failure, the replay stays within what was available then"
        details = (f"For the whole window, {needs}.", *details)
    if fit.fits:
        return Finding(Tone.GOOD, f"It would have fitted on {pool}: {room}.", details)
    return Finding(Tone.BAD, f"{subject} would not have fitted, even on {pool}: {room}.", details)


def _leak(report: DeviceReport) -> Iterator[Finding]:
    growth = report.growth
    if growth is None or not growth.leaking:
        return
    details = [
        f"{size(each.bytes)} in {count(each.allocations, 'allocation')} is kept by "
        f"{each.holder.name}."
        for each in growth.leaking[:3]
    ]
    if growth.inferred:
        details.append(
            "The steps were inferred from allocations that repeat. A cache that is meant to grow "
            "looks the same, and so can the layers of one forward pass."
        )
    headline = (
        f"This looks like a leak: live memory grows by {size(growth.bytes_per_step)} a step, "
        f"over {count(growth.steps, 'step')}."
    )
    yield Finding(Tone.WARNING, headline, tuple(details))


def growth_line(report: DeviceReport) -> str | None:
    """What is said where no leak was found."""
    if not report.events or report.contradictions or (report.growth and report.growth.leaking):
        return None
    if report.growth is None:
        return "There are too few repeated steps to look for a leak."
    return f"Nothing looks like a leak over {count(report.growth.steps, 'step')}."


def _waste(report: DeviceReport) -> Iterator[Finding]:
    peak, reserved = report.reserved_peak, report.peak_reserved_bytes
    if peak is None or reserved is None or not report.events or not report.peak_requested_bytes:
        return
    ratio = reserved / report.peak_requested_bytes
    if ratio < _NOTABLE_WASTE or reserved - report.peak_requested_bytes < DRIVER_SLACK:
        return
    idle, holes = peak.losses.idle_bytes or 0, peak.losses.hole_bytes or 0
    headline = f"Reserved peaked at {ratio:.1f} times the peak requested"
    figures = (
        f"Of {size(reserved)} reserved, {size(peak.requested_bytes)} was requested, {size(idle)} "
        f"idle and ready to be given back, {size(holes)} in holes, and "
        f"{size(peak.losses.in_flight_bytes)} in flight."
    )
    if idle >= holes + peak.losses.in_flight_bytes + peak.losses.rounding_bytes:
        origin = "cache left from earlier work" if peak.at_start else "mostly idle cache"
        yield Finding(
            Tone.PLAIN, f"{headline}, but that is {origin}, not fragmentation.", (figures,)
        )
    else:
        yield Finding(Tone.WARNING, f"{headline}.", (figures,))


def loss_rows(report: DeviceReport) -> list[tuple[str, int, str]]:
    """They add up to what was reserved at the peak."""
    losses = report.peak.losses
    rows = [
        ("Requested", report.peak_requested_bytes, "the least that any allocator needs"),
        ("Rounding", losses.rounding_bytes, "blocks that are larger than their requests"),
        ("In flight", losses.in_flight_bytes, "freed, but a stream still uses it"),
        ("Holes", losses.hole_bytes, "free, but cannot be given back"),
        ("Idle cache", losses.idle_bytes, "free, and could be given back"),
        ("Reserved", report.reserved_at_peak_bytes, "in all"),
    ]
    return [(name, nbytes, meaning) for name, nbytes, meaning in rows if nbytes is not None]


def moment_name(report: DeviceReport) -> str:
    return "at the peak" if report.events else "at the end"


def holder_hint(report: DeviceReport) -> str | None:
    if report.has_stacks_or_tags or not report.peak.holdings:
        return None
    return {
        Source.PYTORCH: "To name them, call _record_memory_history() before anything is allocated.",
        Source.MEMWEIR: "To name them, tag buffers or set MEMWEIR_RECORD_STACKS=1.",
    }.get(report.source, "This format has no call sites or tags.")
