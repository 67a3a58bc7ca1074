"""Another process, which runs the lines that a test gives it."""

import ast
import subprocess
import sys
import time

_LOOP = """
import ast, os, sys, memweir
scope = {"memweir": memweir, "os": os}
for line in sys.stdin:
    try:
        *statements, last = ast.parse(line).body
        exec(compile(ast.Module(statements, []), "line", "exec"), scope)
        print(repr(eval(compile(ast.Expression(last.value), "line", "eval"), scope)), flush=True)
    except memweir.Error as error:
        print(repr(f"{error.code.name}: {error}"), flush=True)
"""


class Peer:
    def __init__(self, device_name):
        self.process = subprocess.Popen(
            [sys.executable, "-c", _LOOP], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self(f"device = memweir.device({device_name!r}); None")

    def __call__(self, line):
        """Runs a line, and gives the value of its last statement, or Memweir's error."""
        print(line, file=self.process.stdin, flush=True)
        return ast.literal_eval(self.process.stdout.readline())

    def share(self, contents, size=None):
        """Gives the token of its new `buffer`, which ends in these bytes."""
        size = size or len(contents)
        return self(
            'heap = device.create_heap("shared", shareable=True); '
            f"buffer = device.allocate({size}, heap=heap); "
            f"buffer.upload({contents!r}, {size - len(contents)}); buffer.share()"
        )

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        """Unless it was killed, it must end well, whatever it still has open."""
        killed = self.process.poll() is not None
        self.process.communicate(timeout=120)
        assert killed or self.process.returncode == 0


def eventually(holds):
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def check_killed_owner(device):
    """Its buffer stays valid in both directions, and its token ends."""
    size = 9 << 20
    with Peer(device.name) as owner:
        token = owner.share(b"sent", size)
        buffer = device.open_shared(token)
        buffer.upload(b"back")
        assert owner("buffer.download(0, 4)") == b"back"
        owner("buffer.free(); device.trim(); device.allocate(1 << 20, heap=heap).upload(b'next')")
        owner.kill()
    assert buffer.download(0, 4) + buffer.download(size - 4) == b"backsent"
    buffer.upload(b"on")
    assert buffer.download(0, 4) == b"onck"
    buffer.free()
    assert device.residency().imported_bytes == 0
    return token


def check_killed_receiver(device):
    """The owner has the memory back then, and no sooner."""
    size = 9 << 20
    with device.create_heap("shared", shareable=True) as heap, Peer(device.name) as receiver:
        with device.allocate(size, heap=heap) as buffer:
            buffer.upload(b"sent")
            receiver(f"buffer = device.open_shared({buffer.share()!r}); None")
        with device.allocate(size, heap=heap) as later:
            later.upload(b"next")
        device.trim()
        assert receiver("buffer.download(0, 4)") == b"sent"
        assert device.memory_stats().active_bytes == size
        assert device.accounting_snapshot().outstanding_bytes >= size
        receiver.kill()
        eventually(lambda: device.memory_stats().active_bytes == 0)
    assert device.accounting_snapshot().outstanding_bytes == 0
