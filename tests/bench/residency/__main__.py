"""Run from tests/bench, as `python -m residency`."""

from pathlib import Path

import click
from tables import print_table

from residency import gpu, host, sharing


@click.command()
@click.option("--stand-in", type=Path, help="The folder of the stand-in driver.")
@click.option("--gpu", "on_gpu", is_flag=True, help="Measure only on GPU 0, in real time.")
def bench(stand_in: Path | None, on_gpu: bool) -> None:
    """Measure sleep and wake, growth in place, overflow, and sharing."""
    if on_gpu:
        print_table("On the GPU", ("Measure", "Memweir"), gpu.real_rows())
        return
    print_table("Sleep and wake on host", ("Measure", "Memweir"), host.sleep_rows())
    print_table("Appending to 300 MiB", ("Measure", "In place", "Copying"), host.growth_rows())
    print_table(
        "Handing over on host", ("Measure", "First", "Second", "Ratio"), sharing.hand_over_rows()
    )
    if stand_in is not None:
        header = ("Heap of 1 GiB", "Way", "Virtual ms", "The copy", "The calls", "Over the larger")
        print_table("Sleep and wake on the stand-in", header, gpu.virtual_rows(stand_in))


if __name__ == "__main__":
    bench(prog_name="./dev bench --residency")
