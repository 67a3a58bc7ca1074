"""Small tables for notebooks and terminals, in which people's text stays text."""

import html
from collections.abc import Iterable, Sequence

# Jupyter would typeset whatever lies between two dollar signs.
_NO_MATH = 'class="tex2jax_ignore mathjax_ignore"'
_LEFT = 'style="text-align:left"'
_MOST_ROWS = 30


def printable(text: str) -> str:
    """Escape whatever a terminal would obey instead of show, apart from line breaks."""
    return "".join(
        character if character.isprintable() or character == "\n" else ascii(character)[1:-1]
        for character in text
    )


def one_line(text: str, longest: int = 200, *, keep_end: bool = False) -> str:
    """Printable, with no line break, and shortened."""
    part = text[-longest - 1 :] if keep_end else text[: longest + 1]
    shown = printable(part).replace("\n", "\\n")
    if len(shown) <= longest:
        return shown
    return "..." + shown[3 - longest :] if keep_end else shown[: longest - 3] + "..."


def html_text(text: str) -> str:
    return f'<pre {_NO_MATH} style="white-space:pre-wrap">{_escape(text)}</pre>'


def html_table(caption: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A long table loses its middle."""
    if len(rows) > _MOST_ROWS:
        half = _MOST_ROWS // 2
        gap = [f"({len(rows) - _MOST_ROWS} more)", *[""] * (len(rows[0]) - 1)]
        rows = [*rows[:half], gap, *rows[-half:]]
    head = f"<thead>{_html_row('th', header)}</thead>" if header else ""
    body = "".join(_html_row("td", row) for row in rows)
    return (
        f"<table {_NO_MATH}><caption {_LEFT}>{_escape(caption)}</caption>"
        f"{head}<tbody>{body}</tbody></table>"
    )


def text_table(caption: str, rows: Sequence[Sequence[str]]) -> str:
    cells = [[printable(cell).replace("\n", "\\n") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    return "\n  ".join([printable(caption), *lines])


def _html_row(element: str, cells: Iterable[str]) -> str:
    inner = "".join(f"<{element} {_LEFT}>{_escape(cell)}</{element}>" for cell in cells)
    return f"<tr>{inner}</tr>"


def _escape(text: str) -> str:
    return html.escape(printable(text))
