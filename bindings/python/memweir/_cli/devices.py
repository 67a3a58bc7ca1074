"""`memweir devices`."""

import dataclasses

import click
from rich import box
from rich.table import Table

import memweir
from memweir._cli.terminal import json_option, plain_console, print_json
from memweir._display import printable


@click.command()
@json_option
def devices(as_json: bool) -> None:
    """List the devices, and why any is unavailable."""
    entries = memweir.devices()
    if as_json:
        print_json({"devices": [dataclasses.asdict(entry) for entry in entries]})
        return
    table = Table("Device", "Available", "Description", box=box.SIMPLE_HEAD, show_edge=False)
    for entry in entries:
        available = "yes" if entry.available else f"no: {entry.reason}"
        table.add_row(*map(printable, (entry.name, available, entry.description)))
    plain_console().print(table)
