"""The library's functions, by their names."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

FUNCTIONS: dict[str, Callable[..., Any]] = {}
#: The names of its results, and its backward, as Kernel.register takes one.
GRADIENTS: dict[str, tuple[tuple[str, ...], Callable[..., Any]]] = {}
