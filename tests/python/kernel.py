"""A real IPython kernel in a process of its own, driven as a notebook drives it."""

import contextlib
import os
import tempfile
import textwrap
from dataclasses import dataclass

from jupyter_client.manager import KernelManager

from support import HANG_SECONDS


@dataclass
class Cell:
    error: str | None
    """The name of what the cell raised."""
    outputs: list[tuple[str, dict]]
    """Each message's type and content."""

    def shown(self, mime_type="text/plain"):
        bundles = (content.get("data", {}) for _, content in self.outputs)
        return [bundle[mime_type] for bundle in bundles if mime_type in bundle]


@contextlib.contextmanager
def running_kernel():
    """Gives a function that runs a cell."""
    with tempfile.TemporaryDirectory() as folder:
        manager = KernelManager(transport="ipc", connection_file=f"{folder}/kernel.json")
        manager.start_kernel(cwd=folder, env={**os.environ, "IPYTHONDIR": folder})
        client = manager.blocking_client()
        client.start_channels()

        def run(source):
            messages = []
            reply = client.execute_interactive(
                textwrap.dedent(source),
                output_hook=messages.append,
                stop_on_error=False,
                timeout=HANG_SECONDS,
            )
            outputs = [(message["msg_type"], message["content"]) for message in messages]
            outputs = [output for output in outputs if output[0] not in ("status", "execute_input")]
            return Cell(reply["content"].get("ename"), outputs)

        try:
            client.wait_for_ready(HANG_SECONDS)
            yield run
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)
