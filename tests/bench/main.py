"""The benchmark behind `./dev bench`. docs/benchmarks.md has the method."""

import subprocess
from pathlib import Path

import click
from cuda_rows import StandIn, cuda_rows
from data import find_sets
from host_rows import host_rows, measure_host
from measure import measure
from plan_rows import challenging_rows, large_rows, read_instances, scale_rows, xla_rows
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
@click.option("--detail", is_flag=True, help="Also show each trace and program.")
@click.option("--traces", "part", flag_value="traces", help="Only replay the traces.")
@click.option("--host", "part", flag_value="host", help="Measure only host memory.")
@click.option("--vulkan", "part", flag_value="vulkan", help="Measure only Vulkan buffers.")
@click.option("--plans", "part", flag_value="plans", help="Measure only the static planner.")
@click.option("--timers", required=True, hidden=True, type=click.Path(exists=True, path_type=Path))
def bench(data_dir: Path | None, detail: bool, part: str | None, timers: Path) -> None:
    """Measure waste and speed beside other allocators.

    DATA_DIR holds traces/gpu, traces/models and plans, each with an index.tsv.
    """
    if part in ("host", "vulkan") and (data_dir or detail):
        raise click.UsageError(f"--{part} replays no traces, so it takes no DATA_DIR or --detail.")
    parts = (part,) if part else ("host", "traces", "vulkan", "plans")
    print("Times are the median of the rounds, then the least and the most.")
    try:
        if "host" in parts:
            # First, while the interpreter has no traces in its heap to give back.
            print_summary("Host memory", resident_rows(measure_resident()))
            print_summary("Random replacement", host_rows(measure_host(timers / "host_timer")))
        if "traces" in parts:
            _report_traces(data_dir, detail, timers / "replay_timer")
            _report_cuda(data_dir, timers.parent / "cuda/stand_in/libcuda.so.1")
        if "vulkan" in parts:
            times = measure_vulkan(timers / "vulkan_timer")
            print_summary(f"Vulkan buffers on {times.device}", vulkan_rows(times))
        if "plans" in parts:
            _report_plans(data_dir, detail, timers / "plan_timer")
    except (OSError, ValueError, TraceError, memweir.Error, subprocess.SubprocessError) as error:
        raise click.ClickException(str(error)) from error


def _report_traces(data_dir: Path | None, detail: bool, timer: Path) -> None:
    sets = find_sets(data_dir)
    if data_dir is None:
        print("No DATA_DIR was given, so this measures only the example trace.")
        print("The targets are for means over whole sets, and one trace may miss them.")

    for name, workloads in sets.items():
        traces = [measure(workload, timer) for workload in workloads]
        print_summary(f"Set {name}: geometric means", set_rows(traces))
        if detail:
            print_detail(f"Set {name}: each trace", traces)


def _report_cuda(data_dir: Path | None, stand_in: Path) -> None:
    if not stand_in.exists():
        print("\nCUDA is left out: its headers were not found.")
        return
    driver = StandIn(stand_in)
    for name, workloads in find_sets(data_dir).items():
        print_summary(f"Set {name} on the stand-in CUDA driver", cuda_rows(workloads, driver))


def _report_plans(data_dir: Path | None, detail: bool, timer: Path) -> None:
    if data_dir is None or not (data_dir / "plans").is_dir():
        print("\nWithout DATA_DIR/plans, the planner is measured only on a generated program.")
    else:
        for group, terms, rows in (
            ("challenging", "capacity 1,048,576", challenging_rows),
            ("xla", "default settings", xla_rows),
            ("large", "5 seconds each", large_rows),
        ):
            print_summary(f"Plans {group}: {terms}", rows(read_instances(data_dir, group), detail))
    print_summary("The first plan of a training step", scale_rows(timer))


if __name__ == "__main__":
    bench(prog_name="./dev bench")
