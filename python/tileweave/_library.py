"""The package's C++ library, as far as it is called through ctypes."""

import ctypes
import functools
from pathlib import Path

from tileweave._installed import native_folder
from tileweave._threads import list_threads


def library_path() -> Path:
    return native_folder() / "lib/libtileweave_bridge.so"


@functools.cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(library_path()))
    loaded.tileweave_error.restype = ctypes.c_char_p
    loaded.tileweave_cache_folder.restype = ctypes.c_char_p
    loaded.tileweave_set_thread_lister(list_threads)
    return loaded
