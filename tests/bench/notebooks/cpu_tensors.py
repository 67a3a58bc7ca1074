"""Training on the CPU with memweir.torch.install(cpu=True), against PyTorch's default allocator."""

import importlib
import random
import time
from collections.abc import Iterator
from statistics import median
from typing import Any

from resident import peak_resident_bytes
from rounds import Row, ratios, with_spread

from notebooks.speed import in_fresh_process

ROUNDS, WARM_UP_STEPS, STEPS = 5, 3, 12
WORKLOADS = ("a transformer, varied lengths", "convolutions")


def training_rows(workload: str) -> Iterator[Row]:
    in_fresh_process(_install)  # So that no measured process waits for the compiler.
    runs = [
        [in_fresh_process(_train, workload, on_pool) for on_pool in (True, False)]
        for _ in range(ROUNDS)
    ]
    for index, (measure, unit) in enumerate((("step time", "ms"), ("peak resident", "MiB"))):
        ours, theirs = ([run[side][index] for run in runs] for side in (0, 1))
        yield Row(
            f"{measure} over the default's",
            with_spread(ratios(ours, theirs), ".2f"),
            peers=f"default {median(theirs):,.0f} {unit}",
        )


def _install() -> None:
    importlib.import_module("memweir.torch").install(cpu=True)


def _train(workload: str, on_pool: bool) -> tuple[float, float]:
    """Gives the milliseconds of CPU time for a step, and the process's peak in MiB."""
    torch: Any = importlib.import_module("torch")
    if on_pool:
        _install()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    nn, lengths = torch.nn, random.Random(0)
    shapes: list[tuple[int, ...]]
    if workload == "convolutions":
        layers = [
            (nn.Conv2d(32, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()) for _ in range(6)
        ]
        model = nn.Sequential(*(layer for group in layers for layer in group))
        shapes = [(16, 32, 64, 64)] * (WARM_UP_STEPS + STEPS)
    else:
        model = nn.Sequential(
            *(nn.TransformerEncoderLayer(256, 4, 1024, batch_first=True) for _ in range(4))
        )
        shapes = [(8, lengths.randrange(64, 256), 256) for _ in range(WARM_UP_STEPS + STEPS)]
    optimizer = torch.optim.AdamW(model.parameters())
    times = []
    for shape in shapes:
        start = time.process_time()
        batch = torch.randn(shape)
        optimizer.zero_grad()
        (model(batch) - batch).square().mean().backward()
        optimizer.step()
        times.append(time.process_time() - start)
    peak = peak_resident_bytes() / 2**20
    return sum(times[WARM_UP_STEPS:]) / STEPS * 1e3, peak
