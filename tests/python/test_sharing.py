"""Sharing between real processes. tests/capi has the rules that need only one."""

import contextlib
import os
import random
import signal
import socket
from pathlib import Path

import pytest

import memweir
from peer import Peer, check_killed_owner, check_killed_receiver, eventually
from support import MIB, refused, run_python

NOBODY = 65534


@pytest.fixture
def heap(host):
    return host.create_heap("shared", shareable=True)


def descriptors():
    return len(list(Path("/proc/self/fd").iterdir()))


def connect_to_owner_of(token):
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    connection.connect(f"\0memweir-{int.from_bytes(token[8:16], 'little')}")
    return connection


def with_checksum(token):
    """Mends the FNV-1a sum of an altered token, so that it reaches the owner."""
    value = 2166136261
    for byte in token[:4] + bytes(4) + token[8:]:
        value = (value ^ byte) * 16777619 % 2**32
    return token[:4] + value.to_bytes(4, "little") + token[8:]


def test_a_buffer_outlasts_an_owner_that_is_killed(real_device):
    token = check_killed_owner(real_device)
    with refused(real_device, "NOT_FOUND", "has ended"):
        real_device.open_shared(token)


def test_the_owner_has_its_memory_back_from_a_receiver_that_is_killed(real_device):
    check_killed_receiver(real_device)


def test_a_buffer_outlasts_an_owner_that_exits(real_device):
    with Peer(real_device.name) as owner:
        buffer = real_device.open_shared(owner.share(b"sent"))
    assert buffer.download() == b"sent"


def test_ten_thousand_rounds_leak_no_descriptor(host, heap):
    count = "len(os.listdir('/proc/self/fd'))"
    with Peer("host") as receiver:

        def hand_over(number):
            with host.allocate(4096 + number, heap=heap) as buffer:
                buffer.upload(sent := number.to_bytes(2, "little"))
                assert receiver(f"device.open_shared({buffer.share()!r}).download(0, 2)") == sent

        host.allocate(1, heap=heap).share()
        before = descriptors(), receiver(count)
        for number in range(10_000):
            hand_over(number)
        eventually(lambda: descriptors() <= before[0] and host.memory_stats().active_bytes == 0)
        assert receiver(count) == before[1]


def test_thousands_of_open_buffers_take_one_descriptor(host, heap):
    buffers = [host.allocate(64, heap=heap) for _ in range(3000)]
    tokens = [buffer.share() for buffer in buffers]
    with Peer("host") as receiver:
        before = receiver("len(os.listdir('/proc/self/fd'))")
        receiver(f"opened = list(map(device.open_shared, {tokens!r})); None")
        assert receiver("len(os.listdir('/proc/self/fd'))") == before + 1
        buffers.clear()
        receiver("del opened[1:]; None")
        eventually(lambda: host.memory_stats().active_bytes == 256)


def test_nothing_starts_before_the_first_token_and_a_closed_heap_leaves_no_file():
    result = run_python("""
        import os, memweir

        def census():
            return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))

        host = memweir.device("host")
        threads, files = census()
        with host.create_heap("first", shareable=True) as heap:
            host.allocate(100, heap=heap).free()
            assert census() == (threads, files + 1)
        assert census() == (threads, files)
        buffer = host.allocate(100, heap=host.create_heap("second", shareable=True))
        buffer.share()
        assert census() == (threads + 1, files + 2)
    """)
    assert result.returncode == 0, result.stderr


def test_a_token_with_a_wrong_secret_or_for_another_buffer_opens_nothing(host, heap):
    buffer, neighbour = host.allocate(100, heap=heap), host.allocate(100, heap=heap)
    token = buffer.share()
    assert with_checksum(token) == token
    for wrong in (token[:24] + bytes(16), token[:24] + neighbour.share()[24:]):
        with refused(host, "NOT_FOUND", "stale"):
            host.open_shared(with_checksum(wrong))
    with pytest.raises(TypeError, match="must be bytes"):
        host.open_shared(token.hex())


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_only_the_same_user_is_let_in_and_needs_no_privilege(host, heap):
    buffer = host.allocate(100, heap=heap)
    token = buffer.share()
    with Peer("host") as owner, Peer("host") as receiver:
        for peer in (owner, receiver):
            peer(f"import socket; os.setuid({NOBODY})")
        assert receiver(f"device.open_shared({owner.share(b'sent')!r}).download()") == b"sent"
        assert receiver(f"device.open_shared({token!r})").startswith("PERMISSION_DENIED")
    # The owner checks too, and hangs up without waiting for a question.
    with Peer("host") as owner:
        owner(f"os.setuid({NOBODY})")
        with connect_to_owner_of(owner.share(b"sent")) as connection:
            connection.settimeout(5)
            assert connection.recv(1) == b""


