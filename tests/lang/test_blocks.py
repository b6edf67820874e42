"""A kernel gives on any number of blocks what its Python gives, or is refused."""

import itertools
import random as choices
import runpy
import textwrap
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tileweave.lang as tl
from lang_checks import seeds

N = 256
# The language's functions, for running the same text on NumPy's arrays.
PLAIN = SimpleNamespace(
    blocks=lambda *ranges, **_: ranges[0] if len(ranges) == 1 else itertools.product(*ranges),
    zeros=lambda shape: np.zeros(shape, np.float32),
    cdiv=lambda a, b: -(-a // b),
    unroll=tuple,
    i32=np.int32,
)
EACH = "for i in tl.blocks(range(0, n, 16)):;   "
PROMISED = "for i in tl.blocks(range(0, n, 16), independent=True):;   "


def program(folder, body, **options):
    """As a kernel, and as a plain function."""
    path = folder / "program.py"
    lines = textwrap.indent(f"n = x.shape[0]; {body}".replace("; ", "\n"), "    ")
    path.write_text(f"def body(x, y, k: int = 4):\n{lines}\n")
    kernel = tl.kernel("n -> n!", **options)(runpy.run_path(path, {"tl": tl})["body"])
    return kernel, runpy.run_path(path, {"tl": PLAIN})["body"]


def inputs():
    return np.random.default_rng(0).integers(0, 8, (2, N)).astype(np.float32)


def is_alone(kernel, plain):
    """Checks the results too. The simulator finds any race, however the blocks happen to run."""
    x, start = inputs()
    plain(x, wanted := start.copy())
    run = kernel.simulate(x, start.copy(), blocks=3)
    assert not run.findings, run.findings[0]
    assert_array_equal(run.outputs, wanted)
    assert_array_equal(kernel(x, start.copy(), blocks=7), wanted)
    return any("one block does all" in remark for remark in run.remarks)


@pytest.mark.parametrize(
    "body",
    [
        # Stores outside blocks().
        f"y[:16] = 0; {EACH}y[i : i + 16] += x[i : i + 16]",
        f"{EACH}y[i : i + 16] = x[i : i + 16]; y[0] += 1",
        f"t = y[40]; {EACH}y[i : i + 16] = x[i : i + 16] + t",
        # What is carried.
        f"t = 0; {EACH}t += 1;   y[i : i + 16] = t",
        f"t = 0.0; {EACH}t += x[i]; y[0] = t",
        f"t = tl.zeros((16,)); {EACH}t = t + x[i : i + 16]; y[:16] = t",
        f"t = -1; {EACH}t = i; y[0] = t",
        # One loop after another.
        f"{EACH}y[i : i + 16] = x[i : i + 16]; {EACH}y[i : i + 16] = y[n - 16 - i : n - i] + 1",
        f"{EACH}y[i : i + 16] = 0; for i in tl.blocks(range(0, n, 32)):;   y[i : i + 32] = 1",
        "for t in range(k):;   for i in tl.blocks(range(0, n - 64, 16)):;     y[i + t * 16] = t",
        # Trips that meet.
        f"{EACH}y[0] += x[i]",
        f"y[0] = 0; {EACH}for j in tl.unroll(range(48)):;     y[i + j % 16] += j",
        f"{EACH}y[int(x[i])] += 1",
        f"{EACH}y[i // 32] = i",
        f"{EACH}y[i // 16 % 5] = i",
        f"{EACH}y[i // 16 % k] = i",
        f"{EACH}if i > 0:;     y[i] = y[i - 16] + 1",
        "for i, j in tl.blocks(range(4), range(k)):;   y[i] = j",
        # Stores that are not known to be apart.
        f"{EACH}if x[i] > 0:;     y[0] = i",
        f"{EACH}if k == 4:;     y[0] = x[i]",
        f"{EACH}y[i : i + 32 : 2] = i",
        f"{EACH}y[i // 16 & 7] = i",
        f"{EACH}y[min(i, 100)] = i",
        f"{EACH}y[int(x[i])] = i",
        "for i in tl.blocks(range(0, n, k)):;   y[i : i + 8] = i",
        # What a promise does not cover.
        f"t = 0; {PROMISED}t += 1;   y[i] = t",
        f"{PROMISED}y[i] = 1; {PROMISED}y[n - 16 - i] += i",
        f"for t in range(k):;   {PROMISED}  y[(i + t * 16) % n] = t",
    ],
)
def test_work_that_depends_on_other_work_is_left_to_one_block(tmp_path, body):
    assert is_alone(*program(tmp_path, body))


@pytest.mark.parametrize(
    "body",
    [
        f"{EACH}y[i : i + 16] += x[i : i + 16]",
        f"t = 0; {EACH}t = x[i];   y[i] += t",
        f"{EACH}y[i : i + 16] = x[i : i + 16]; {EACH}y[i : i + 16] *= 2",
        f"{EACH}for j in range(0, 16, 4):;     y[i + j : i + j + 4] += 1",
        "for t in range(k):;   for i in tl.blocks(range(0, n, 16)):;     y[i : i + 16] += t",
        "w = n // 48 * 48; for i in tl.blocks(range(0, w, 48)):;   y[i : i + 48] += 1; "
        "y[w:][:48] = 9",
        "y[0] = 5; for i in tl.blocks(range(1, n)):;   y[i] += 1",
        "for i, j in tl.blocks(range(8), range(n // 8)):;   y[i * (n // 8) + j] += j",
        "for i in tl.blocks(range(0, n, k)):;   y[i : i + k][:4] += 1",
        "a = n // 64; for t in tl.blocks(range(4 * a)):;   y.reshape(-1, 4)[t][:4] += 1",
        "for t in tl.blocks(range(16)):;   y[t // 4 * 64 + t % 4 * 16 :][:16] += t",
        "for i, j in tl.blocks(range(4), range(k), independent=True):;   if j == 0:;     y[i] = 1",
        f"{EACH}for j in tl.unroll(range(48)):;     y[i + j % 16] += j",
        f"{EACH}y.view(tl.i32)[i : i + 16] ^= 1",
        f"{PROMISED}for j in range(i, i + int(x[i])):;     y[j] += 1",
        f"for t in range(2):;   {PROMISED}  y[t * 128 :][:128][(i // 16 * 5) % 16] += 1",
    ],
)
def test_independent_work_stays_shared(tmp_path, body):
    assert not is_alone(*program(tmp_path, body))


def test_the_promise_is_named_and_checked(tmp_path):
    kernel, _ = program(tmp_path, f"{EACH}y[int(x[i])] = i")
    assert any("independent=True" in each for each in kernel.simulate(*inputs()).remarks)
    kernel, _ = program(tmp_path, f"{PROMISED}y[int(x[i])] = i")
    assert {each.kind for each in kernel.simulate(*inputs()).findings} == {"race"}


def test_a_signal_does_not_order_the_puts_of_one_loop(tmp_path):
    kernel, _ = program(
        tmp_path,
        "inbox, sent = tl.symmetric((16,), tl.f32), tl.signals(); "
        f"{EACH}tl.put(inbox.peer(0), x[i : i + 16], sent); tl.wait(sent, n // 16); y[:16] = inbox",
        collective=True,
    )
    x, y = inputs()
    run = kernel.simulate(x, y, blocks=3)
    assert any("one block does all" in remark for remark in run.remarks)
    assert_array_equal(kernel(x, y, blocks=5)[:16], x[-16:])


def random_loop(rng):
    step = rng.choice([8, 16])
    first, offset = rng.choice([0, 0, step, 64]), rng.choice([0, 0, 0, 4, step])
    target = rng.choice([f"i + {offset}", "i", "i", f"n - {step} - i", str(offset)])
    source = rng.choice(["x[i", "x[i", "y[i", f"y[i + {offset}", f"y[{first}"])
    store = f"y[{target} :][:4] {rng.choice(['=', '+='])} {source} :][:4] + i"
    head = f"range({first}, {rng.choice(['n - 32', '80', '128'])}, {step})"
    return f"for i in {rng.choice([head, *[f'tl.blocks({head})'] * 4])}:;   {store}"


@pytest.mark.parametrize("seed", seeds(6, 120))
def test_random_loops(tmp_path, seed):
    rng = choices.Random(seed)
    is_alone(*program(tmp_path, "; ".join(random_loop(rng) for _ in range(rng.randint(1, 2)))))


def test_a_kernel_without_blocks_runs_once_at_any_size(tmp_path):
    kernel, plain = program(tmp_path, "for i in range(0, n, 64):;   y[i : i + 64] += x[i : i + 64]")
    assert not is_alone(kernel, plain)
    x = np.ones(100_000, np.float32)
    for blocks in (None, 32):
        assert_array_equal(kernel(x, np.zeros_like(x), blocks=blocks), x)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (f"{EACH}y[i : i + 17] += 1", "longer than their step"),
        (f"{EACH}out = y[i : i + 32];   for _ in range(k):;     out[...] = 1", "longer than"),
        (f"{EACH}y[i:][:17] = 1", "longer than their step"),
        (f"{PROMISED}y[0] = i", "several trips write the same"),
        ("y[0] = tl.block_index()", "every block writes its own value"),
        ("y[0] += 1; y[1 + tl.block_index()] = 1", "every block writes these elements"),
        (f"y[64 + tl.block_index()] = 1; {EACH}y[0] = i", "several trips write the same"),
        (f"t = 0; {EACH}t += tl.block_count(); y[0] = t", "every block writes its own value"),
    ],
)
def test_races_that_are_certain_are_refused(tmp_path, body, message):
    kernel, _ = program(tmp_path, body)
    for attempt in (
        lambda: kernel(*inputs()),
        lambda: kernel.to_ascend(tl.f32),
        lambda: kernel.build(tmp_path, tl.f32),
    ):
        with pytest.raises(tl.KernelError, match=rf"program.py:\d+:\d+: error: race: .*{message}"):
            attempt()
    for blocks in (1, 2):
        assert "race" in [each.kind for each in kernel.simulate(*inputs(), blocks=blocks).findings]


