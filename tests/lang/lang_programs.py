"""Random programs, which NumPy runs too. `lang_programs.py FIRST END` checks those seeds.

All values are small integers, so that every order of summing gives the same bits.
"""

import os
import random
import runpy
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import tileweave.lang as tl

LARGEST, SIDE = 8, 96
PROGRAM = """
def twice(x, s):
    if s < 1:
        return x + x
    return x

def part(x, k, y, m, n):
    r, c = {rows}, {cols}
    p, q, s, t = tl.load(x[:r, :c]), tl.load(x[1 : r + 1, :c]), n, 0
{statements}
    y[3, :r, :c], y[4, :r, :c] = p + s, q + t

def body(x, k, y, m: int, n: int):
    for b in tl.blocks(range(len(y))):
        part(x[b], k, y[b], m, n + b)
"""


def _sort(x, axis, descending=False):
    order = np.argsort(-x if descending else x, axis, kind="stable")
    return np.take_along_axis(x, order, axis), order


def _add(window, value, indices=None):
    np.add.at(window, slice(None) if indices is None else indices, value)


NUMPY = SimpleNamespace(
    **{
        name: getattr(np, name)
        for name in [
            "maximum",
            "minimum",
            "where",
            "floor",
            "ceil",
            "round",
            "concatenate",
            "cumsum",
            "arange",
        ]
    },
    load=np.copy,
    blocks=iter,
    unroll=iter,
    scratch=lambda shape: np.full(shape, np.nan),
    sort=_sort,
    topk=lambda x, k: tuple(each[:, :k] for each in _sort(x, 1, descending=True)),
    take=lambda x, indices: np.take_along_axis(x, indices, 1),
    atomic_add=_add,
)


