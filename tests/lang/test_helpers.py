"""The helpers that the library's kernels share, as a user's kernel takes them."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tileweave.lang as tl
from lang_checks import TARGETS, assert_close, random, run
from tileweave.operators.helpers import blocks, planner, rotary, selection
from tileweave.operators.helpers.sequences import Batch


@tl.kernel("n 2: i32, tasks -> cores tasks 3: i32!, cores 2: i32!")
def list_pieces(plan, sizes, pieces, merges, *, cuts):
    for core in planner.cores(plan):
        for task in planner.tasks_of(plan, core, sizes.shape[0], cuts):
            begin, end, slot = planner.piece_of(plan, core, task)
            pieces[core, task, 0], pieces[core, task, 1] = begin, min(end, sizes[task])
            pieces[core, task, 2] = slot
        merges[core, 0], merges[core, 1] = planner.cut_task(plan, core)


def pieces_of(plan, sizes, cuts=True):
    cores = len(plan) - 2
    unwritten = np.full((cores, len(sizes), 3), -9, np.int32)
    return list_pieces(plan, sizes, unwritten, np.zeros((cores, 2), np.int32), cuts=cuts)


@pytest.mark.parametrize("cuts", [True, False])
def test_a_plan_has_each_key_once_even_for_other_lengths(cuts):
    rng = np.random.default_rng(0)
    for trial in range(150):
        outer, count, inner, cores = map(int, rng.integers([1, 0, 1, 1], [3, 9, 4, 40]))
        planned = rng.integers(0, rng.choice([2, 300, 20000]), count)
        plan = planner.make_plan(planned, cores, outer=outer, inner=inner, cuts=cuts)
        sizes = np.tile((rng.permutation(planned) if trial % 2 else planned).repeat(inner), outer)
        pieces, merges = pieces_of(plan, sizes, cuts)
        for task, size in enumerate(sizes):
            (owners,) = np.nonzero(pieces[:, task, 0] >= 0)
            begins, ends, slots = pieces[owners, task].T
            assert_array_equal(np.concatenate([*map(np.arange, begins, ends)]), range(size))
            mergers = [core for core, (cut, n) in enumerate(merges) if cut == task and n]
            if len(owners) == 1:
                assert (slots[0], mergers) == (-1, [])
            else:
                assert cuts
                assert mergers == [owners[0]]
                assert list(slots) == [
                    planner.slot_of(owners[0], piece) for piece in range(merges[owners[0], 1])
                ]
        used = pieces[..., 2][pieces[..., 2] >= 0]
        assert len(set(used)) == len(used)
        if cuts and not trial % 2:
            work = np.maximum(pieces[..., 1] - pieces[..., 0], 0).sum(1)
            assert work.max() <= max((sizes.sum() + 128 * len(sizes)) / cores + 128, 9 * 64)


def test_a_plan_that_is_changed_is_refused_or_still_whole():
    rng, sizes, refused = np.random.default_rng(1), np.array([900, 0, 5000, 70]), 0
    for _ in range(200):
        plan = planner.make_plan(sizes, 5)
        plan.flat[rng.integers(plan.size)] = rng.choice([-1, 0, 1, 3, 4, 5, 777, 2**31 - 1])
        try:
            pieces, _ = pieces_of(plan, sizes)
        except tl.KernelError as error:
            refused += "plan" in str(error)
        else:
            assert_array_equal(np.maximum(pieces[..., 1] - pieces[..., 0], 0).sum(0), sizes)
    assert 100 < refused < 200


@tl.kernel("n -> k: i32, 1: i32")
def best_of(scores, positions, count, k: int, *, bits, size):
    keys = tl.scratch([min(scores.shape[0], 4096)], tl.i32)
    for j in range(0, keys.shape[0], size):
        keys[j : j + size] = selection.keys_of(scores[: keys.shape[0]][j : j + size], bits)

    def emit(first, at, _):
        positions[first : first + at.shape[1]] = at

    count[0] = found = selection.select(keys, k, emit, bits, size)
    selection.fill(positions[found:], -1)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("bits", [16, 32])
def test_selection_breaks_ties_alike_on_every_target(target, bits):
    rng = np.random.default_rng(2)
    odd = [0.0, -0.0, np.inf, -np.inf, np.nan, 1 + 2**-20, 1.0]
    for n, k in [(0, 3), (5, 0), (5, 9), (300, 1), (300, 77), (333, 332)]:
        scores = rng.choice([*odd, *rng.standard_normal(9)], n).astype(np.float32)
        ranked = scores.astype(ml_dtypes.bfloat16 if bits == 16 else np.float32).astype(float)
        wanted = sorted(
            sorted(range(n), key=lambda i: (not np.isnan(ranked[i]), -np.nan_to_num(ranked[i])))[:k]
        )
        size = 96 if target == "cpu" else 32
        positions, count = run(best_of, target, scores, k=k, bits=bits, size=size)
        assert list(positions) == wanted + [-1] * (k - count[0])


@tl.kernel("a?, b? -> n 5: i32!")
def list_tiles(starts, lengths, tiles, size: int, whole: int, *, step):
    batch = Batch(starts, lengths, size, whole, "q")
    batch.check()
    for index in range(tiles.shape[0]):
        for column, value in enumerate(batch.tile(index, step)):
            tiles[index, column] = value


@pytest.mark.parametrize("step", [1, 7])
def test_the_tiles_of_packed_sequences_cover_each_position_once(step):
    rng = np.random.default_rng(3)
    for _ in range(50):
        starts = np.cumsum([0, *rng.choice([0, 1, 6, 7, 8, 30], rng.integers(1, 9))])
        size, whole = len(starts) - 1, int(starts[-1] + rng.choice([0, 9]))
        tiles = np.zeros((Batch(starts, None, size, whole).tiles(step), 5), np.int32)
        tiles = list_tiles(starts, None, tiles, size, whole, step=step)
        found = [(at + r, b, i + r) for b, at, i, rows, _ in tiles for r in range(rows)]
        owners = np.minimum(np.searchsorted(starts, range(whole), "right") - 1, size - 1)
        assert found == [(t, b, t - starts[b]) for t, b in enumerate(owners)]


@tl.kernel("m n, m 8, m 8 -> m n, m n//32: u8")
def turned_and_rounded(x, cos, sin, y, scales, *, n):
    for i in tl.blocks(range(0, x.shape[0], 4)):
        own = tl.scratch(x[i : i + 4].shape)
        own[...] = x[i : i + 4]
        rotary.rotate_tail(own, cos[i : i + 4], sin[i : i + 4])
        codes, exponents = blocks.quantize_up(own, tl.e4m3)
        y[i : i + 4] = blocks.dequantize(codes, exponents)
        scales[i : i + 4] = exponents


@pytest.mark.parametrize("target", ["cpu", "a5"])
def test_blocks_at_the_edges_of_their_range(target):
    x, turn = (
        random((6, 64)).astype(ml_dtypes.float8_e4m3fn).astype(np.float32),
        np.ones((6, 8), "f"),
    )
    x[0, :32], x[1, 0], x[2, 0], x[3, 0], x[4, 0] = 0, 448, 480, np.inf, np.nan
    y, scales = run(turned_and_rounded, target, x, 0 * turn, turn)
    assert list(scales[:5, 0]) == [127, 127, 128, 255, 255]
    assert np.isnan(y[3:5, :32]).all()
    assert_array_equal(y[[0, 1, 5], :56], x[[0, 1, 5], :56])
    assert_close(y[:, 56:], np.stack([-x[:, 57::2], x[:, 56::2]], -1).reshape(6, 8))
