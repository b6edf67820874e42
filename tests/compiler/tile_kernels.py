"""Writes small kernels, and runs them in the simulator."""

import itertools
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np

from tileweave import sim

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples/pto"
SYNC = ["--enable-insert-sync"]
BF16, E4M3, E5M2 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
NZ = ", blayout=col_major, slayout=row_major"
LAYOUTS = {
    "vec": "",
    "mat": NZ,
    "left": ", slayout=row_major",
    "right": ", slayout=col_major",
    "acc": NZ + ", fractal=1024",
}


def tileweave(*words, status=0, within=(), **options):
    command = [*within, Path(sys.prefix) / "bin/tileweave", *map(str, words)]
    result = subprocess.run(
        command, capture_output=True, text=True, errors="replace", timeout=60, **options
    )
    assert status is None or result.returncode == status, result.stdout + result.stderr
    return result


def peak_memory(*words):
    """In bytes. A child starts with its parent's peak, so a small process comes in between."""
    script = (
        "import os, resource, sys; assert os.spawnv(os.P_WAIT, sys.argv[1], sys.argv[1:]) == 0;"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return 1024 * int(
        tileweave(*words, within=[sys.executable, "-S", "-c", script]).stdout.split()[-1]
    )


def element(dtype):
    dtype = np.dtype(dtype)
    names = {"bfloat16": "bf16", "float8_e4m3fn": "f8E4M3FN", "float8_e5m2": "f8E5M2"}
    return names.get(dtype.name) or f"{dtype.kind.replace('u', 'ui')}{8 * dtype.itemsize}"


def round_up(number, unit):
    return -(-number // unit) * unit


class Kernel:
    """Keeps the types of its values, so that ops are written with their names alone."""

    def __init__(self, arch="a3"):
        self.arch, self.lines, self.parameters, self.arguments = arch, [], [], []
        self.types, self.constants, self.counter = {}, {}, itertools.count()

    def define(self, text, kind, suffix=None):
        name = f"%v{next(self.counter)}"
        self.lines.append(f"{name} = {text} : {suffix or kind}")
        self.types[name] = kind
        return name

    def constant(self, value, kind="index"):
        name = self.constants.setdefault((repr(value), kind), f"%c{len(self.constants)}")
        self.types[name] = kind
        return name

    def argument(self, value, kind):
        name = f"%a{len(self.arguments)}"
        self.parameters.append(f"{name}: {kind}")
        self.arguments.append(value)
        self.types[name] = kind
        return name

    def indices(self, values):
        return ", ".join(v if isinstance(v, str) else self.constant(v) for v in values)

    def tensor(self, array, name=None):
        name = name or element(array.dtype)
        pointer = self.argument(array, f"!pto.ptr<{name}>")
        rows, cols = array.shape
        strides, layout = ([1, rows], "dn") if cols == 1 else ([cols, 1], "nd")
        return self.define(
            f"pto.make_tensor_view {pointer}, shape = [{self.indices(array.shape)}], "
            f"strides = [{self.indices(strides)}] {{layout = #pto.layout<{layout}>}}",
            f"!pto.tensor_view<{rows}x{cols}x{name}>",
        )

    def window(self, tensor, offsets, shape):
        name = self.types[tensor].split("x", 2)[2]
        kind = f"!pto.partition_tensor_view<{shape[0]}x{shape[1]}x{name}"
        return self.define(
            f"pto.partition_view {tensor}, offsets = [{self.indices(offsets)}], "
            f"sizes = [{self.indices(shape)}]",
            kind,
            f"{self.types[tensor]} -> {kind}",
        )

    def tile(self, shape, dtype, space="vec", extra="", storage=None, name=None, layout=None):
        """Its storage is rounded up, so most shapes leave a ragged valid region."""
        unit = 32 // np.dtype(dtype).itemsize
        rows, cols = shape
        if space != "vec":
            rows, cols = round_up(rows, max(unit, 16)), round_up(cols, max(unit, 16))
        elif cols == 1:
            rows, extra = round_up(rows, unit), extra + ", blayout=col_major"
        else:
            cols = round_up(cols, unit)
        rows, cols = storage or (rows, cols)
        layout = LAYOUTS.get(space, "") if layout is None else layout
        return self.define(
            "pto.alloc_tile",
            f"!pto.tile_buf<{space}, {rows}x{cols}x{name or element(dtype)}, "
            f"valid={shape[0]}x{shape[1]}{layout}{extra}>",
        )

    def op(self, name, ins, outs, attributes="", inside="", after=""):
        def group(values, middle=""):
            return f"{', '.join(values)} {middle} : {', '.join(self.types[v] for v in values)}"

        self.lines.append(
            f"pto.{name} ins({group(ins, inside)}{after}) outs({group(outs)}) {attributes}"
        )

    def load(self, array, name=None, **options):
        tile = self.tile(array.shape, array.dtype, name=name, **options)
        self.op("tload", [self.tensor(array, name)], [tile])
        return tile

    def store(self, tile, shape, dtype, name=None, **options):
        self.op("tstore", [tile], [self.tensor(np.zeros(shape, dtype), name)], **options)
        return len(self.arguments) - 1

    def text(self):
        constants = [
            f"{name} = arith.constant {value} : {kind}"
            for (value, kind), name in self.constants.items()
        ]
        body = "\n".join(constants + self.lines)
        return (
            f'module attributes {{pto.target_arch = "{self.arch}"}} {{\n'
            f"func.func @kernel({', '.join(self.parameters)}) attributes {{pto.entry}} {{\n"
            f"{body}\nreturn\n}}\n}}\n"
        )

    def run(self, folder, flags=SYNC):
        path = folder / "kernel.pto"
        path.write_text(self.text())
        result = sim.run(path, self.arguments, flags=flags)
        assert not result.findings, "\n".join(map(str, result.findings))
        return result.outputs


def apply(folder, op, inputs, shape, dtype, arch="a3", **options):
    """The result of one op on arrays and scalars."""
    kernel = Kernel(arch)
    operands = [
        kernel.load(x)
        if isinstance(x, np.ndarray)
        else kernel.constant(x.item(), element(x.dtype).lstrip("u"))
        for x in inputs
    ]
    result = kernel.tile(shape, dtype)
    kernel.op(op, operands, [result], **options)
    position = kernel.store(result, shape, dtype)
    return kernel.run(folder)[position]
