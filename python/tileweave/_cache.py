"""Compiled files that are built once and kept, safely when processes race or are killed."""

import contextlib
import fcntl
import hashlib
import os
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path

from tileweave._library import library

_DIGEST_BYTES = hashlib.sha256().digest_size


def cached_library(name: str, build: Callable[[Path], None]) -> Path:
    """Returns the shared library `name`, after having `build` write it if need be.

    The name must change with everything that the library depends on.
    """
    path = _cache_folder() / name
    if _is_whole(path):
        return path
    with path.with_suffix(".lock").open("w") as lock:
        # Without locks, as on some network file systems, every process builds its own.
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        if _is_whole(path):
            return path
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder) / name
            build(draft)
            content = draft.read_bytes()
            draft.write_bytes(content + hashlib.sha256(content).digest())
            draft.replace(path)
    return path


def _is_whole(path: Path) -> bool:
    """Loading a library that is cut short would crash, so each ends in its own checksum."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return False
    return hashlib.sha256(content[:-_DIGEST_BYTES]).digest() == content[-_DIGEST_BYTES:]


def _cache_folder() -> Path:
    """The library's, or a private temporary one where the user has no home to write to."""
    if place := library().tileweave_cache_folder():
        folder = Path(os.fsdecode(place)).absolute()
        chosen = bool(os.environ.get("TILEWEAVE_CACHE"))
        with contextlib.nullcontext() if chosen else contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
        if chosen or os.access(folder, os.W_OK):
            return folder
    folder = Path(tempfile.gettempdir()) / f"tileweave-{os.geteuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.geteuid() or status.st_mode != stat.S_IFDIR | 0o700:
        raise PermissionError(f"{folder} is not private; set TILEWEAVE_CACHE to a folder of yours")
    return folder
