"""Finds the traces to measure, and the figures that were published with them."""

import csv
from dataclasses import dataclass, field
from pathlib import Path

EXAMPLE_TRACE = Path(__file__).resolve().parents[2] / "examples" / "traces" / "bert_serve.csv.gz"
_PUBLISHED = ("torch_default", "torch_expandable", "torch_expandable_maps", "vma", "vma_maps")


@dataclass(frozen=True)
class Workload:
    name: str
    path: Path
    published: dict[str, int] = field(default_factory=dict)


def find_sets(data_dir: Path | None) -> dict[str, list[Workload]]:
    if data_dir is None:
        return {"example": [Workload("bert_serve", EXAMPLE_TRACE)]}
    return {name: _read_index(data_dir / "traces" / name) for name in ("gpu", "models")}


def _read_index(folder: Path) -> list[Workload]:
    index = folder / "index.tsv"
    with index.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    if not rows or "name" not in rows[0]:
        raise ValueError(f"{index} needs a column called name, and a row for each trace")
    return [
        Workload(
            row["name"],
            _trace_path(folder, row["name"]),
            {column: int(row[column]) for column in _PUBLISHED if row.get(column)},
        )
        for row in rows
    ]


def _trace_path(folder: Path, name: str) -> Path:
    for path in (folder / f"{name}.csv", folder / f"{name}.csv.gz"):
        if path.is_file():
            return path
    raise ValueError(f"{folder} has neither {name}.csv nor {name}.csv.gz")
