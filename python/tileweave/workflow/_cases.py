"""Derives the cases from a design. They follow from it alone, so a name is enough to repeat one."""

from __future__ import annotations

import functools
import math
import random
from dataclasses import dataclass
from typing import Any

from tileweave.workflow._design import UNKNOWN, Design, Limits, TensorDesign
from tileweave.workflow._tables import InputError

#: The bytes of one rank's inputs and outputs that each size aims at.
SIZES = {"tiny": 24 << 10, "small": 256 << 10, "medium": 3 << 20, "large": 72 << 20}
SIMULATED_BYTES = 1 << 20
_DEFAULT_CASES, _FURTHER_CASES = 24, 24
_ALIGNMENT, _FEW = 32, 16
# How much longer than the others an extent is made, so that it spans several of a CPU's tiles.
_LONG = 300
_MAX_ELEMENTS = 1 << 63


@dataclass(frozen=True)
class Case:
    name: str
    ranks: int
    #: For each rank.
    extents: list[dict[str, int]]
    #: The types, the options, the variants, and whether each optional input is given.
    choices: dict[str, Any]
    bytes: int
    is_default: bool = True
    is_strided: bool = False
    #: Of the data of each call.
    seeds: tuple[int, ...] = (0,)

    def values(self, rank: int) -> dict[str, Any]:
        return {**self.choices, **self.extents[rank], "rank": rank, "ranks": self.ranks}

    def __str__(self) -> str:
        def shown(name: str) -> str:
            return "/".join(map(str, dict.fromkeys(each[name] for each in self.extents)))

        return " ".join(
            [
                *(f"{name}={shown(name)}" for name in self.extents[0]),
                *(f"{name}={value}" for name, value in self.choices.items()),
            ]
        )


def shape_of(tensor: TensorDesign, values: dict[str, Any]) -> tuple[int, ...]:
    """An unknown extent is -1."""
    shape = []
    for extent in tensor.extents:
        try:
            # Python would repeat a string or a list, however often.
            if any(isinstance(values.get(name), str | list) for name in extent.code.co_names):
                raise TypeError("no number")
            value = -1 if extent.text == UNKNOWN else extent.value(values)
        except (ZeroDivisionError, TypeError) as error:
            value = error
        if isinstance(value, int) and abs(value) >= _MAX_ELEMENTS:
            value = "more than 63 bits"
        if not isinstance(value, int) or (value < 0 and extent.text != UNKNOWN):
            found = ", ".join(f"{name}={values[name]!r:.200}" for name in extent.code.co_names)
            raise InputError(
                f"the extent {extent.text} gives {value} for {found}; set limits in [extents]"
            )
        shape.append(value)
    if abs(math.prod(shape)) >= _MAX_ELEMENTS:
        raise InputError(f"the shape {shape} has 2^63 elements or more; set limits in [extents]")
    return tuple(shape)


def bytes_of(design: Design, tensor: TensorDesign, values: dict[str, Any]) -> int:
    return abs(math.prod(shape_of(tensor, values))) * design.dtype(tensor, values).bytes


def _total(design: Design, values: dict[str, Any]) -> int:
    return sum(
        bytes_of(design, tensor, values) for tensor in (design.inputs | design.outputs).values()
    )


