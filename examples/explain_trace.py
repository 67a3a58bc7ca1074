"""Serves the example trace on a GPU that is too small, and writes the report as report.html."""

import csv
import gzip
from pathlib import Path

import memweir

TRACE = Path(__file__).parent / "traces" / "bert_serve.csv.gz"
LARGE = 8 << 20


def serve(device: memweir.Device, buffers: dict[str, memweir.Buffer]) -> None:
    kind = "weights"
    with gzip.open(TRACE, "rt") as file:
        for row in csv.DictReader(file):
            if row["action"] == "step":
                kind = "activations"
            elif row["action"] == "free":
                buffers.pop(row["id"]).free()
            else:
                size = int(row["bytes"])
                tag = f"{'large' if size >= LARGE else 'small'} {kind}"
                buffers[row["id"]] = device.allocate(size, tag=tag)


with memweir.open_device("sim-blocks", capacity="620MiB") as gpu:
    gpu.start_recording(stacks=False)
    try:
        serve(gpu, {})
    except memweir.OutOfMemoryError:
        report = memweir.explain(gpu)
        print(report)
        Path("report.html").write_text(report.to_html(), encoding="utf-8")
