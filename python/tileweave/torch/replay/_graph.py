"""What one token goes through. The same graph serves any number of tokens, of any sequences."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn


class NotReplayableError(Exception):
    """Its text completes "because ..."."""


class HasStateError(NotReplayableError):
    """The rest of the model might be replayed around this module."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__(f"{type(module).__name__} keeps a state besides keys and values")
        self.module = module


class Buffer(NamedTuple):
    """Memory with `width` elements for each token, or else in all."""

    dtype: torch.dtype
    width: int
    per_token: bool


class View(NamedTuple):
    """A tensor as it would be for one token. With more, its `axis` grows, unless that is -1."""

    buffer: int
    offset: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    axis: int
    problem: str = ""

    @property
    def elements(self) -> int:
        return math.prod(self.sizes)

    @property
    def is_row(self) -> bool:
        """Whether each token has one row of it."""
        return 0 <= self.axis < len(self.sizes) - 1 and set(self.sizes[:-1]) == {1}


class Node(NamedTuple):
    """An operator with all its arguments, or one of the kinds below. An unused result is None."""

    op: Any
    args: tuple[Any, ...]
    outs: tuple[View | None, ...]
    #: Those of `args` that it changes.
    written: tuple[View, ...] = ()
    problem: str = ""

    def reads(self) -> Iterator[View]:
        return views_in(self.args)

    def writes(self) -> Iterator[View]:
        return views_in((*self.outs, *self.written))


@dataclass(frozen=True)
class Products:
    """Takes `a`, and then `b` and a bias for each result. With a group, that is their sum."""

    activations: str | None
    group: str | None = None


@dataclass(frozen=True)
class Experts:
    """Takes tokens, their experts and weights, and then both projections, each with its bias."""

    total: int
    gating: str
    activations: str | None
    group: str


@dataclass(frozen=True)
class Store:
    """Adds its argument, which is [1, heads, tokens, width], to a slab of the cache."""

    slab: int


@dataclass(frozen=True)
class Attention:
    """Takes the queries and the sinks. Each token sees the last `window` of its sequence."""

    keys: int
    values: int
    scale: float
    cap: float | None
    window: int | None


@dataclass(frozen=True)
class Call:
    """A module's own code. It takes its positional arguments, and the values of the `names`."""

    #: Stands for the cache among those.
    CACHE: ClassVar[object] = object()

    module: nn.Module
    names: tuple[str, ...]
    has_state: bool
    #: Whether it can go on from a state with several tokens at once. Jamba's starts anew.
    resumes: bool


@dataclass(frozen=True)
class Select:
    """Takes the rows of the tokens whose logits are wanted. All later nodes see only those."""


@dataclass(frozen=True)
class Rows:
    """A kernel of the language, which takes [tokens, rows, columns] or [rows, columns]."""

    signature: str
    text: str


class Slab(NamedTuple):
    heads: int
    width: int
    #: As the model computes it.
    dtype: torch.dtype


@dataclass
class Graph:
    buffers: list[Buffer] = field(default_factory=list)
    #: For each buffer that lives outside, a tensor in its memory.
    constants: dict[int, Tensor] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    slabs: list[Slab] = field(default_factory=list)
    #: The slabs of the keys and the values that each layer gave to Transformers' cache.
    layers: dict[int, tuple[int, int]] = field(default_factory=dict)
    #: The tokens and their positions.
    inputs: tuple[View, ...] = ()
    #: The logits in FP32, and the type in which the model gives them.
    outputs: tuple[View, ...] = ()
    logits_type: torch.dtype = torch.float32

    def add(self, buffer: Buffer) -> int:
        self.buffers.append(buffer)
        return len(self.buffers) - 1

    def dtype_of(self, view: View) -> torch.dtype:
        return self.buffers[view.buffer].dtype


def views_in(values: Iterable[Any]) -> Iterator[View]:
    for value in values:
        if type(value) is View:
            yield value
        elif type(value) is tuple:
            yield from views_in(value)


def renamed(values: tuple[Any, ...], buffers: dict[int, int]) -> tuple[Any, ...]:
    def one(value: Any) -> Any:
        if type(value) is View and value.buffer in buffers:
            return value._replace(buffer=buffers[value.buffer])
        return renamed(value, buffers) if type(value) is tuple else value

    return tuple(map(one, values))
