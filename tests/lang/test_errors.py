"""What cannot be compiled or run is an error at its line, and never a wrong result."""

import re
import runpy
import textwrap

import numpy as np
import pytest

import tileweave.lang as tl
from lang_checks import random
from tileweave.operators.matmul.kernel import matmul


def kernel_of(folder, body, **options):
    """Gives the place of the statement that ends in `#` too."""
    lines = textwrap.indent(body.replace("; ", "\n"), "    ")
    text = f"def body(x, y, k: int = 3):\n{lines}"
    path = folder / 'a "kernel" é.py'
    path.write_text(text)
    line = next(i for i, each in enumerate(text.splitlines(), 1) if each.endswith("#"))
    return tl.kernel("m n -> m n", **options)(
        runpy.run_path(str(path), {"tl": tl})["body"]
    ), f"{path}:{line}:"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y[:8] = x[:8] + 1 #", "has no constant bound"),
        ("x[:8, :8] = 0 #", "x is an input"),
        ("y[:8, :8] = x[8::-1, :8] #", "step of a slice must be positive"),
        ("y[0, 0, 0] = 1 #", "3 indices"),
        ("t = tl.zeros((4, 8)) + tl.zeros((4, 9)) #", "differ in their columns"),
        ("t = x[:8, :8] @ x[:8, :8].astype(tl.f16) #", "use astype"),
        ("t = tl.zeros((8, 8)); t[0] = 1 #", "cannot be changed"),
        ("if x[:8, :8] > 0: #;   pass", "use where"),
        ("with open('f'): #;   pass", "cannot hold `with"),
        ("def f():;   if k:;     return 1; t = f() #", "all its paths must return the same"),
        ("for i in tl.unroll(range(2)):;   if k:;     break;   t = 1; y[0, 0] = t #", "both paths"),
        ("print(f'{k:3d}') #", "takes no format"),
        ("print(k, end='') #", "only sep="),
        ("t = tl.scratch((k, 8)) #", "needs constant bounds"),
        ("tl.atomic_add(y[0, 0], 1) #", "takes a window"),
        ("tl.atomic_add(y[:8, :8], 1) #", "before any store"),
        ("t = tl.rand(1, x[:8, :8]) #", "a tile of integers"),
        ("t = tl.cumsum(x[:8, :8]) #", "needs an axis"),
        ("t = tl.concatenate([tl.zeros((2, 8)), tl.zeros((2, 9))]) #", "cannot be joined"),
        ("t = tl.zeros((2, 8)).reshape(3, 5) #", "cannot have the shape"),
        ("t = tl.zeros((2, 8))[None] #", "a tile has two"),
        ("t = 2 ** tl.arange(8) #", "2.0 ** n"),
        ("t = [1, 2][k] #", "a constant is needed"),
        ("ts = [0]; for i in range(k):;   ts[0] += i #", "cannot change a list"),
        ("ts = []; for i in range(k):;   ts.append(i) #", "cannot change a list"),
        ("for i in range(k):;   max = i; y[0, 0] = max #", "assigned in a run-time loop"),
        ("if k:;   t = 1; y[0, 0] = t #", "on both paths"),
        ("t = 0; for i in range(k): #;   t += 0.5", "changes its type"),
        (
            "t = tl.zeros((1, 8)); for i in range(k): #;   t = t.astype(tl.i32)",
            "must keep its type",
        ),
        ("t = x[:8, :8]; t += 1 #", "is a window"),
        ("for i in range(k):;   pass; y[0, 0] = i #", "copy it to another variable"),
        ("tl.rank() #", "collective=True"),
        ("t = tl.load(x[:8, :8], space='mat'); y[:8, :8] = t + 1 #", "loaded into mat"),
        ("def f(n):;   return f(n) #; f(k)", "calls nest"),
        (
            "for i in tl.blocks(range(2)):;   for j in tl.blocks(range(2)): #;     pass",
            "cannot nest",
        ),
        ("it = iter([1, 2]); for i in range(k):;   next(it) #", "cannot change a list_iter"),
        ("it = iter([1]); if k:;   for v in it: #;     pass", "cannot change a list_iterator"),
        ("d = {1}; if k:;   d.discard(1) #", "cannot change a set"),
        ("w = y[0, :4]; if k:;   w = y[1, :4]; y[2, :4] = w #", "a tile on both"),
        # What there is not names the way to write it.
        ("t = x[:8, tl.arange(8)] #", "use take()"),
        ("t = tl.tan(x[:8, :8]) #", "sin(x) / cos(x)"),
        ("t = (x[:8, :8] * 2).exp() #", "tl.exp(x)"),
        ("t = max(x[:8, :8]) #", "x.max(axis)"),
        ("t = float(x[:8, :8]) #", "item()"),
        ("t = 2 @ x[:8, :8] #", "`@` takes two tiles"),
        ("t = k << 1 #", "* 2**count"),
        ("tl.symmetric((8, 8), tl.f32) #", "For scratch memory"),
        # These show only at run time.
        ("y[0, :8] = tl.arange(8) + k * 2**31 #", "does not fit in the 32 bits"),
        ("y[:8, :8] = x[:7, :8] #", "does not fit a window"),
        ("y[k + 7, 0] = 1 #", "out-of-bounds"),
        ("y[k - 4 : k, :8] = 1 #", "only a constant can count from the end"),
        ("y[tl.arange(8) + k, :8] = 1 #", "lies outside its table"),
        ("y[:8, :2] = tl.topk(x[:8, :2], k)[0] #", "k must be from 0"),
        ("y[0, 0] = 1 // (k - 3) #", "division by zero"),
        ("assert k < 3, '100% {wrong}' #; y[0, 0] = 1", "100% {wrong}"),
    ],
)
def test_errors_name_their_line(tmp_path, body, message):
    kernel, place = kernel_of(tmp_path, body)
    for attempt in (kernel, kernel.simulate):
        with pytest.raises(tl.KernelError, match=re.escape(message)) as error:
            attempt(random((10, 10)))
        assert str(error.value).startswith(place)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y[:256, :256] = x[:256, :256] + 1 #", "vec overflows"),
        ("y[:8, :8] = 0; tl.atomic_max(y[:8, :8], x[:8, :8]) #", "A2/A3 has no atomic maximum"),
    ],
)
def test_what_an_npu_cannot_take_still_runs_here(tmp_path, body, message):
    kernel, place = kernel_of(tmp_path, body, collective=True)
    assert kernel(np.zeros((10, 10), np.float32), blocks=1).shape == (10, 10)
    with pytest.raises(tl.KernelError, match=message) as error:
        kernel.to_ascend(tl.f32)
    assert str(error.value).startswith(place.rsplit(":", 2)[0])


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("y[:8, :8] = x[:8, :8] + tl.block_index() #", "race"),
        ("s = tl.signals(1); tl.wait(s[0]) #; y[0, 0] = 1", "deadlock"),
        (
            "s = tl.symmetric((8, 8), tl.f32); if tl.block_index() == 0:;   y[:8, :8] = s #",
            "uninitialized",
        ),
    ],
)
def test_findings_name_their_line(tmp_path, body, kind):
    kernel, place = kernel_of(tmp_path, body, collective=True)
    (finding,) = kernel.simulate(random((8, 8)), ranks=2).findings
    assert str(finding).startswith(place)
    assert finding.kind == kind


