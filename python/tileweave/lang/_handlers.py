"""Lets a tool decide what calling a kernel does, so that it can drive any code that calls some."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tileweave.lang._kernel import Kernel


class Handler:
    """This one does what happens without any."""

    def constants(self, kernel: Kernel) -> Mapping[str, Any]:
        return kernel._cpu_defaults

    def launch(
        self, kernel: Kernel, bound: dict[str, Any], blocks: int | None, group: Any
    ) -> list[Any]:
        return kernel._launch(lambda: bound, blocks, group)

    @contextmanager
    def installed(self) -> Iterator[None]:
        token = HANDLER.set(self)
        try:
            yield
        finally:
            HANDLER.reset(token)


HANDLER: ContextVar[Handler | None] = ContextVar("handler", default=None)
