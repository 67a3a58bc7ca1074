"""torch.compile with CUDA graphs. A file of its own, as it is slow."""

import pytest

pytestmark = pytest.mark.kernels


def work(left, right):
    return (left @ right).relu() + 1


def test_graphs_work_without_trees_and_trees_say_so(torch):
    options = {"triton.cudagraphs": True, "triton.cudagraph_trees": False}
    compiled = torch.compile(work, options=options)
    replays = []
    replay = torch.cuda.CUDAGraph.replay
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
        for _ in range(4):
            inputs = torch.randn(2, 128, 128, device="cuda").unbind()
            torch.testing.assert_close(compiled(*inputs), work(*inputs), atol=1e-3, rtol=1e-3)
    assert replays

    torch.compiler.reset()
    trees = torch.compile(work, mode="reduce-overhead")
    with pytest.raises(RuntimeError, match="cudagraph_trees"):
        [trees(*inputs) for _ in range(3)]
