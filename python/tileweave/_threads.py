"""Tells the C++ library of Python's threads, so that ranks notice when two threads' calls cross."""

import ctypes
import re
import sys
import threading
import traceback
import zlib
from types import FrameType
from typing import Any

_POOLS = {"concurrent.futures.thread", "multiprocessing.pool"}
_PLUMBING = {"concurrent.futures._base", "queue", "threading", *_POOLS}


class _ThreadInfo(ctypes.Structure):
    _fields_ = (("id", ctypes.c_int64), ("kind", ctypes.c_uint64), ("crowd", ctypes.c_int64))


def _awaits_work(frame: FrameType) -> bool:
    """A pool may give one task to different workers on different ranks."""
    modules = {each.f_globals.get("__name__") for each, _ in traceback.walk_stack(frame)}
    return modules <= _PLUMBING and not modules.isdisjoint(_POOLS)


def _list_threads(out: Any, room: int, count: Any) -> None:
    """The number in a name such as "Thread-3 (serve)" gives the order, and the rest the kind."""
    frames = sys._current_frames()
    threads = [
        thread
        for thread in threading.enumerate()
        if thread is not threading.main_thread()
        and not thread.name.startswith("Dummy-")  # Python did not start it.
        and thread.ident in frames
        and not _awaits_work(frames[thread.ident])
    ]
    threads.sort(key=lambda thread: [int(number) for number in re.findall(r"\d+", thread.name)])
    for index, thread in enumerate(threads[:room]):
        kind = type(thread).__name__ + re.sub(r"\d+", "", thread.name)
        out[index] = _ThreadInfo(thread.native_id or 0, zlib.crc32(ascii(kind).encode()), 0)
    count[0] = len(threads)


_Count = ctypes.POINTER(ctypes.c_int64)
_Lister = ctypes.CFUNCTYPE(None, ctypes.POINTER(_ThreadInfo), ctypes.c_int64, _Count)
list_threads = _Lister(_list_threads)