A, B, C = random((3, 4)), random((4, 4)), random((3, 4))


@pytest.mark.parametrize(
    ("arguments", "keywords", "message"),
    [
        ((A, A), {}, "b has the shape [3, 4], but must be [k, n], which is [4, 4] here"),
        ((A[0], B), {}, "a has the shape [4], but must be [m, k]"),
        ((A, B, B.copy()), {}, "c has the shape [4, 4]"),
        ((A,), {}, "needs the input b"),
        ((A, [1, 2]), {}, "b is a list"),
        ((A.astype(float), B), {}, "a is float64"),
        ((A.astype(">f4"), B), {}, "a is >f4"),
        ((A, B, A), {}, "the output c overlaps a"),
        ((A, B, np.broadcast_to(C[0], (3, 4))), {}, "elements of the output c overlap"),
        ((A, B, np.frombuffer(C.tobytes(), np.float32).reshape(3, 4)), {}, "read-only"),
        ((A, B), {"bq": 1}, "no parameter bq"),
        ((A, B), {"a": A}, "a twice"),
        ((A, B), {"bm": []}, "hashable"),
        ((A, B), {"blocks": 0}, "blocks is 0"),
        ((A, B), {"group": 1}, "not collective"),
    ],
)
def test_bad_launches(arguments, keywords, message):
    for attempt in [matmul] + [matmul.simulate] * ("group" not in keywords):
        with pytest.raises((TypeError, ValueError), match=re.escape(message)):
            attempt(*arguments, **keywords)


