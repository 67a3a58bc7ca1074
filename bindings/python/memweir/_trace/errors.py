"""What is wrong with a trace or another input file, and where."""

from memweir._errors import Error, ErrorCode


class TraceError(Error):
    """Reads as "file:line: cause", or as "file: cause" where no line is to blame."""

    def __init__(self, path: str, line: int | None, cause: str) -> None:
        place = path if line is None else f"{path}:{line}"
        super().__init__(f"{place}: {cause}", ErrorCode.INVALID_ARGUMENT)
        self.line = line
        self.cause = cause


def quote(cell: str) -> str:
    """A cell as a message shows it: short, and with its control characters escaped."""
    longest = 40
    return repr(cell if len(cell) <= longest else cell[:longest] + "...")
