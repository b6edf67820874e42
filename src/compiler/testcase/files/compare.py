"""Compares the outputs with the simulator's. What the kernel does not change must be its input.

A sum in another order may send a later rounding the other way. So 1 in 100 elements of a float may
miss its type's bound, though not by more than 1/32 of itself or of a usual element; and as many
elements of 8 bits may be off by one step. Other integers must be exact.
"""

import json
import sys
from pathlib import Path

import numpy as np

BOUNDS = {"f64": 2.0**-40, "f32": 2.0**-17, "f16": 2.0**-9, "bf16": 2.0**-6}


def values(raw: bytes, kind: str, width: int) -> np.ndarray:
    if kind == "bf16":
        return (np.frombuffer(raw, "<u2").astype("<u4") << 16).view("<f4").astype(float)
    if kind in BOUNDS:
        return np.frombuffer(raw, f"<f{width}").astype(float)
    return np.frombuffer(raw, f"<i{width}").astype(np.int64)


def faults(found: np.ndarray, wanted: np.ndarray, kind: str, width: int) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        error = np.where(
            (found == wanted) | (np.isnan(found) & np.isnan(wanted)), 0, found - wanted
        )
    if kind in BOUNDS:
        finite = np.where(np.isfinite(wanted), abs(wanted), 0)
        # Masks such as -1e30 are many, but all alike, so they count once.
        sizes = np.unique(finite[finite > 0])
        scale = np.maximum(finite, sizes[(sizes.size - 1) // 2] * 2 if sizes.size else 0)
        tight, loose = BOUNDS[kind] * scale, scale / 32
    else:
        tight, loose = 0, int(width == 1)
    inexact = ~(abs(error) <= tight)
    return np.flatnonzero(inexact if inexact.mean() > 0.01 else ~(abs(error) <= loose))


def main() -> int:
    case, failed = json.loads(Path("case.json").read_text()), False
    for position, argument in enumerate(case["arguments"]):
        for rank, first in enumerate(argument.get("first_changed", ())):
            given, found, wanted = (
                Path(f"{name}_{position}_{rank}.bin").read_bytes()
                for name in ("input", "output", "expected")
            )
            label, end = f"argument {position} on rank {rank}", first + len(wanted)
            if (found[:first], found[end:]) != (given[:first], given[end:]):
                print(f"{label} has changed outside its bytes {first} to {end - 1}")
                failed = True
            kind, width = argument["type"], argument["width"]
            got, right = (values(raw, kind, width) for raw in (found[first:end], wanted))
            if wanted and (wrong := faults(got, right, kind, width)).size:
                at = wrong[0]
                print(f"{label} has {wrong.size} wrong elements of {right.size}:", end=" ")
                print(f"element {first // width + at} is {got[at]}, but must be {right[at]}")
                failed = True
    print("failed" if failed else "passed")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
