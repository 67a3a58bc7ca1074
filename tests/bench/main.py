"""The benchmark behind `./dev bench`. docs/benchmarks.md has the method."""

import subprocess
from pathlib import Path

import click
from data import find_sets
from measure import measure
from resident import measure_resident
from tables import print_detail, print_summary
from targets import resident_rows, set_rows
from vulkan_rows import measure_vulkan, vulkan_rows

import memweir
from memweir._trace import TraceError


@click.command()
@click.argument(
    "data_dir", required=False, type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.option("--detail", is_flag=True, help="Also show each trace.")
@click.option("--vulkan", "vulkan_only", is_flag=True, help="Measure only Vulkan buffers.")
@click.option("--timers", required=True, hidden=True, type=click.Path(exists=True, path_type=Path))
def bench(data_dir: Path | None, detail: bool, vulkan_only: bool, timers: Path) -> None:
    """Measure waste and speed beside other allocators.

    DATA_DIR holds traces/gpu and traces/models, each with an index.tsv.
    """
    if vulkan_only and (data_dir or detail):
        raise click.UsageError("--vulkan replays no traces, so it takes no DATA_DIR or --detail.")
    print("Times are the median of the rounds, then the least and the most.")
    try:
        if not vulkan_only:
            _report_traces(data_dir, detail, timers / "replay_timer")
        times = measure_vulkan(timers / "vulkan_timer")
        print_summary(f"Vulkan buffers on {times.device}", vulkan_rows(times))
    except (OSError, ValueError, TraceError, memweir.Error, subprocess.SubprocessError) as error:
        raise click.ClickException(str(error)) from error


def _report_traces(data_dir: Path | None, detail: bool, timer: Path) -> None:
    sets = find_sets(data_dir)
    if data_dir is None:
        print("No DATA_DIR was given, so this measures only the example trace.")
        print("The targets are for means over whole sets, and one trace may miss them.")

    # First, while the interpreter has no traces in its heap to give back.
    print_summary("Host memory", resident_rows(measure_resident()))
    for name, workloads in sets.items():
        traces = [measure(workload, timer) for workload in workloads]
        print_summary(f"Set {name}: geometric means", set_rows(traces))
        if detail:
            print_detail(f"Set {name}: each trace", traces)


if __name__ == "__main__":
    bench(prog_name="./dev bench")
