"""How one dimension of a tensor is divided among the ranks."""

import functools
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from tileweave.torch._groups import Place, noted, shard_of
from tileweave.torch._operators import join_shards, shared

Parts = tuple[tuple[range, ...], ...]


class Shard:
    """A rank holds the `runs` of `total` indices along `dim`. Equal shards are one object.

    `parts` has the runs of every rank. Two ranks' parts are either the same or apart.
    """

    def __init__(self, dim: int, total: int, parts: Parts, place: Place) -> None:
        self.dim, self.total, self.parts, self.place = dim, total, parts, place
        self.runs = parts[place.rank]
        self.count = sum(map(len, self.runs))
        owners = [rank for rank, part in enumerate(parts) if parts.index(part) == rank]
        self.overlaps = sum(len(run) for part in parts for run in part) > total
        # Of the ranks that hold the same part, one answers for it.
        self.is_owner = place.rank in owners
        self._longest = max(sum(map(len, part)) for part in parts)
        self._is_tensor_split = parts == _even_parts(total, place.size, 1)
        pieces = sorted(
            (run.start, rank, sum(map(len, parts[rank][:index])), len(run))
            for rank in owners
            for index, run in enumerate(parts[rank])
        )
        self._pieces = [piece[1:] for piece in pieces]

    def __reduce__(self) -> tuple[Any, ...]:
        return shard, (self.dim, self.total, self.parts, self.place)

    def __repr__(self) -> str:
        runs = ", ".join(f"{run.start}:{run.stop}" for run in self.runs)
        return f"Shard(dim={self.dim}, total={self.total}, runs=[{runs}])"

    def along(self, dim: int) -> "Shard":
        return shard(dim, self.total, self.parts, self.place)

    def cut(self, whole: Tensor, dim: int) -> Tensor:
        """This rank's part, as a view if it is one run."""
        pieces = [whole.narrow(dim, run.start, run.stop - run.start) for run in self.runs]
        return pieces[0] if len(pieces) == 1 else torch.cat(pieces, dim)

    def split(self, whole: Tensor, dim: int) -> Tensor:
        """`cut`, with the gradient of a tensor that is the same on all ranks."""
        return self.cut(summing_gradient(whole, self.place.group), dim)

    def join(self, part: Tensor, dim: int, note: str = "") -> Tensor:
        """The whole, on every rank. Collective; ranks must agree on the `note`."""
        group, rank, size = self.place
        group = noted(group, note) if note and not torch.compiler.is_compiling() else group
        if self._is_tensor_split:
            whole: Tensor = join_shards(part, self.total, group, rank, size, dim)
            return whole
        padding = [0, 0] * (part.dim() - 1 - dim % part.dim()) + [0, self._longest - self.count]
        padded = torch.nn.functional.pad(part, padding).unsqueeze(0)
        each = join_shards(padded, size, group, rank, size, 0)
        pieces = [each[owner].narrow(dim, first, count) for owner, first, count in self._pieces]
        return torch.cat(pieces, dim)

    def completing_gradient(self, part: Tensor) -> Tensor:
        """`part`, with a gradient that is summed over the ranks that hold it."""
        if not (self.overlaps and torch.is_grad_enabled() and part.requires_grad):
            return part
        pieces = part.movedim(self.dim, 0).split([run.stop - run.start for run in self.runs])
        summed = [
            shared(piece, run.start, self.total, self.place.group)
            for piece, run in zip(pieces, self.runs, strict=True)
        ]
        return torch.cat(summed).movedim(0, self.dim)


@functools.cache
def shard(dim: int, total: int, parts: Parts, place: Place) -> Shard:
    return Shard(dim, total, parts, place)


def _even_parts(total: int, ranks: int, unit: int) -> Parts:
    return tuple((shard_of(total, ranks, rank, unit),) for rank in range(ranks))


def divided(dim: int, total: int, place: Place, unit: int = 1) -> Shard:
    """As torch.tensor_split divides, but keeping runs of `unit` together."""
    return shard(dim, total, _even_parts(total, place.size, unit), place)


def by_units(dim: int, total: int, place: Place, units: Iterable[range], width: int) -> Shard:
    """Each rank gets its `units` of `width` indices. If they do not fill `total`, they repeat."""
    units = list(units)
    period = max(each.stop for each in units) * width
    parts = tuple(
        tuple(
            range(at + own.start * width, at + own.stop * width) for at in range(0, total, period)
        )
        for own in units
    )
    return shard(dim, total, parts, place)


def summing_gradient(x: Any, group: str) -> Any:
    """Stands in for a tensor that all ranks hold, each of which sees a part of its use."""
    if x is None or not (torch.is_grad_enabled() and x.requires_grad):
        return x
    return shared(x, 0, x.shape[0], group)
