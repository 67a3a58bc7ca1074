"""Reads a snapshot by the rules of docs/recording.md, and holds it to those of PyTorch's viewer."""

import pickle
import pickletools
import random

VIEWER_OPCODES = {
    *("PROTO", "FRAME", "STOP", "MARK", "MEMOIZE", "BINGET", "LONG_BINGET", "NONE", "NEWTRUE"),
    *("NEWFALSE", "BININT", "BININT1", "LONG1", "BINUNICODE", "EMPTY_DICT", "SETITEMS"),
    *("EMPTY_LIST", "APPEND"),
}
FIGURES = ("requested_bytes", "active_bytes", "reserved_bytes")
GROWS, SHRINKS = ("segment_alloc", "segment_map"), ("segment_free", "segment_unmap")


def load(data):
    assert {opcode.name for opcode, _, _ in pickletools.genops(data)} <= VIEWER_OPCODES
    snapshot = pickle.loads(data)
    for device in snapshot["memweir"]["devices"]:
        assert curve(snapshot, device["device"])[-1] == tuple(device[name] for name in FIGURES)
        _walk_back(snapshot, device)
    return snapshot


def events(snapshot, action, device=0):
    return [event for event in snapshot["device_traces"][device] if event["action"] == action]


def figures(device):
    stats = device.memory_stats()
    return tuple(getattr(stats, name) for name in FIGURES)


def peaks(device):
    stats = device.memory_stats()
    return tuple(getattr(stats, f"peak_{name}") for name in FIGURES)


def curve(snapshot, device=0):
    """(requested, active, reserved) at the start and after each event."""
    summary = snapshot["memweir"]["devices"][device]
    requested, active, reserved = (summary[f"start_{name}"] for name in FIGURES)
    points = [(requested, active, reserved)]
    for event in snapshot["device_traces"][device]:
        action = event["action"]
        if action == "alloc":
            requested, active = requested + event["size"], active + event["block_size"]
        elif action == "free_requested":
            requested -= event["size"]
        elif action == "free_completed":
            active -= event["block_size"]
        elif action in GROWS + SHRINKS and not event.get("moved"):
            reserved += event["size"] if action in GROWS else -event["size"]
            active += event["size"] if event.get("unreleasable") else 0
        assert 0 <= requested <= active <= reserved
        points.append((requested, active, reserved))
    return points


def peaks_of(snapshot, device=0):
    return tuple(map(max, zip(*curve(snapshot, device), strict=True)))


def _walk_back(snapshot, device):
    """At every step, segments are apart and each buffer lies in one."""
    segments, blocks = {}, {}  # Each start's end.
    for segment in (each for each in snapshot["segments"] if each["device"] == device["device"]):
        address = segment["address"]
        for block in segment["blocks"]:
            assert block["address"] == address
            address += block["size"]
            if block["state"] != "inactive":
                blocks[block["address"]] = address
        assert address == segment["address"] + segment["total_size"] < 2**53
        segments[segment["address"]] = address
    assert sum(end - start for start, end in segments.items()) == device["reserved_bytes"]

    def overlaps(ranges, start, end):
        return any(low < end and start < high for low, high in ranges.items())

    for event in reversed(snapshot["device_traces"][device["device"]]):
        action, start = event["action"], event.get("addr", 0)
        end = start + event.get("block_size", event.get("size", 0))
        around = [low for low, high in segments.items() if low <= start and end <= high]
        if action == "alloc":
            assert blocks.pop(start) == end
        elif action == "free_requested":
            assert blocks[start] == end
        elif action == "free_completed":
            assert around
            assert not overlaps(blocks, start, end)
            blocks[start] = end
        elif action in GROWS:
            assert not overlaps(blocks, start, end)
            low, high = around[0], segments.pop(around[0])
            assert action == "segment_map" or (low, high) == (start, end)
            segments.update({a: b for a, b in ((low, start), (end, high)) if a != b})
        elif action in SHRINKS:
            assert not overlaps(segments, start, end)
            if action == "segment_unmap":
                start = next((low for low, high in segments.items() if high == start), start)
                end = segments.pop(end, end)
            segments[start] = end
    assert sum(end - start for start, end in segments.items()) == device["start_reserved_bytes"]


def churn(device, steps, live, *, streams=(), tick=lambda: None, seed=1):
    """Random requests, frees and trims. Returns the device's figures after each."""
    chance = random.Random(seed)
    seen = []
    for _ in range(steps):
        roll = chance.random()
        if roll < 0.03:
            device.trim()
        elif roll < 0.1:
            tick()
        elif len(live) > chance.randrange(4, 24):
            live.pop(chance.randrange(len(live))).free(chance.choice([None, *streams]))
        else:
            size = chance.randrange(1, chance.choice([1 << 12, 1 << 23, 1 << 24]))
            stream, tag = chance.choice([None, *streams]), chance.choice([None, "a", "b"])
            live.append(device.allocate(size, stream=stream, tag=tag))
        seen.append(figures(device))
    return seen


def is_in_order(seen, points):
    """Every one of `seen` is among the points, in the same order."""
    at = 0
    for one in seen:
        if one not in points[at:]:
            return False
        at = points.index(one, at)
    return True
