"""Lets a tool decide what calling a kernel does, so that it can drive any code that calls some."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tileweave.lang.run import _runtime


class Handler:
    """This one does what happens without any."""

    def constants(self, kernel: Any) -> Mapping[str, Any]:
        defaults: Mapping[str, Any] = kernel._cpu_defaults
        return defaults

    def launch(
        self, kernel: Any, bound: dict[str, Any], blocks: int | None, group: Any
    ) -> list[Any]:
        outputs = kernel._launch((), bound | {"blocks": blocks, "group": group})
        return list(outputs) if isinstance(outputs, tuple) else [outputs]

    def count_ranks(self, group: Any) -> int:
        return _runtime.job_of(group).place[2]

    def refuse(self, name: str, error: Exception, group: Any) -> None:
        """Tells the other ranks that this one does not launch."""
        job = _runtime.job_of(group)
        with job.lock:
            job.refuse(name, error)

    @contextmanager
    def installed(self) -> Iterator[None]:
        token = HANDLER.set(self)
        try:
            yield
        finally:
            HANDLER.reset(token)


HANDLER: ContextVar[Handler | None] = ContextVar("handler", default=None)
