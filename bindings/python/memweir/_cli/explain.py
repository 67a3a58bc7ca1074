"""`memweir explain`."""

import os
from pathlib import Path

import click

import memweir
from memweir._cli.terminal import (
    ExitStatus,
    from_device_option,
    json_option,
    plain_console,
    print_json,
    read_size_option,
    require_directory_of,
    write_file,
)
from memweir._display import one_line
from memweir._explain.verdict import Tone

_STYLES = {
    Tone.BAD: "bold red",
    Tone.WARNING: "bold yellow",
    Tone.GOOD: "bold green",
    Tone.PLAIN: "bold",
}


@click.command()
@click.argument("path", metavar="FILE")
@click.option("--html", metavar="FILE", help="Also write the report as one page, with charts.")
@from_device_option("Explain only this device of the file.")
@click.option(
    "--capacity",
    metavar="SIZE",
    callback=read_size_option,
    help="The device's memory, which a PyTorch snapshot or an RMM log does not tell.",
)
@json_option
def explain(
    path: str, html: str | None, from_device: int | None, capacity: int | None, as_json: bool
) -> None:
    """Say why memory ran out, who held it, and whether the job would have fitted.

    FILE is a PyTorch memory snapshot, a Memweir recording, an RMM log, a trace, or a folder of
    ranks.
    """
    if html is not None:
        require_directory_of(html)
        if os.path.realpath(html) == os.path.realpath(path):
            raise click.UsageError("--html names the file to explain, which it would overwrite")
    explanation = memweir.explain(path, from_device=from_device, capacity=capacity)
    if html is not None:
        page = explanation.to_html()
        write_file(html, lambda target: Path(target).write_text(page, encoding="utf-8"))
    if as_json:
        print_json(explanation.to_dict())
    else:
        console = plain_console()
        for line, tone in explanation._lines(
            min(console.width, 100) if console.is_terminal else 999
        ):
            shown = line.encode(console.encoding, "backslashreplace").decode(console.encoding)
            console.print(shown, style=_STYLES[tone] if tone else None, soft_wrap=True)
        if html is not None:
            console.print(f"The page is in {one_line(html)}", soft_wrap=True)

    reports = explanation._reports
    if wrong := next((each for each in reports if each.contradictions), None):
        cause = f"the file contradicts itself: {wrong.contradictions[0]}"
        raise memweir.Error(f"{wrong.file}: {cause}", memweir.ErrorCode.INVALID_ARGUMENT)
    if any(each.fit and each.fit.fits is False for each in reports):
        click.get_current_context().exit(ExitStatus.DOES_NOT_FIT)
