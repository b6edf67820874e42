"""Compares outputs with the reference, and says where they differ."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tileweave.workflow._bounds import MANY, Expected
from tileweave.workflow._cases import Case
from tileweave.workflow._data import Outputs, check_interface
from tileweave.workflow._design import Design
from tileweave.workflow._failures import Failure
from tileweave.workflow._launches import POISONS

_PICTURE = (24, 48)
_MOST_RUNS, _MOST_RANKS = 6, 2


def _runs(indices: Any) -> str:
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
    texts = [f"{run[0]}" + f"-{run[-1]}" * (len(run) > 1) for run in runs[:_MOST_RUNS]]
    return ", ".join(texts + ["..."] * (len(runs) > _MOST_RUNS))


def _along(indices: Any, extent: int, tiles: Mapping[str, int]) -> str:
    if len(indices) == extent:
        return "all"
    text = f"{_runs(indices)} of {extent}"
    for name, size in sorted(tiles.items(), key=lambda item: item[1]):
        if 1 < size < extent and indices[0] >= extent // size * size:
            return f"{text}, only the tail after whole tiles of {name}={size}"
    for name, size in sorted(tiles.items(), key=lambda item: -item[1]):
        hit: Any = np.unique(indices // size) if 1 < size < extent else []
        if len(hit) and np.isin(np.arange(extent) // size, hit).sum() == len(indices):
            return f"{text}, in tiles of {name}={size}: {_runs(hit)}"
    return text


def _picture(wrong: Any) -> list[list[float]]:
    matrix = wrong.reshape(-1, wrong.shape[-1] if wrong.ndim else 1)
    bands = np.array_split(matrix, min(len(matrix), _PICTURE[0]))
    return [
        [float(part.mean()) for part in np.array_split(band, min(band.shape[1], _PICTURE[1]), 1)]
        for band in bands
    ]


def _describe(
    name: str, result: Any, wanted: Any, errors: Any, bounds: Any, tiles: Mapping[str, int]
) -> str:
    wrong = errors > bounds
    with np.errstate(all="ignore"):
        shares = np.where(wrong, errors / np.maximum(bounds, 1e-300), -1)
    worst = np.unravel_index(np.argmax(shares), wrong.shape)
    lines = [
        f"{name}: {wrong.sum()} of {wrong.size} elements are wrong; at {list(map(int, worst))} it "
        f"is {float(result[worst]):.7g}, and should be {wanted[worst]:.7g}"
        + f" within {bounds[worst]:.2g}"
        * bool(bounds[worst])
    ]
    for axis, extent in enumerate(wrong.shape):
        indices = np.flatnonzero(
            wrong.any(tuple(other for other in range(wrong.ndim) if other != axis))
        )
        lines.append(f"  axis {axis}: {_along(indices, extent, tiles)}")
    raw = np.ascontiguousarray(result[wrong]).view(np.uint8).reshape(-1, result.itemsize)
    if unwritten := max((raw == byte).all(1).sum() for byte in POISONS):
        lines.append(f"  {unwritten} of them look as if nothing has written them")
    return "\n".join(lines)


def _errors(result: Any, wanted: Any) -> Any:
    """What the reference masks has none."""
    values, exact = result.astype(np.float64), np.ma.getdata(wanted).astype(np.float64)
    with np.errstate(all="ignore"):
        errors = np.abs(values - exact)
        if result.dtype.kind in "iu":
            return np.where(np.ma.filled(result == wanted, True), 0, np.maximum(errors, 1e-30))
        rounded = exact.astype(result.dtype).astype(np.float64)
    # The nearest value is right even where the type is too coarse for the tolerance.
    alike = (np.isnan(values) & np.isnan(exact)) | (
        (values == rounded) & (np.isinf(values) | (result.itemsize == 1))
    )
    return np.where(
        alike | np.ma.getmaskarray(wanted), 0, np.nan_to_num(errors, nan=np.inf, posinf=np.inf)
    )


def are_identical(first: Any, second: Any, wanted: Any) -> bool:
    defined = ~np.ma.getmaskarray(wanted)
    return bool(np.asarray(first)[defined].tobytes() == np.asarray(second)[defined].tobytes())


def compare(
    design: Design,
    case: Case,
    results: list[Outputs],
    expected: Expected,
    tiles: Mapping[str, int],
) -> float:
    """Gives the greatest error as a share of its bound, or raises a Failure."""
    share = 0.0
    reports: dict[int, list[str]] = {}
    picture: list[list[float]] = []
    for rank, (own, reference) in enumerate(zip(results, expected.outputs, strict=True)):
        check_interface(design, case, rank, own)
        for name in design.outputs:
            result, exact = np.asarray(own[name]), np.ma.asarray(reference[name])
            if result.shape != exact.shape:
                raise Failure(
                    "build",
                    f"{name} has the shape {list(result.shape)}, but the reference's is "
                    f"{list(exact.shape)}",
                )
            if exact.count() >= MANY and np.isnan(exact.compressed().astype(np.float32)).all():
                raise Failure("build", f"the reference's {name} is all NaN, which checks nothing")
            errors = _errors(result, exact)
            bounds = np.asarray(expected.bounds(rank, name, errors))
            if (wrong := errors > bounds).any():
                reports.setdefault(rank, []).append(
                    _describe(name, result, exact.data.astype(float), errors, bounds, tiles)
                )
                picture = picture or _picture(wrong)
            else:
                share = max(share, (errors[bounds > 0] / bounds[bounds > 0]).max(initial=0))
    if not reports:
        return share
    lines = [f"ranks that are wrong: {_runs(np.array(list(reports)))}"] * bool(design.ranks)
    for rank in list(reports)[:_MOST_RANKS]:
        lines += [f"rank {rank}, " * bool(design.ranks) + report for report in reports[rank]]
    raise Failure("precision", "\n".join(lines), picture)
