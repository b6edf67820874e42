"""An operator's design file. docs/workflow.md has the format."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tileweave.lang.front._signature import Extent
from tileweave.lang.ops._dtypes import BY_NAME, DType
from tileweave.workflow._tables import InputError, Table

VERSION = 1
TARGETS = ("a3", "a5")
#: A derived bound stays within this share of max(|reference|, 1) unless the terms are large.
#: A design's tolerance below it can only tighten the bound. Other types are exact.
CEILINGS = {"f32": 2**-11, "f16": 2**-8, "bf16": 2**-7}
#: NCCL's factors from bytes per second to bus bandwidth, by the number of ranks.
BUS_FACTORS: dict[str, Any] = {
    "all_reduce": lambda ranks: 2 * (ranks - 1) / ranks,
    **dict.fromkeys(
        ("all_gather", "reduce_scatter", "all_to_all"), lambda ranks: (ranks - 1) / ranks
    ),
    **dict.fromkeys(("broadcast", "reduce"), lambda _: 1),
}
#: An output's extent that only the reference knows.
UNKNOWN = "_"
_TYPES = [name for name in BY_NAME if name not in ("hif8", "e2m1x2")]
_MAX_RANKS, _MAX_EXTENT = 64, 1 << 31
# NumPy's limit, and the characters of one extent.
_MAX_AXES, _MAX_FORMULA = 32, 200
# Each extent has cases of its own, for each entry of [types].
_MAX_EXTENTS = _MAX_TYPES = 64


@dataclass(frozen=True)
class TensorDesign:
    extents: list[Extent]
    #: A type, or a variable of [types].
    type: str
    is_optional: bool


@dataclass(frozen=True)
class Limits:
    least: int
    most: int
    multiple: int
    choices: list[int]
    #: Between ranks.
    varies: bool


@dataclass(frozen=True)
class Speed:
    baselines: list[str]
    target: float
    extents: dict[str, int]
    #: Of the type variables, options, variants and optional inputs.
    choices: dict[str, Any]
    ranks: int
    #: A collective of BUS_FACTORS, and the tensor whose bytes count, or `ranks*` that.
    bus: tuple[str, str] | None


@dataclass(frozen=True)
class Design:
    name: str
    summary: str
    #: Each entry gives all variables a type.
    types: list[dict[str, str]]
    inputs: dict[str, TensorDesign]
    outputs: dict[str, TensorDesign]
    extents: dict[str, Limits]
    options: dict[str, list[Any]]
    variants: dict[str, list[Any]]
    #: Empty if it does not communicate.
    ranks: list[int]
    holds: dict[str, str]
    #: Only those that the file states.
    tolerances: dict[str, float]
    targets: list[str]
    speed: Speed
    tune: dict[str, list[Any]]

    def dtype(self, tensor: TensorDesign, types: dict[str, Any]) -> DType:
        # An option or an extent may have a type's name, and does not stand for that type.
        return BY_NAME[types[tensor.type] if tensor.type in self.types[0] else tensor.type]


def _among(table: Table, key: str, values: list[Any], allowed: Collection[Any]) -> list[Any]:
    if not all(each in allowed for each in values):
        names = (
            f"{allowed[0]} to {allowed[-1]}" if isinstance(allowed, range) else ", ".join(allowed)
        )
        raise table.error(key, f"can take only {names}")
    return values


def _types(table: Table) -> list[dict[str, str]]:
    lists = {
        key: _among(table, key, [each.lower() for each in table.items(key, str)], _TYPES)
        for key in table.names()
    }
    count = max(map(len, lists.values()), default=1)
    for key, names in lists.items():
        if len(names) > _MAX_TYPES:
            raise table.error(key, f"can list at most {_MAX_TYPES} types")
        if len(names) not in (1, count) or key in BY_NAME:
            raise table.error(
                key,
                f"must be a variable, such as T, with one type or as many as the others, {count}",
            )
    rows = [{key: names[i % len(names)] for key, names in lists.items()} for i in range(count)]
    return [row for i, row in enumerate(rows) if row not in rows[:i]]


def _tensors(table: Table, variables: Collection[str], are_inputs: bool) -> dict[str, TensorDesign]:
    tensors = {}
    for name in table.names():
        text = table.get(name, str).strip()
        shape, _, kind = text.removesuffix("?" if are_inputs else "").partition(":")
        if kind.strip() not in (*variables, *_TYPES) or not name.isidentifier():
            raise table.error(
                name,
                'must be a parameter, with a shape and a type as in "m n: f32". The types are '
                + ", ".join([*variables, *_TYPES]),
            )
        if len(shape.split()) > _MAX_AXES or any(
            len(word) > _MAX_FORMULA for word in shape.split()
        ):
            raise table.error(
                name, f"can have at most {_MAX_AXES} extents, of {_MAX_FORMULA} characters each"
            )
        try:
            extents = [Extent.parse(word) for word in shape.split()]
        except (ValueError, MemoryError) as error:
            raise table.error(name, str(error)) from None
        tensors[name] = TensorDesign(extents, kind.strip(), text.endswith("?"))
    return tensors


def _limits(table: Table) -> Limits:
    sizes = range(_MAX_EXTENT + 1)
    least, most, multiple = (
        _among(table, key, [table.get(key, int, default)], sizes[first:])[0]
        for key, default, first in (("least", 0, 0), ("most", _MAX_EXTENT, 1), ("multiple", 1, 1))
    )
    if most // multiple * multiple < max(least, 1):
        raise table.error("most", f"must leave a positive multiple of {multiple} from {least} on")
    limits = Limits(
        least,
        most,
        multiple,
        _among(table, "choices", table.items("choices", int, []), sizes),
        table.get("varies", bool, False),
    )
    table.close()
    return limits


def _lists(table: Table) -> dict[str, list[Any]]:
    return {key: table.items(key) for key in table.names()}


def _speed(
    table: Table,
    extents: Collection[str],
    choices: Collection[str],
    tensors: Collection[str],
    communicates: bool,
) -> Speed:
    shape, chosen = table.table("extents"), table.table("with", {})
    values = {
        name: _among(shape, name, [shape.get(name, int)], range(_MAX_EXTENT + 1))[0]
        for name in extents
    }
    shape.close()
    for key in set(chosen.names()) - set(choices):
        raise chosen.error(key, f"only these can be chosen: {', '.join(choices)}")
    bus, ranks = None, 1
    if communicates:
        ranks = _among(table, "ranks", [table.get("ranks", int, 2)], range(1, _MAX_RANKS + 1))[0]
        bus = tuple(
            _among(table, key, [table.get(key, str)], allowed)[0]
            for key, allowed in (
                ("bus", BUS_FACTORS),
                ("bytes", [*tensors, *(f"ranks*{name}" for name in tensors)]),
            )
        )
    speed = Speed(
        table.items("baselines", str),
        table.get("target", float),
        values,
        chosen.values(),
        ranks,
        bus,
    )
    if not speed.target > 0:
        raise table.error("target", "must be a positive multiple of the best baseline's speed")
    table.close()
    return speed


def read(path: Path) -> Design:
    top = Table.read(path)
    if top.get("version", int) != VERSION:
        raise top.error("version", f"this Tileweave reads version {VERSION}")
    name = top.get("name", str)
    if not name.isidentifier():
        raise top.error("name", "must be that of the operator's function")
    ranks = _among(top, "ranks", top.items("ranks", int, []), range(1, _MAX_RANKS + 1))
    types = _types(top.table("types", {}))
    options, variants, tune = (
        _lists(top.table(key, {})) for key in ("options", "variants", "tune")
    )
    sides = top.table("inputs"), top.table("outputs")
    inputs, outputs = (_tensors(side, types[0], side is sides[0]) for side in sides)
    if not inputs or not outputs:
        raise top.error("outputs" if inputs else "inputs", "must have a tensor")
    limits = top.table("extents", {})
    taken = {"rank", "ranks", "rng", "shared_rng", "by_rank"}
    for key in (*types[0], *options, *variants, *inputs):
        if key in taken:
            raise InputError(f"{path}: the name {key} is reserved, or stands for two things")
        taken.add(key)
    known = {*options, *variants, *["rank", "ranks"] * bool(ranks)}
    named = [
        word
        for tensor in inputs.values()
        for extent in tensor.extents
        for word in extent.code.co_names
    ]
    extents = {
        key: _limits(limits.table(key, {}))
        for key in dict.fromkeys([*named, *limits.names()])
        if key not in known
    }
    if len(extents) > _MAX_EXTENTS:
        raise InputError(f"{path} names {len(extents)} extents, but at most {_MAX_EXTENTS} can be")
    for key, tensor in outputs.items():
        for word in (
            {
                word
                for extent in tensor.extents
                if extent.text != UNKNOWN
                for word in extent.code.co_names
            }
            - known
            - set(extents)
        ):
            raise sides[1].error(
                key, f"{word} is no extent of an input, nor in [extents] or [options]"
            )
    for key in extents.keys() & taken:
        raise InputError(f"{path}: the name {key} is reserved, or stands for two things")
    holds, tolerance = top.table("holds", ... if ranks else {}), top.table("tolerance", {})
    tolerances = {key: tolerance.get(key, float) for key in tolerance.names()}
    for key in tolerance.names():
        if key not in _TYPES or not 0 <= tolerances[key] < 1:
            raise tolerance.error(key, "must be a type, with a number from 0 to below 1")
    optional = [key for key, tensor in inputs.items() if tensor.is_optional]
    speed = top.table("speed")
    design = Design(
        name,
        top.get("summary", str),
        types,
        inputs,
        outputs,
        extents,
        options,
        variants,
        list(dict.fromkeys(ranks)),
        {key: holds.get(key, str) for key in ("before", "after") if ranks or holds.names()},
        tolerances,
        _among(top, "targets", [each.lower() for each in top.items("targets", str, [])], TARGETS),
        _speed(
            speed,
            extents,
            [*types[0], *options, *variants, *optional],
            inputs | outputs,
            bool(ranks),
        ),
        tune,
    )
    for key in design.speed.choices.keys() & types[0].keys():
        _among(
            speed.table("with"),
            key,
            [design.speed.choices[key]],
            list(dict.fromkeys(row[key] for row in types)),
        )
    holds.close()
    top.close()
    return design
