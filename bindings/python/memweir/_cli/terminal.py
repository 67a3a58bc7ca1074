"""What the subcommands share: safe text, JSON, progress and exit statuses."""

import contextlib
import enum
import json
import sys
from collections.abc import Callable, Iterator

import click
from rich.console import Console
from rich.progress import Progress

import memweir
from memweir._display import printable


class ExitStatus(enum.IntEnum):
    DOES_NOT_FIT = 1
    BAD_INPUT = 2
    FAULT = 3
    INTERRUPTED = 130


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")


def read_size_option(
    context: click.Context, option: click.Parameter, text: str | None
) -> int | None:
    try:
        return None if text is None else memweir.parse_size(text)
    except memweir.Error as error:
        raise click.BadParameter(printable(str(error))) from error


def print_json(value: dict[str, object]) -> None:
    click.echo(json.dumps(value, indent=2))


def plain_console(*, stderr: bool = False) -> Console:
    """A console that takes no text for markup, so that file names and tags stay as they are."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


@contextlib.contextmanager
def progress_bar(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with the amount done. Only a terminal shows anything."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    with Progress(console=plain_console(stderr=True), transient=True) as progress:
        task = progress.add_task(description, total=total)
        yield lambda done: progress.update(task, completed=done)
