"""`memweir plan`."""

import dataclasses
import math
import re
from pathlib import Path

import click
from rich.table import Table

import memweir
from memweir._cli.terminal import (
    ExitStatus,
    json_option,
    plain_console,
    print_json,
    progress_bar,
    read_size_option,
    require_directory_of,
    write_file,
)
from memweir._display import printable
from memweir._plan import Executable, Program, Verdict

_SHAPE = re.compile(r"(.+)=([0-9]{1,18}(?:[x,][0-9]{1,18})*)")


def _read_shapes(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, list[int]]:
    shapes: dict[str, list[int]] = {}
    for text in texts:
        match = _SHAPE.fullmatch(text)
        if not match:
            raise click.BadParameter(f"{text!r} is not of the form batch=8 or input=8x128")
        if match[1] in shapes:
            raise click.BadParameter(f"{match[1]!r} is given twice")
        shapes[match[1]] = [int(length) for length in re.split("[x,]", match[2])]
    return shapes


@click.command()
@click.argument("path", metavar="FILE")
@click.option(
    "--capacity",
    metavar="SIZE",
    callback=read_size_option,
    help="Only find out whether the arena can be this small.",
)
@click.option(
    "--time-limit", type=click.FloatRange(min=0), metavar="SECONDS", help="How long to search."
)
@click.option(
    "--work-limit",
    type=click.IntRange(min=0),
    metavar="STEPS",
    help="A limit that gives the same plan every time. The default takes a few seconds.",
)
@click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="NAME=N",
    callback=_read_shapes,
    help="A model's dynamic dimension, as batch=8, or an input's shape, as input=8x128.",
)
@click.option("--output", metavar="FILE", help="Write the offsets as CSV, if the arena fits.")
@click.option("--svg", metavar="FILE", help="Draw the packing.")
@json_option
def plan(
    path: str,
    capacity: int | None,
    time_limit: float | None,
    work_limit: int | None,
    shapes: dict[str, list[int]],
    output: str | None,
    svg: str | None,
    as_json: bool,
) -> None:
    """Pack a program's buffers, and show the memory that it needs.

    FILE is a CSV file with the columns id, lower, upper and size, or a model that ends in .onnx.
    """
    is_model = path.lower().endswith(".onnx")
    if shapes and not is_model:
        raise click.UsageError("--shape is for a model, whose name ends in .onnx")
    if time_limit is not None and math.isnan(time_limit):
        raise click.UsageError("--time-limit is not a number")
    for target in filter(None, (output, svg)):
        require_directory_of(target)
    with progress_bar("Reading", total=None):
        program = Program.from_onnx(path, shapes) if is_model else Program.from_csv(path)
    try:
        with progress_bar("Planning", total=None):
            executable = program.compile(
                capacity=capacity, time_limit=time_limit, work_limit=work_limit
            )
    except memweir.Error as error:
        raise memweir.Error(f"{path}: {error}", error.code) from None

    fits = executable.verdict is Verdict.FITS
    if output is not None and fits:
        write_file(output, executable.to_csv)
    if svg is not None:
        write_file(
            svg, lambda target: Path(target).write_text(executable.to_svg(), encoding="utf-8")
        )
    if as_json:
        print_json(_to_dict(path, executable, capacity))
    else:
        _show(path, executable, capacity, with_stats=is_model)
    if not fits:
        click.get_current_context().exit(ExitStatus.DOES_NOT_FIT)


def _to_dict(path: str, executable: Executable, capacity: int | None) -> dict[str, object]:
    stats = executable.memory_stats()
    return {
        "file": path,
        "num_buffers": len(executable.buffers),
        "arena_bytes": executable.arena_bytes,
        "lower_bound_bytes": executable.lower_bound_bytes,
        "optimal": executable.optimal,
        "capacity_bytes": capacity,
        "verdict": executable.verdict.value,
        "work": executable.work,
        "device_bytes": stats.device_bytes,
        "stats": dataclasses.asdict(stats),
    }


def _show(path: str, executable: Executable, capacity: int | None, *, with_stats: bool) -> None:
    rows = {"Arena": executable.arena_bytes, "Lower bound": executable.lower_bound_bytes}
    if capacity is not None:
        rows["Capacity"] = capacity
    if with_stats:
        stats = executable.memory_stats()
        rows |= {name: size for name, size in vars(stats).items() if not name.startswith("host_")}
        rows["The device needs"] = stats.device_bytes
    table = Table.grid(padding=(0, 2))
    for justify in ("left", "right", "right"):
        table.add_column(justify=justify)
    for label, size in rows.items():
        table.add_row(label, memweir.format_size(size), f"{size:,}")
    console = plain_console()
    console.print(f"{printable(path)}: {len(executable.buffers):,} buffers\n", soft_wrap=True)
    console.print(table)
    console.print(f"\n{_conclusion(executable, capacity)}", soft_wrap=True)


def _conclusion(executable: Executable, capacity: int | None) -> str:
    if executable.verdict is Verdict.DOES_NOT_FIT:
        return "It does not fit: no plan is below the lower bound."
    if executable.verdict is Verdict.UNDECIDED:
        return "No plan that fits was found in time, but one may exist: raise --time-limit."
    fits = "" if capacity is None else "It fits. "
    if executable.optimal:
        return f"{fits}The plan is optimal."
    excess = memweir.format_size(executable.arena_bytes - executable.lower_bound_bytes)
    return f"{fits}A better plan could save {excess} at most."
