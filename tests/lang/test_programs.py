"""NumPy, the native run and the simulator agree on random programs."""

import pytest

from lang_programs import check

BATCH = 10


@pytest.mark.parametrize("first", range(0, 200, BATCH))
def test_random_programs(tmp_path, first):
    targets = [check(seed, tmp_path) for seed in range(first, first + BATCH)]
    assert {"a3", "a5"} <= set(targets)
