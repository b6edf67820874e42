"""Watches the kernels that an operator launches."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tileweave.lang import Kernel
from tileweave.lang.front._signature import Types
from tileweave.lang.run import _arrays, _simulation
from tileweave.lang.run._handlers import Handler
from tileweave.workflow._folder import Folder

#: The first is NaN in a float, and all that the simulator uses. But -1 is a likely integer.
POISONS = (0xFF, 0xA5)


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    dtypes: Types
    sizes: dict[str, Any]

    @classmethod
    def of(cls, kernel: Kernel, bound: dict[str, Any], rank: int, ranks: int) -> Launch:
        signature = kernel._signature
        given = [
            None
            if bound.get(spec.name) is None
            else _arrays.describe(bound[spec.name], f"{signature.name}: {spec.name}")
            for spec in signature.tensors
        ]
        sizes = signature.solve(
            [each and each.shape for each in given], bound | {"rank": rank, "ranks": ranks}
        )
        return cls(kernel, signature.dtypes([each and each.dtype for each in given]), sizes)

    @property
    def constants(self) -> dict[str, Any]:
        return {name: self.sizes[name] for name in self.kernel._signature.constants}

    def tiles(self) -> dict[str, int]:
        """The constants that may be the sizes of tiles."""
        return {
            name: value
            for name, value in self.constants.items()
            if type(value) is int and name in self.kernel._signature.defaults
        }


def is_own(folder: Folder, kernel: Kernel) -> bool:
    return Path(kernel._source.function.__code__.co_filename).resolve().is_relative_to(folder.path)


class Overriding(Handler):
    """Gives the folder's own kernels other defaults."""

    def __init__(self, folder: Folder, constants: Mapping[str, Any]) -> None:
        self._folder, self._constants = folder, constants
        self._known: dict[Kernel, Mapping[str, Any]] = {}

    def constants(self, kernel: Kernel) -> Mapping[str, Any]:
        if kernel not in self._known:
            names = kernel._signature.constants if is_own(self._folder, kernel) else []
            self._known[kernel] = kernel._cpu_defaults | {
                name: value for name, value in self._constants.items() if name in names
            }
        return self._known[kernel]


class Poisoning(Overriding):
    """Fills the outputs first, so that what is left out cannot be right by luck."""

    def __init__(self, folder: Folder, constants: Mapping[str, Any], rank: int, ranks: int) -> None:
        super().__init__(folder, constants)
        self._place = rank, ranks
        self.tiles: dict[str, int] = {}
        self.symmetric_bytes = 0

    def launch(
        self, kernel: Kernel, bound: dict[str, Any], blocks: int | None, group: Any
    ) -> list[Any]:
        launch = Launch.of(kernel, bound, *self._place)
        self.tiles |= launch.tiles()
        for spec, dtype in zip(kernel._signature.tensors, launch.dtypes, strict=True):
            if dtype and bound.get(spec.name) is None:
                bound[spec.name] = _simulation.unwritten(
                    spec.shape(launch.sizes), dtype, POISONS[dtype.is_integer]
                )
        outputs = super().launch(kernel, bound, blocks, group)
        self.symmetric_bytes = max(self.symmetric_bytes, kernel._launcher.most_symmetric_bytes())
        return outputs


class Listing(Handler):
    """Notes the launches, with the constants for an NPU, and runs none: outputs are zeros."""

    def __init__(self, ranks: int) -> None:
        self._ranks = ranks
        self.launches: list[Launch] = []

    def constants(self, kernel: Kernel) -> Mapping[str, Any]:
        return kernel._signature.defaults

    def count_ranks(self, group: Any) -> int:
        return self._ranks

    def refuse(self, name: str, error: Exception, group: Any) -> None:
        pass

    def launch(
        self, kernel: Kernel, bound: dict[str, Any], blocks: int | None, group: Any
    ) -> list[Any]:
        self.launches.append(launch := Launch.of(kernel, bound, 0, self._ranks))
        return [
            _simulation.unwritten(spec.shape(launch.sizes), dtype, 0)
            if bound.get(spec.name) is None
            else bound[spec.name]
            for spec, dtype in zip(kernel._signature.tensors, launch.dtypes, strict=True)
            if dtype and spec in kernel._signature.outputs
        ]
