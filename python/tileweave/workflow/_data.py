"""Makes a case's arguments, and calls an operator or its reference with them."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import ml_dtypes  # noqa: F401
import numpy as np

from tileweave.lang.ops._dtypes import BY_NAME, DType
from tileweave.workflow._cases import Case, shape_of
from tileweave.workflow._design import Design
from tileweave.workflow._failures import Failure
from tileweave.workflow._folder import Folder

Arguments = dict[str, Any]
Outputs = dict[str, Any]

_SMALL_INTEGERS = 8


def numpy_type(dtype: DType) -> np.dtype[Any]:
    return np.dtype(dtype._python)


def _random(rng: np.random.Generator, shape: tuple[int, ...], dtype: DType) -> Any:
    kind = numpy_type(dtype)
    if dtype.is_integer:
        return rng.integers(0, 256 if dtype.bytes == 1 else _SMALL_INTEGERS, shape).astype(kind)
    values = np.asarray(rng.standard_normal(shape, np.float32))
    return (np.abs(values) if dtype.name == "e8m0" else values).astype(kind)


def _with_gaps(array: Any) -> Any:
    if array.ndim < 2:
        return array
    wider = np.zeros((*array.shape[:-1], array.shape[-1] + 8), array.dtype)
    wider[..., 4:-4] = array
    return wider[..., 4:-4]


def arguments_of(folder: Folder, case: Case, rank: int, seed: int = 0) -> Arguments:
    design, values = folder.design, case.values(rank)
    stream = [zlib.crc32(case.name.encode()), seed]
    rng = np.random.default_rng([*stream, rank + 1])
    arguments = {
        name: _random(rng, shape_of(tensor, values), design.dtype(tensor, values))
        for name, tensor in design.inputs.items()
        if not tensor.is_optional or values[name]
    }
    for name in design.options:
        is_type = isinstance(values[name], str) and values[name] in design.types[0]
        arguments[name] = numpy_type(BY_NAME[values[values[name]]]) if is_type else values[name]
    if prepare := getattr(folder.module("reference"), "prepare", None):
        prepare(
            arguments,
            SimpleNamespace(
                **values
                | {"rng": rng, "shared_rng": np.random.default_rng(stream), "by_rank": case.extents}
            ),
        )
    return {
        name: _with_gaps(value) if case.is_strided and isinstance(value, np.ndarray) else value
        for name, value in arguments.items()
    }


def by_name(design: Design, results: Any, names: list[str], who: str) -> Outputs:
    parts = [] if results is None else list(results) if isinstance(results, tuple) else [results]
    if len(parts) != len(names):
        raise Failure(
            "build",
            f"{who} returns {len(parts)} results, but the design of {design.name} has "
            f"{len(names)}: {', '.join(names)}",
        )
    return dict(zip(names, parts, strict=True))


def outputs_of(
    design: Design, arguments: Arguments, results: Any, who: str = "the operator"
) -> Outputs:
    """An output that has the name of an input is changed in place."""
    returned = [name for name in design.outputs if name not in design.inputs]
    found = arguments | by_name(design, results if returned else None, returned, who)
    return {name: found[name] for name in design.outputs}


def check_interface(design: Design, case: Case, rank: int, outputs: Outputs) -> None:
    """The design has the shapes only for the first of each variant."""
    is_plain = all(case.choices[name] == values[0] for name, values in design.variants.items())
    for name, tensor in design.outputs.items():
        result, dtype = np.asarray(outputs[name]), design.dtype(tensor, case.choices)
        shape = shape_of(tensor, case.values(rank))
        fits = len(shape) == result.ndim and all(
            a in (-1, b) for a, b in zip(shape, result.shape, strict=True)
        )
        if result.dtype != numpy_type(dtype) or (is_plain and not fits):
            raise Failure(
                "build",
                f"{name} is {result.dtype} {list(result.shape)}, but the design says {dtype} "
                f"{list(shape)}",
            )


def call(design: Design, operator: Callable[..., Any], arguments: Arguments) -> Outputs:
    """Also checks that it leaves its inputs alone."""
    kept = {
        name: value.tobytes()
        for name, value in arguments.items()
        if isinstance(value, np.ndarray) and name not in design.outputs
    }
    outputs = outputs_of(design, arguments, operator(**arguments))
    for name, content in kept.items():
        if arguments[name].tobytes() != content:
            raise Failure("precision", f"the call has changed its input {name}")
    return outputs


def expected(folder: Folder, each: list[Arguments]) -> list[Outputs]:
    """The reference's outputs for each rank, from the arguments of each."""
    design, reference = folder.design, folder.function("reference", folder.design.name)
    joined = {
        name: [own[name] for own in each]
        if design.ranks
        and (isinstance(value, np.ndarray) or any(own[name] != value for own in each))
        else value
        for name, value in each[0].items()
    }
    try:
        with np.errstate(all="ignore"):
            results = reference(**joined)
    except Exception as error:
        raise Failure("build", f"the reference fails: {Failure.of(error).message}") from None
    wanted = by_name(design, results, list(design.outputs), "the reference")
    if not design.ranks:
        return [wanted]
    if any(len(parts) != len(each) for parts in wanted.values()):
        raise Failure(
            "build", "the reference must give each output as a list, with an array for each rank"
        )
    return [{name: parts[rank] for name, parts in wanted.items()} for rank in range(len(each))]