def _fit(limits: Limits, wanted: float, ragged: bool) -> int:
    step = limits.multiple
    if not ragged and wanted >= math.lcm(step, _ALIGNMENT):
        step = math.lcm(step, _ALIGNMENT)
    count = int(wanted // step) | ragged
    lowest, highest = -(-max(limits.least, 1) // limits.multiple), limits.most // limits.multiple
    return min(max(count * step // limits.multiple, lowest), highest) * limits.multiple


def _past_a_tile(limits: Limits, extent: int) -> int:
    """A power of two and the least step more, which leaves the shortest tail after whole tiles."""
    wanted = ((1 << max(extent.bit_length() - 1, 0)) // limits.multiple + 1) * limits.multiple
    return wanted if limits.least <= wanted <= extent else extent


def _lists(design: Design) -> dict[str, list[Any]]:
    optional = {name: [True, False] for name, tensor in design.inputs.items() if tensor.is_optional}
    return design.options | design.variants | optional


class _Maker:
    def __init__(self, design: Design) -> None:
        self.design, self.rng = design, random.Random(0)
        self.cases: dict[str, Case] = {}
        self._decks: dict[str, list[Any]] = {}

    def deal(self, name: str, values: list[Any]) -> Any:
        """Each value comes once before any comes again, and the first time in their order."""
        if not self._decks.get(name):
            self._decks[name] = (
                self.rng.sample(values, len(values)) if name in self._decks else values[::-1]
            )
        return self._decks[name].pop()

    def add(
        self,
        kind: str,
        size: int,
        types: dict[str, str],
        ranks: int,
        empty: str = "",
        long: str = "",
        **fields: Any,
    ) -> None:
        design, ragged = self.design, kind not in SIZES
        # These are one of a kind, so a variant that does little must not spoil them.
        is_plain = bool(empty) or kind in ("ones", "large")
        choices = types | {
            name: values[0] if is_plain and name in design.variants else self.deal(name, values)
            for name, values in _lists(design).items()
        }
        fixed = {
            name: self.deal(name, limits.choices)
            for name, limits in design.extents.items()
            if limits.choices
        }
        # An extent with a low limit would otherwise always be at it.
        for name, limits in design.extents.items():
            if ragged and size and not limits.choices and limits.most <= _FEW:
                fixed[name] = self.deal(
                    name,
                    sorted(
                        {_fit(limits, limits.most * part, False) for part in (0, 0.5, 1)},
                        reverse=True,
                    ),
                )
        weights = {
            name: self.rng.uniform(0.5, 2) * (_LONG if name == long else 1)
            for name in design.extents
        }

        def at(scale: float, rank: int = 0) -> dict[str, int]:
            return {
                name: fixed[name]
                if name in fixed
                else _fit(
                    limits,
                    scale * weights[name] * (1 + (ragged and limits.varies) * (rank % 3) / 4),
                    ragged,
                )
                for name, limits in design.extents.items()
            }

        def total(extents: dict[str, int]) -> int:
            return _total(design, {**choices, **extents, "rank": 0, "ranks": ranks})

        scale = 0.5 / _LONG
        while total(at(scale)) < size and scale < size:
            scale *= 1.05
        extents = [at(scale, rank) for rank in range(ranks)]
        if kind.startswith("edge"):
            for each in extents:
                for name in each.keys() - fixed.keys():
                    each[name] = _past_a_tile(design.extents[name], each[name])
        if empty:
            for each in extents[: 1 if kind.endswith("-on-one") else ranks]:
                each[empty] = 0
        name = "-".join([*types.values(), kind, *[f"{ranks}ranks"] * bool(design.ranks)])
        self.cases.setdefault(
            name, Case(name, ranks, extents, choices, max(map(total, extents)), **fields)
        )


def derive(design: Design) -> list[Case]:
    maker, counts = _Maker(design), design.ranks or [1]
    tiny, small, medium, _ = SIZES.values()

    def add(kind: str, size: int, types: Any = None, **fields: Any) -> None:
        maker.add(
            kind,
            size,
            types or maker.deal(" types", design.types),
            maker.deal(" ranks", counts),
            **fields,
        )

    for kind, size in (
        ("ragged-small", small),
        ("tiny", tiny),
        ("small", small),
        ("medium", medium),
    ):
        for types in design.types:
            add(kind, size, types)
    add("ragged-medium", medium)
    add("ones", 0)
    add("strided", small, is_strided=True)
    add("repeated", small, seeds=(0, 1, 0))
    for name, limits in design.extents.items():
        if limits.least == 0 and not limits.choices:
            for where in ("", "-on-one")[: 1 + (limits.varies and bool(design.ranks))]:
                add(f"empty-{name}{where}", tiny, empty=name)
        if limits.most > _LONG and not limits.choices and len(design.extents) > 1:
            for types in design.types:
                add(f"long-{name}", medium, types, long=name)
    longest = max(map(len, _lists(design).values()), default=0)
    fill = max(_DEFAULT_CASES - len(maker.cases), len(counts), longest)
    for index in range(fill + _FURTHER_CASES):
        add(f"ragged-{index + 1}", (tiny, small, medium)[index % 3], is_default=index < fill)
    for kind, size in SIZES.items():
        for types in design.types:
            for ranks in counts:
                maker.add(kind, size, types, ranks, is_default=False)
    for index, size in enumerate((small, medium, medium, medium)):
        add(f"edge-{index + 1}", size)
    return list(maker.cases.values())


def for_speed(design: Design, extents: dict[str, int], ranks: int | None) -> Case:
    speed, chosen = design.speed, design.speed.choices
    if unknown := extents.keys() - design.extents.keys():
        raise InputError(f"{unknown.pop()} is not among the extents {', '.join(design.extents)}")
    if ranks not in (None, 1) and not design.ranks:
        raise InputError(f"{design.name} does not communicate, so it has no {ranks} ranks")
    types = max(
        design.types, key=lambda row: sum(chosen.get(key) == name for key, name in row.items())
    )
    choices = types | {name: values[0] for name, values in _lists(design).items()} | chosen
    make = functools.partial(
        Case,
        "speed",
        ranks or speed.ranks,
        [speed.extents | extents] * (ranks or speed.ranks),
        choices,
    )
    return make(_total(design, make(0).values(0)), is_default=False)
