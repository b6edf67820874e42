"""The C++ library that launches kernels, and the jobs in which ranks launch them together."""

import atexit
import ctypes
import functools
import importlib.util
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from tileweave._library import library as library
from tileweave._library import library_path as library_path
from tileweave.lang.ops._trace import KernelError

_TIMEOUT, _INTERRUPTED = 4, 5
#: Of a job: the address of its LaunchSite, the rank, their number, and whether it is PyTorch's.
Place = tuple[int, int, int, bool]


class LaunchError(KernelError):
    """A kernel that was compiled has failed."""


class DeadlineError(LaunchError):
    """It has waited for too long."""


def check(status: int) -> None:
    if status == _INTERRUPTED:
        if adapter := sys.modules.get("tileweave.torch._adapter"):
            adapter.adapter.rethrow_interrupt()
        raise KeyboardInterrupt
    if status != 0:
        kind = DeadlineError if status == _TIMEOUT else LaunchError
        raise kind(library().tileweave_error().decode(errors="replace"))


@functools.cache
def extension() -> Callable[..., Any]:
    """The function `launch` of src/python/launcher.cc."""
    library()
    spec = importlib.util.spec_from_file_location(
        "_launcher", library_path().with_name("_launcher.abi3.so")
    )
    assert spec is not None
    launch: Callable[..., Any] = importlib.util.module_from_spec(spec).launch
    return launch


def ask(question: str) -> int:
    """The library's answer: its "threads", or whether it "multiplies_bf16"."""
    answer = ctypes.c_int64()
    check(getattr(library(), f"tileweave_{question}")(ctypes.byref(answer)))
    return answer.value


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
    place: Place
    # What the library needs to stay alive.
    _keep: object
    lock: threading.Lock = field(default_factory=threading.Lock)

    def refuse(self, name: str, error: Exception) -> None:
        """Makes the other ranks fail too, instead of waiting for this one."""
        reason = str(error).removeprefix(f"{name}: ").encode(errors="replace") or b"failed"
        library().tileweave_refuse(ctypes.c_void_p(self.place[0]), name.encode(), reason)


@functools.cache
def _launched() -> Job:
    interrupted = ctypes.CFUNCTYPE(ctypes.c_int)(_interruptions().__next__)
    address, place, process = ctypes.c_void_p(), (ctypes.c_int64 * 2)(), os.getpid()
    check(library().tileweave_join(None, interrupted, ctypes.byref(address), place))
    job = Job((address.value or 0, place[0], place[1], False), interrupted)

    @atexit.register
    def leave() -> None:
        if os.getpid() == process and job.lock.acquire(timeout=1):
            library().tileweave_leave(address)

    return job


_JOBS: weakref.WeakKeyDictionary[Any, Job] = weakref.WeakKeyDictionary()
_JOINING = threading.Lock()


def job_of(group: Any) -> Job:
    """Without a group: PyTorch's default one if there is one, or else the launcher's ranks."""
    distributed = sys.modules.get("torch.distributed")
    if group is None and distributed is not None and distributed.is_available():
        group = distributed.group.WORLD
    if group is None:
        with _JOINING:
            return _launched()
    if distributed is None or not isinstance(group, distributed.ProcessGroup):
        raise TypeError(
            f"group is {group!r}, but must be a ProcessGroup that this rank belongs to, or None"
        )
    if group not in _JOBS:
        from tileweave.torch._adapter import adapter

        try:
            address, owner = adapter.kernel_site(group.group_name)
        except RuntimeError as error:
            raise LaunchError(str(error)) from None
        _JOBS.setdefault(group, Job((address, group.rank(), group.size(), True), owner))
    return _JOBS[group]


def seconds_in_phases(work: Callable[[], object]) -> dict[str, float]:
    """Summed over all blocks that run meanwhile. What precedes a first phase is at ""."""
    found: dict[str, float] = {}
    kind = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_double)
    take = kind(lambda name, seconds: found.update({name.decode(): seconds}))
    library().tileweave_time_phases(1, take)
    try:
        work()
    finally:
        library().tileweave_time_phases(0, take)
    return found