class Writer:
    """An extent is "r", "c" or "1". An expression comes with the most that its elements can be."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.pick = self.rng.choice

    def leaf(self, a, b, kind):
        i, j, x = self.rng.randrange(9), self.rng.randrange(9), "k" if kind == "i" else "x"
        choices = [
            f"{x}[{i} : {i} + {a}, {j} : {j} + {b}]",
            f"{x}.T[:{a}, {j} : {j} + {b}]",
            f"{x}[: 2 * {a} : 2, {j} : {j} + {b}]",
            f"{x}[:{a}, : 2 * {b} : 2]",
        ]
        if (a, b, kind) == ("r", "c", "f"):
            choices += ["p", "q"] * 4 + [f"tl.load(y[{i % 3}, :r, :c])"]
        return self.pick(choices), LARGEST

    def small(self, a, b, kind, depth, most=200):
        text, size = self.tile(a, b, kind, depth)
        if size <= most:
            return text, size
        return f"(({text}).astype(I) % 17 - 8)" + ".astype(F)" * (kind == "f"), LARGEST

    def tile(self, a, b, kind, depth):
        if depth == 0:
            return self.leaf(a, b, kind)
        pick, other, axis = self.pick, self.pick("rc"), self.rng.randrange(2)
        cast = f".astype({kind.upper()})"

        def inner(rows=a, cols=b, own=kind):
            return self.small(rows, cols, own, self.rng.randrange(depth))

        def spread():
            return inner(pick([a, a, "1"]), pick([b, b, "1"]))

        def arithmetic():
            (x, m), (y, n) = (
                inner(),
                pick([spread, spread, lambda: (pick(["3", "-2", "(s % 5)"]), 5)])(),
            )
            form = pick(
                ["({} + {})", "({} - {})", "({} * {})", "tl.maximum({}, {})", "tl.minimum({}, {})"]
            )
            return form.format(*pick([(x, y), (y, x)])), m * n + m + n

        def choice():
            def mask(first):
                return f"({first()[0]} {pick(['<', '<=', '==', '!=', '>', '>='])} {spread()[0]})"

            condition = pick(
                [mask(inner), f"~{mask(inner)}", f"({mask(inner)} {pick('&|^')} {mask(spread)})"]
            )
            return f"tl.where({condition}, {spread()[0]}, {spread()[0]})", 200

        def function():
            reals = [
                "abs({})",
                "tl.floor({} / 2)",
                "tl.ceil({} / 4)",
                "tl.round({} / 2)",
                "({}).astype(H).astype(F)",
            ]
            integers = ["(-{})", "({} // 3)", "({} & 5)", "({} >> 1)", "({} ^ 3)"]
            return pick(reals if kind == "f" else integers).format(inner()[0]), 256

        def reduction():
            source = inner(a, other) if b == "1" else inner(other, b)
            name = pick(["sum", "max", "min", "argmax", "argmin"])
            return f"({source[0]}).{name}({int(b == '1')}, keepdims=True){cast}", 40 * source[1]

        def joined():
            own, start = (a, b)[axis], self.rng.randrange(2)
            parts = [inner()[0], (inner(other, b) if axis == 0 else inner(a, other))[0]]
            self.rng.shuffle(parts)
            return (
                f"tl.concatenate([{', '.join(parts)}], {axis})"
                f"[{':, ' * axis}{start} : {start} + {own}]",
                200,
            )

        def indices(count, bound):
            return f"({inner('1', count, 'i')[0]} % {bound})[0]"

        forms = [arithmetic] * 4 + [choice, function, joined, *[reduction] * 6 * ("1" in (a, b))]
        forms += [
            lambda: (f"({inner(b, a)[0]}).T", 200),
            lambda: (f"({inner(a, b, 'fi'[kind == 'f'])[0]}){cast}", 200),
            lambda: (f"tl.cumsum({inner()[0]}, {axis}){cast}", 8000),
            lambda: (
                f"tl.sort({inner()[0]}, {axis}, {pick([True, False])})[{pick('01')}]{cast}",
                200,
            ),
            lambda: (
                f"tl.topk(tl.concatenate([{inner()[0]}, {inner(a, '1')[0]}], 1), {b})"
                f"[{pick('01')}]{cast}",
                200,
            ),
            lambda: (f"tl.take({inner(a, other)[0]}, {inner(a, b, 'i')[0]} % {other}){cast}", 200),
            lambda: (f"(+{inner(b, a)[0]}).reshape({a}, {b})", 200),
            lambda: (f"x[{indices(a, SIDE)}, :{b}]{cast}", LARGEST),
            lambda: (f"(tl.arange({a})[:, None] - tl.arange({b})){cast}", 40),
            *[lambda: (f"({inner(a, other, 'f')[0]} @ {inner(other, b, 'f')[0]}){cast}", 1 << 21)]
            * 2,
        ]
        return pick(forms)()

    def statement(self, in_loop):
        pick, k = self.pick, self.rng.randint(1, 3)
        (p, q), (s, t) = self.rng.choices("pq", k=2), self.rng.choices("st", k=2)
        jumps = ["break", "continue"] * 2 * in_loop + ["return"]
        window = f"y[{pick([k - 1, f'{s} % 3'])}]"

        def value(a="r", b="c", kind="f"):
            return "+" + self.small(a, b, kind, self.rng.randint(1, 3), LARGEST)[0]

        def rows():
            return f"({value('1', 'r', 'i')} % 5)[0]"

        return pick(
            [
                *[lambda: f"{p} = {value()}"] * 5,
                *[lambda: f"{window}[:r, :c] = {value(pick('rr1'), pick('cc1'))}"] * 2,
                lambda: f"{window}[:c, : 2 * r : 2] = {value('c', 'r')}",
                lambda: f"{window}[:r, :c] += {value()}",
                lambda: f"{window}[:r, 1 : c + 1] = {window}[:r, :c] * 1",
                lambda: f"{window}[{rows()}, :c] = {value()}",
                lambda: f"tl.atomic_add({window}[:, :c], {value()}, {rows()})",
                lambda: (
                    f"z = tl.scratch((r, c)); z[...] = {value()}; "
                    f"z[0] = z[r - 1] * -1; {p} = tl.load(z)"
                ),
                lambda: "p, q = q, p",
                lambda: f"{p} = {q} if {s} > {k} else {value()}",
                lambda: f"{p} = tl.minimum(tl.maximum(twice({q}, {s}), -8), 8)",
                lambda: f"{s} = int(({value()}).sum().item()) % 7",
                lambda: f"{s} = int(({value()})[r - 1, {t} % c])",
                lambda: f"{s} = ({t} - {k}) // 2 + {s} % -3",
                lambda: f"{s} = {t} and {k} or min({s}, 2)",
                *[lambda: f"if ({s} + {k}) % 3 == 0: {pick(jumps)}"] * (1 + 4 * in_loop),
            ]
        )()

    def block(self, depth, count, in_loop=False):
        lines = []
        for _ in range(count):
            s, t, k, i = *self.rng.choices("st", k=2), self.rng.randint(1, 3), f"i{depth}"
            if depth == 2 or self.rng.random() > 0.3:
                lines.append(self.statement(in_loop))
                continue
            head = self.pick(
                [
                    [f"for {i} in range(n - {k}):", f"    {s} += {i}"],
                    [f"for {i} in range({k}, {s} % 3 - 1, -1):"],
                    [f"for {i} in tl.unroll(range(2)):"],
                    [f"{i} = 0", f"while {i} < {self.pick([k, f'{s} % 4'])}:", f"    {i} += 1"],
                    [f"{i} = {k}", "while True:", f"    {i} += 1", f"    if {i} > n: break"],
                    *[[f"if {s} % 2 and not 0 < {t} <= {k}:"]] * 2,
                ]
            )
            lines += head + self.block(
                depth + 1, self.rng.randint(1, 2), in_loop or not head[0].startswith("if")
            )
            lines += (
                ["else:", *self.block(depth + 1, 1, in_loop)] if self.rng.random() < 0.3 else []
            )
        return ["    " + line for line in lines]

    def program(self):
        rows, cols = self.pick([2, 5, 12]), self.pick([3, 16, 21, 40])
        is_fixed = self.rng.random() < 0.3
        return PROGRAM.format(
            rows=rows if is_fixed else f"min(max(m % 13, 1), {rows})",
            cols=cols if is_fixed else f"min(max(m, 1), {cols})",
            statements="\n".join(self.block(0, 3)),
        )


def check(seed, folder):
    """Gives the target that it was simulated for. That is "cpu" too where an NPU is too small."""
    path = Path(folder) / f"program{seed}.py"
    path.write_text(Writer(seed).program())
    types = {"F": np.float32, "I": np.int32, "H": np.float16}
    plain, body = (runpy.run_path(path, {"tl": module, **types})["body"] for module in (NUMPY, tl))
    kernel = tl.kernel(f"b {SIDE} {SIDE}, {SIDE} {SIDE} -> b 5 41 41!")(body)
    rng = np.random.default_rng(seed)
    x = rng.integers(-LARGEST, LARGEST, (3, SIDE, SIDE), endpoint=True).astype(np.float32)
    k, start = x[0].T.astype(np.int32, order="C"), x[:, None, :41, :41].repeat(5, 1) // 2
    for m, n in rng.integers(0, (45, 5), (3, 2)).tolist():
        plain(x, k, wanted := start.copy(), m, n)
        np.testing.assert_array_equal(
            kernel(x, k, start.copy(), m, n, blocks=2), wanted, f"natively, {m=} {n=}"
        )
    try:
        run = kernel.simulate(x, k, start, m, n, arch=["a3", "a5", "a3", "a5", "cpu"][seed % 5])
    except tl.KernelError as error:
        if " overflows" not in str(error) and "are needed at once" not in str(error):
            raise
        run = kernel.simulate(x, k, start, m, n, arch="cpu")
    assert not run.findings, "\n".join(map(str, run.findings))
    np.testing.assert_array_equal(run.outputs, wanted, f"for {run.checked[0].arch}, {m=} {n=}")
    return run.checked[0].arch


if __name__ == "__main__":
    counts = {}
    for seed in range(*map(int, sys.argv[1:])):
        with tempfile.TemporaryDirectory() as temporary:
            os.environ["TILEWEAVE_CACHE"] = temporary
            try:
                outcome = check(seed, temporary)
            except Exception as failure:
                outcome = "failed"
                print(seed, " ".join(str(failure).split())[:300], flush=True)
        counts[outcome] = counts.get(outcome, 0) + 1
    print(counts)
    sys.exit("failed" in counts)
