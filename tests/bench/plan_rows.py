"""The static planner, held against the project's targets."""

import csv
import json
import random
import subprocess
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import median
from typing import NamedTuple

import supermalloc
from rounds import Row, with_spread

from memweir import Executable, Program, ProgramBuffer, Verdict, format_size

_CAPACITY = 1_048_576
_SECONDS_FOR_LARGE = 5
_SHUFFLES = 3
_SCALE_ROUNDS = 5


class Instance(NamedTuple):
    name: str
    program: Program
    lower_bound: int
    best_known: int


def read_instances(data_dir: Path, group: str) -> list[Instance]:
    index = data_dir / "plans" / "index.tsv"
    with index.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    if not rows or not {"file", "lower_bound", "best_known"} <= rows[0].keys():
        raise ValueError(f"{index} needs the columns file, lower_bound and best_known")
    return [
        Instance(
            Path(row["file"]).stem,
            Program.from_csv(index.parent / row["file"]),
            int(row["lower_bound"]),
            int(row["best_known"]),
        )
        for row in rows
        if row["file"].startswith(f"{group}/")
    ]


def challenging_rows(instances: list[Instance], detail: bool) -> Iterator[Row]:
    ours = [_fit(each.program) for each in instances]
    seconds = sum(spent for _, spent in ours)
    yield _count("solved", (fits for fits, _ in ours))
    if (version := supermalloc.version()) is None:
        yield Row("CPU seconds in all", f"{seconds:.2f}", "< SuperMalloc", "omnimalloc left out")
    else:
        theirs = [supermalloc.solve(each.program.buffers, _CAPACITY) for each in instances]
        limit = sum(spent for _, spent in theirs)
        peer = f"SuperMalloc {version}: {limit:.2f}, {sum(fits for fits, _ in theirs)} solved"
        yield Row("CPU seconds in all", f"{seconds:.2f}", "< SuperMalloc", peer, seconds < limit)

    originals = [each.program.buffers for each in instances]
    shuffle = random.Random(1).sample
    changes = {
        "rows shuffled": [shuffle(each, len(each)) for each in originals for _ in range(_SHUFFLES)],
        "time reversed": [
            [buffer._replace(lower=-buffer.upper, upper=-buffer.lower) for buffer in each]
            for each in originals
        ],
    }
    for change, programs in changes.items():
        results = [_fit(_program_of(buffers)) for buffers in programs]
        yield _count(f"{change}: solved", (fits for fits, _ in results))
        spent = sum(spent for _, spent in results) * len(instances) / len(results)
        yield Row(f"{change}: CPU seconds for the set", f"{spent:.2f}")
    for instance, (fits, spent) in zip(instances, ours, strict=True):
        if detail:
            yield Row(instance.name, f"{'fits' if fits else 'not solved'}, {spent:.3f} s")


def xla_rows(instances: list[Instance], detail: bool) -> Iterator[Row]:
    results = [(each, *_timed(each.program)) for each in instances]
    at_bound = (plan.arena_bytes == each.lower_bound for each, plan, _ in results)
    yield _count("at the lower bound", at_bound)
    yield Row("CPU seconds in all", f"{sum(spent for _, _, spent in results):.2f}")
    if detail:
        yield from (_detail(*result) for result in results)


def large_rows(instances: list[Instance], detail: bool) -> Iterator[Row]:
    results = [(each, *_timed(each.program, time_limit=_SECONDS_FOR_LARGE)) for each in instances]
    gains = [each.best_known - plan.arena_bytes for each, plan, _ in results]
    better = sum(gain > 0 for gain in gains)
    yield _count("no worse than the best known", (gain >= 0 for gain in gains))
    yield Row("better than the best known", str(better), ">= 3", met=better >= 3)
    yield Row("proven optimal", f"{sum(plan.optimal for _, plan, _ in results)} of {len(results)}")
    if detail:
        yield from (_detail(*result) for result in results)


def scale_rows(timer: Path) -> Iterator[Row]:
    rounds = [
        [json.loads(subprocess.check_output([timer, count])) for count in ("100000", "1000000")]
        for _ in range(_SCALE_ROUNDS)
    ]
    for label, key, target in (("CPU time", "seconds", 15), ("memory", "memory_bytes", 12)):
        ratios = [large[key] / small[key] for small, large in rounds]
        yield Row(
            f"{label}: 1,000,000 buffers / 100,000",
            with_spread(ratios, ".1f"),
            f"<= {target}",
            met=median(ratios) <= target,
        )
    last = rounds[-1][1]
    yield Row("1,000,000: CPU seconds", with_spread([each[1]["seconds"] for each in rounds], ".2f"))
    yield Row("1,000,000: memory", format_size(last["memory_bytes"]))
    yield Row("1,000,000: above the bound", f"{last['arena_bytes'] / last['bound_bytes'] - 1:.4%}")


def _timed(
    program: Program, capacity: int | None = None, time_limit: float | None = None
) -> tuple[Executable, float]:
    start = time.process_time()
    executable = program.compile(capacity=capacity, time_limit=time_limit)
    return executable, time.process_time() - start


def _fit(program: Program) -> tuple[bool, float]:
    executable, seconds = _timed(program, capacity=_CAPACITY)
    return executable.verdict is Verdict.FITS, seconds


def _program_of(buffers: Iterable[ProgramBuffer]) -> Program:
    program = Program()
    for each in buffers:
        program.temporary(each.name, each.size, each.lower, each.upper, alignment=each.alignment)
    return program


def _count(measure: str, outcomes: Iterable[bool]) -> Row:
    results = list(outcomes)
    return Row(
        measure, f"{sum(results)} of {len(results)}", "all", met=bool(results) and all(results)
    )


def _detail(instance: Instance, executable: Executable, seconds: float) -> Row:
    return Row(
        f"{instance.name}: bytes above the bound",
        f"{executable.arena_bytes - instance.lower_bound:,} in {seconds:.2f} s",
        peers=f"best known {instance.best_known - instance.lower_bound:,}",
    )
