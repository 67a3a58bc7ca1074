"""The entry point of the command, and its exit statuses."""

import click

import memweir
from memweir._cli.devices import devices
from memweir._cli.explain import explain
from memweir._cli.plan import plan
from memweir._cli.replay import replay
from memweir._cli.terminal import ExitStatus
from memweir._display import printable


class _Commands(click.Group):
    """Ends every subcommand's errors with one message and the right status."""

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except memweir.Error as error:
            click.echo(f"Error: {printable(str(error))}", err=True)
            ctx.exit(_status_for(error))
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(ExitStatus.INTERRUPTED)


def _status_for(error: memweir.Error) -> ExitStatus:
    if isinstance(error, memweir.OutOfMemoryError):
        return ExitStatus.DOES_NOT_FIT
    if error.code in (memweir.ErrorCode.DATA_LOSS, memweir.ErrorCode.INTERNAL):
        return ExitStatus.FAULT
    return ExitStatus.BAD_INPUT


@click.group(
    cls=_Commands,
    commands=[devices, explain, plan, replay],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(memweir.__version__, prog_name="memweir")
def main() -> None:
    """Memweir, a device-memory runtime.

    The exit status is 0 for success, 1 for "does not fit", and 2 for bad input or usage.
    """
