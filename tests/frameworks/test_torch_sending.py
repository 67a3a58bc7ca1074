"""CUDA tensors through torch.multiprocessing, between two real processes."""

import subprocess
import sys

import pytest

PROGRAM = """
import sys, torch, torch.multiprocessing as multiprocessing

MIB = 1 << 20
receiver_installs = sys.argv[1] == "True"

def install():
    import memweir.torch
    memweir.torch.install()

def filled(size, value):
    return torch.full((size,), value, dtype=torch.uint8).cuda()

def receive(inbox, outbox):
    if receiver_installs:
        install()
    while (tensor := inbox.get()) is not None:
        seen = tensor.cpu().unique().tolist(), tuple(tensor.shape)
        tensor.copy_(torch.full(tensor.shape, 99, dtype=torch.uint8))
        torch.cuda.synchronize()
        del tensor
        outbox.put(seen)

def check(tensor, value):
    inbox.put(tensor)
    assert outbox.get(timeout=100) == ([value] if len(tensor) else [], tuple(tensor.shape))
    assert tensor.cpu().eq(99).all()

if __name__ == "__main__":
    install()
    import memweir
    pool = memweir.device("cuda:0", budget="64MiB")
    context = multiprocessing.get_context("spawn")
    inbox, outbox = context.SimpleQueue(), context.Queue()
    receiver = context.Process(target=receive, args=(inbox, outbox), daemon=True)
    receiver.start()

    neighbour = filled(100, 1)
    check(filled(100, 2), 2)
    check(filled(0, 0), 0)
    whole = filled(1000, 3)
    check(whole[10:20], 3)
    assert whole.cpu().sum() == 990 * 3 + 10 * 99 and neighbour.cpu().eq(1).all()

    kept = [filled(4 * MIB, 4) for _ in range(14)][::2]
    check(filled(30 * MIB, 5), 5)  # Only a stitch fits.
    assert all(each.cpu().eq(4).all() for each in kept)
    del kept

    with memweir.torch.use_heap(pool.create_heap("weights")):
        check(filled(MIB, 6), 6)
    with torch.cuda.use_mem_pool(private := torch.cuda.MemPool()):
        first, second = filled(1000, 7), filled(1000, 8)
    check(second, 8)
    assert first.cpu().eq(7).all()

    # These fit only if each comes back, though it is dropped here while the receiver has it.
    for value in range(10, 15):
        inbox.put(filled(40 * MIB, value))
        assert outbox.get(timeout=100)[0] == [value]
    inbox.put(None)
    receiver.join()
    assert receiver.exitcode == 0
    torch.cuda.ipc_collect()  # Else PyTorch itself calls the driver during the exit.
"""


@pytest.mark.parametrize("receiver_installs", [True, False])
def test_any_tensor_reaches_another_process_and_comes_back(
    plain_torch, tmp_path, receiver_installs
):
    script = tmp_path / "send.py"
    script.write_text(PROGRAM)
    command = [sys.executable, script, str(receiver_installs)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300, check=False)
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr
