import sys

import cuda_driver
import pytest
from pools import MODES

sys.path.append(str(cuda_driver.PROJECT / "tests/python"))
from recordings import churn, curve, is_in_order, load, peaks, peaks_of


@pytest.mark.parametrize("check", [False, True])
@pytest.mark.parametrize("kind", [*MODES, "pinned"])
def test_a_recording_gives_the_exact_figures(new_pool, gpu, kind, check, capfd):
    pool = new_pool(kind, check=check)
    pool.start_recording()
    live = []
    seen = churn(pool, 150, live, streams=[gpu.stream(), gpu.stream()])
    snapshot = load(pool.snapshot())
    assert is_in_order(seen, curve(snapshot))
    assert peaks_of(snapshot) == peaks(pool)
    assert capfd.readouterr().err == ""
