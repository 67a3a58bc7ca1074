"""Compares the peaks of each snapshot with those that were published for its trace."""

import csv
from pathlib import Path
from typing import Any

from rounds import Row

import memweir


def published_rows(data_dir: Path) -> list[Row]:
    with (data_dir / "traces/gpu/index.tsv").open(newline="", encoding="utf-8") as file:
        index = {row["name"]: row for row in csv.DictReader(file, delimiter="\t")}
    rows = []
    for path in sorted((data_dir / "snapshots").glob("*.pickle*")):
        name = path.name.partition(".")[0]
        for device in memweir.explain(path, progress=False).to_dict()["devices"]:
            numbered = f"{name}_dev{device['device']}"
            names = (name, numbered, f"{numbered}_oom")
            published = next((index[each] for each in names if each in index), None)
            rows.append(_row(f"{name}, device {device['device']}", device, published))
    return rows


def _row(title: str, device: dict[str, Any], published: dict[str, str] | None) -> Row:
    peaks = (device["peak_requested_bytes"], device["peak_reserved_bytes"])
    figure = f"{peaks[0]} and {peaks[1]}; {_verdict(device)}"
    if published is None:
        return Row(title, figure, "", "", None)
    expected = (int(published["peak_requested"]), int(published["torch_measured"]))
    return Row(title, figure, f"{expected[0]} and {expected[1]}", "", peaks == expected)


def _verdict(device: dict[str, Any]) -> str:
    if device["contradictions"]:
        return "contradicts itself"
    if not device["ooms"]:
        return "no failure" if device["events"] else "no history"
    causes = ", ".join(sorted({each["cause"] for each in device["ooms"]}))
    return f"{causes}, {'fits' if device['replay']['fits'] else 'does not fit'}"