def test_a_kernel_that_tells_its_blocks_apart_keeps_them(tmp_path):
    body = f"y[0] = tl.block_count(); t = 0; {EACH}t += 1; y[1 + tl.block_index()] = t"
    kernel, _ = program(tmp_path, body)
    x, y = inputs()
    run = kernel.simulate(x, y, blocks=3)
    assert not run.findings
    for result in (run.outputs, kernel(x, y, blocks=3)):
        assert_array_equal(result[:4], [3, 6, 5, 5])


@pytest.mark.parametrize(
    ("sends", "count"),
    [
        ("tl.put(theirs[:256], x[:256], sent)", "1"),
        (f"{EACH}theirs[i : i + 16] = x[i : i + 16]; tl.notify(sent.peer(to))", "1"),
        (f"{EACH}theirs[i : i + 16] = x[i : i + 16]; tl.notify(sent.peer(to))", "tl.block_count()"),
    ],
)
def test_signals_outside_blocks(tmp_path, sends, count):
    kernel, _ = program(
        tmp_path,
        "inbox, sent, to = tl.symmetric((n,), tl.f32), tl.signals(), (tl.rank() + 1) % tl.ranks(); "
        f"theirs = inbox.peer(to); {sends}; tl.wait(sent, {count}); "
        f"{EACH}y[i : i + 16] = inbox[n - 16 - i : n - i]",
        collective=True,
    )
    x = inputs()
    run = kernel.simulate(list(x), x[0] * 0, ranks=2, blocks=3)
    assert not run.findings
    wanted = x.reshape(2, -1, 16)[:, ::-1].reshape(2, N)
    assert_array_equal(run.outputs, wanted[::-1])
    assert_array_equal(kernel(x[0], x[0] * 0, blocks=5), wanted[0])


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_numbers_that_neighbouring_blocks_store_on_an_npu(dtype):
    @tl.kernel("m -> m")
    def doubled(x, y):
        for i in tl.blocks(range(x.shape[0])):
            y[i] = x[i] * 2

    x = np.arange(9, dtype=dtype)
    result = doubled.simulate(x, blocks=3)
    assert not result.findings
    assert_array_equal(result.outputs, 2 * x)
