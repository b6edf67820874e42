"""The C++ library that launches kernels, and the jobs in which ranks launch them together."""

from __future__ import annotations

import atexit
import ctypes
import functools
import os
import socket
import sys
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tileweave._library import library as library
from tileweave._library import library_path as library_path
from tileweave.lang._trace import KernelError

_TIMEOUT, _INTERRUPTED = 4, 5
_Text = ctypes.POINTER(ctypes.c_char)
_Access = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p, _Text, ctypes.c_int64)


class LaunchError(KernelError):
    """A kernel that was compiled has failed."""


class DeadlineError(LaunchError):
    """It has waited for too long."""


class _Group(ctypes.Structure):
    _fields_ = (
        ("rank", ctypes.c_int64),
        ("size", ctypes.c_int64),
        ("timeout", ctypes.c_double),
        ("host", ctypes.c_char_p),
        ("set", _Access),
        ("get", _Access),
    )


def check(status: int) -> None:
    if status == _INTERRUPTED:
        raise KeyboardInterrupt
    if status != 0:
        kind = DeadlineError if status == _TIMEOUT else LaunchError
        raise kind(library().tileweave_error().decode(errors="replace"))


@functools.cache
def torch_parallel_region() -> int:
    """The address of the function in PyTorch's stable C interface that runs work on its threads."""
    entry = ctypes.CDLL(sys.modules["torch"]._C.__file__).torch_parallel_for
    return ctypes.cast(entry, ctypes.c_void_p).value or 0


def _interruptions() -> Iterator[int]:
    """Python raises KeyboardInterrupt in whatever code runs next, which during a wait is this."""
    while True:
        try:
            while True:
                yield 0
        except KeyboardInterrupt:
            yield 1


@dataclass(eq=False)
class Job:
    address: int
    rank: int
    size: int
    # What the library calls back.
    _keep: object

    def __post_init__(self) -> None:
        self.lock = threading.Lock()
        self._process = os.getpid()
        atexit.register(self._leave)

    def _leave(self) -> None:
        if os.getpid() == self._process and self.lock.acquire(timeout=1):
            library().tileweave_leave(ctypes.c_void_p(self.address))

    def refuse(self, name: str, error: Exception) -> None:
        """Makes the other ranks fail too, instead of waiting for this one."""
        with self.lock:
            library().tileweave_refuse(
                ctypes.c_void_p(self.address),
                name.encode(),
                str(error).removeprefix(f"{name}: ").encode(errors="replace") or b"failed",
            )


def _join(group: _Group | None) -> Job:
    interrupted = ctypes.CFUNCTYPE(ctypes.c_int)(_interruptions().__next__)
    address, place = ctypes.c_void_p(), (ctypes.c_int64 * 2)()
    check(
        library().tileweave_join(
            group and ctypes.byref(group), interrupted, ctypes.byref(address), place
        )
    )
    return Job(address.value or 0, place[0], place[1], interrupted)


def _timeout_of(group: Any) -> float:
    try:
        backend = group._get_backend(sys.modules["torch"].device("cpu"))
        return float(getattr(backend, "wrapped_pg", backend).options._timeout.total_seconds())
    except (RuntimeError, AttributeError):  # It has no backend for CPUs, or one without options.
        return 0


def _describe(group: Any) -> _Group:
    store = inner = group.get_group_store()
    while hasattr(inner, "underlying_store"):
        inner = inner.underlying_store

    def access(writes: bool, key: bytes, value: Any, length: int) -> int:
        name = f"tileweave-kernels/{key.decode()}"
        try:
            if writes:
                store.set(name, ctypes.string_at(value, length))
            found = store.get(name)[:length] if not writes and store.check([name]) else b""
        except (RuntimeError, KeyboardInterrupt):
            return -1
        ctypes.memmove(value, found, len(found))
        return len(found)

    host = getattr(inner, "host", None) or socket.gethostname()
    return _Group(
        group.rank(),
        group.size(),
        _timeout_of(group),
        host.encode(),
        *(_Access(functools.partial(access, writes)) for writes in (True, False)),
    )


_LAUNCHED = functools.cache(lambda: _join(None))
_JOBS: weakref.WeakKeyDictionary[Any, Job] = weakref.WeakKeyDictionary()
_JOINING = threading.Lock()
_GROUP_JOINING: weakref.WeakKeyDictionary[Any, threading.Lock] = weakref.WeakKeyDictionary()


def job_of(group: Any) -> Job:
    """Without a group: PyTorch's default one if there is one, or else the launcher's ranks."""
    distributed = sys.modules.get("torch.distributed")
    if group is None and distributed is not None and distributed.is_available():
        group = distributed.group.WORLD
    if group is None:
        with _JOINING:
            return _LAUNCHED()
    if distributed is None or not isinstance(group, distributed.ProcessGroup):
        raise TypeError(
            f"group is {group!r}, but must be a ProcessGroup that this rank belongs to, or None"
        )
    if group not in _JOBS:
        # Threads may join different groups at once, in another order on each rank.
        with _GROUP_JOINING.setdefault(group, threading.Lock()):
            if group not in _JOBS:
                _JOBS[group] = _join(_describe(group))
    return _JOBS[group]