def test_an_output_that_is_never_written():
    def rebinds(x, y):
        y = x[:8] * 2  # noqa: F841

    def writes_one(x, y, z, *, both=False):
        y[:8] = x[:8]
        if both:
            z[:8] = 0

    def has_no_trips(x, y, *, n):
        for i in tl.blocks(range(n // 64)):
            y[i] = x[i]

    x = random(8)
    for signature, body, message in (
        ("n -> n", rebinds, "y is never written: `y = ...` changes only the variable"),
        ("n -> n!", rebinds, "y is never written"),
        ("n -> n", has_no_trips, "y is never written"),
        ("n -> n, n", writes_one, "z is never written"),
    ):
        kernel = tl.kernel(signature)(body)
        for attempt in (kernel, kernel.simulate):
            with pytest.raises(tl.KernelError, match=message):
                attempt(x, x.copy())
    assert (tl.kernel("n -> n, n!")(writes_one)(x, z=x.copy())[1] == x).all()


def test_an_output_that_is_read_before_any_store():
    def adds(x, y):
        for _ in range(2):
            y[:8] += x[:8]

    def spelled_out(x, y):
        for i in tl.blocks(range(0, len(x), 4)):
            y[i : i + 4] = y[i : i + 4] + 2 * x[i : i + 4]

    def other_half(x, y):
        y[:4] = 3
        y[4:8] += 2 * x[4:8]

    def running_sum(x, y):
        for i in range(len(x)):
            so_far = 0.0
            if i > 0:
                so_far = y[i - 1]
            y[i] = so_far + x[i]

    x = np.ones(8, np.float32)
    for body in (adds, spelled_out, other_half):
        with pytest.raises(tl.KernelError, match=r"test_errors.py:\d+.*before any store.*`!`"):
            tl.kernel("n -> n")(body)(x)
        assert (tl.kernel("n -> n!")(body)(x, x.copy()) == 3).all()
    assert (tl.kernel("n -> n")(running_sum)(x) == x.cumsum()).all()


def test_a_name_that_is_looked_up():
    def in_globals(x, y):
        y[0] = globals()["A"][0, 0]

    def in_dict(x, y):
        y[0] = {"a": 1}["b"]

    for body, message in ((in_globals, "cannot use globals"), (in_dict, "there is no key 'b'")):
        with pytest.raises(tl.KernelError, match=message):
            tl.kernel("1 -> 1")(body)(random(1))


@pytest.mark.parametrize(
    ("signature", "message"),
    [
        ("n", "must list the shapes"),
        ("n -> m", "m, in the shape of y"),
        ("n -> n/2", "n/2"),
        ("n: f64 -> n", "f64"),
        ("n -> exit()", "exit"),
    ],
)
def test_bad_signatures(signature, message):
    def body(x, y):
        pass

    with pytest.raises((TypeError, ValueError), match=message):
        tl.kernel(signature)(body)
