"""Registers the torch.distributed backend, and leaves every job in good order at exit."""

import atexit
import functools
import sys
import threading

from tileweave._library import library
from tileweave.torch._adapter import adapter

# isort: split
import torch.distributed as dist


class _Closer:
    """Python drops the arguments of exit handlers once all have run, the script's own included."""

    exiting = False

    def __del__(self) -> None:
        if not self.exiting:  # multiprocessing clears the handlers in a forked child.
            return
        # Python keeps the exception that ended the program, so the other ranks can show it.
        error = getattr(sys, "last_value", None)
        text = f"{type(error).__name__}: {error}".encode(errors="replace").decode()
        adapter.close_all(None if error is None else text)


@functools.cache
def register() -> None:
    """Also the entry point through which init_process_group finds the backend."""
    dist.Backend.register_backend(
        "tileweave",
        lambda options, _: adapter.create_backend(options),
        extended_api=True,
        devices=["cpu"],
    )


adapter.set_main_thread(threading.main_thread().ident)
library()  # Which tells it of Python's threads.
atexit.register(setattr, _Closer(), "exiting", True)
register()
