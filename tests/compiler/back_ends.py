"""Runs a kernel in other ways than as it is written: natively, as linalg, and lowered to VPTO."""

import ctypes
import os
import subprocess
from pathlib import Path

import numpy as np

from tile_kernels import tileweave

LLVM = Path(os.environ.get("TILEWEAVE_MLIR_ROOT", "/usr/lib/llvm-19")) / "bin"
TO_LLVM = [
    "--convert-linalg-to-loops",
    "--expand-strided-metadata",
    "--lower-affine",
    "--arith-expand=include-bf16",
    "--convert-scf-to-cf",
    "--convert-to-llvm",
    "--reconcile-unrealized-casts",
]


def run_command(folder, command, text, arguments, *flags):
    """The arrays after `sim` or `run`, by position."""
    (folder / "other.pto").write_text(text)
    arrays = {at: x for at, x in enumerate(arguments) if isinstance(x, np.ndarray)}
    words = [f"--arg={at}={x}" for at, x in enumerate(arguments) if at not in arrays]
    for at, array in arrays.items():
        (folder / f"{at}.bin").write_bytes(array.tobytes())
        words += [f"--arg={at}={at}.bin", f"--out={at}={at}.bin"]
    tileweave(command, "other.pto", *words, *flags, cwd=folder)
    return {
        at: np.fromfile(folder / f"{at}.bin", x.dtype).reshape(x.shape) for at, x in arrays.items()
    }


def run_natively(folder, text, arguments):
    return run_command(folder, "run", text, arguments)


def lower(text, *flags):
    return tileweave("compile", "-", "--emit-vpto", *flags, input=text)


def run_lowered(folder, text, arguments, flags=("--enable-op-fusion",)):
    lowered = lower(text, *flags)
    assert "stays at the tile level" not in lowered.stderr or "<mat," in text, lowered.stderr
    return run_command(folder, "sim", lowered.stdout, arguments, "--pto-level=level3")


def run_linalg(folder, text, arguments):
    """Only upstream's tools see it. Scalars are indices."""
    data = tileweave("compile", "-", "--emit-linalg", input=text).stdout.encode()
    for command in (
        [LLVM / "mlir-opt", *TO_LLVM],
        [LLVM / "mlir-translate", "--mlir-to-llvmir"],
        [LLVM / "llc", "-O0", "--filetype=obj", "--relocation-model=pic", "-o", folder / "k.o"],
    ):
        data = subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True).stdout
    library = folder / f"k{len(list(folder.glob('*.so')))}.so"
    subprocess.run(["cc", "-shared", folder / "k.o", "-lm", "-o", library], check=True)
    arrays = {at: x.copy() for at, x in enumerate(arguments) if isinstance(x, np.ndarray)}
    words = []
    for at, value in enumerate(arguments):
        words += [*[arrays[at].ctypes.data] * 2, 0, value.size, 1] if at in arrays else [value]
    ctypes.CDLL(library).kernel(*map(ctypes.c_int64, words))
    return arrays