def test_a_peer_that_stalls_or_sends_nonsense_blocks_nothing(host, heap):
    buffer = host.allocate(4, heap=heap)
    buffer.upload(b"sent")
    token, noise = buffer.share(), random.Random(1)
    with contextlib.ExitStack() as stack:
        _silent, deaf, *noisy = (stack.enter_context(connect_to_owner_of(token)) for _ in range(6))
        for connection, size in zip(noisy, (1, 95, 96, 50_000), strict=True):
            socket.send_fds(connection, [noise.randbytes(size)], [0, 1, 2])
        # These are well-formed questions, whose answers it never reads.
        for lease in range(2000):
            deaf.send(lease.to_bytes(16, "little") + noise.randbytes(40) + b"\1" + bytes(39))
        assert host.open_shared(token).download() == b"sent"
        assert b"not valid" in deaf.recv(4096)


def test_a_stopped_owner_costs_a_receiver_only_its_time_limit(host):
    with Peer("host") as owner:
        token = owner.share(b"sent")
        tokens = owner(
            "buffers = [device.allocate(1, heap=heap) for _ in range(1000)]; "
            "[each.share() for each in buffers]"
        )
        opened = list(map(host.open_shared, tokens))
        owner.process.send_signal(signal.SIGSTOP)
        os.waitpid(owner.process.pid, os.WUNTRACED)
        with refused(host, "DEADLINE_EXCEEDED", "did not answer"):
            host.open_shared(token, timeout=0.05)
        del opened[1:]
        owner.process.send_signal(signal.SIGCONT)
        eventually(lambda: owner("buffers = None; device.memory_stats().active_bytes") == 2 * 256)
        assert host.open_shared(token).download() == b"sent"


def test_a_forked_child_leaves_its_parents_shared_memory_alone():
    result = run_python("""
        import os, memweir

        host = memweir.open_device("host", check=True)
        heap = host.create_heap("shared", shareable=True)
        buffer, spare = (host.allocate(4 << 20, heap=heap) for _ in range(2))
        buffer.upload(b"p" * buffer.size)
        token = buffer.share()
        opened = host.open_shared(token)
        spare.free()
        reader, writer = os.pipe()
        if os.fork() == 0:
            os.read(reader, 1)
            files = [os.path.realpath(f"/proc/self/fd/{n}") for n in os.listdir("/proc/self/fd")]
            assert not any("socket" in name for name in files), files
            for attempt in (lambda: host.allocate(1, heap=heap), buffer.share):
                try:
                    attempt()
                except memweir.Error as error:
                    print("after a fork" in str(error), flush=True)
            buffer.free(), opened.free(), host.trim()
            print(host.open_shared(token).download(0, 1), flush=True)
            own = host.allocate(3, heap=host.create_heap("own", shareable=True))
            own.upload(b"new")
            print(host.open_shared(own.share()).download(), flush=True)
            os._exit(0)
        later = host.allocate(4 << 20, heap=heap)  # The child takes these bytes for freed ones.
        later.upload(b"l" * later.size)
        os.write(writer, b"!")
        assert os.wait()[1] == 0
        assert buffer.download() + later.download() == b"p" * buffer.size + b"l" * later.size
        buffer.free(), opened.free(), later.free()
    """)
    assert (result.stdout.split(), result.stderr) == (["True", "True", "b'p'", "b'new'"], "")
    assert result.returncode == 0


def test_a_receivers_child_does_not_keep_its_lease_alive(host, heap):
    with Peer("host") as receiver, host.allocate(MIB, heap=heap) as buffer:
        receiver(f"buffer = device.open_shared({buffer.share()!r}); None")
        child = receiver("import signal; os.fork() or signal.pause()")
        try:
            buffer.free()
            receiver.kill()
            eventually(lambda: host.memory_stats().active_bytes == 0)
        finally:
            os.kill(child, signal.SIGKILL)


def test_a_limit_on_the_size_of_files_is_an_error_and_no_signal():
    with Peer("host") as peer:
        peer("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 30, 1 << 30))")
        assert "ulimit -f" in peer.share(b"sent")


def test_an_opened_buffer_shows_in_its_account_and_tag(host, heap):
    buffer = host.allocate(MIB, heap=heap)
    with memweir.open_device("host") as other:
        account = other.create_account("loader", limit=1)
        with other.open_shared(buffer.share(), tag="batch", account=account):
            assert [(each.account, each.tag) for each in other.holders()] == [("loader", "batch")]
            assert other.residency().imported_bytes == MIB
    assert [each.shareable for each in host.heaps()] == [False, True]
