"""Runs jobs on ranks of their own, so that a crash or a hang is only a result."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

from tileweave import _installed
from tileweave._files import write_atomically
from tileweave.workflow._failures import KINDS, Failure
from tileweave.workflow._folder import Folder

#: It takes the folder, the rank, and a directory that the ranks share.
Job = Callable[[Folder, int, Path], Any]

_START = (
    "import sys; sys.path[:] = filter(None, sys.path); from tileweave.workflow._processes import "
    "serve; serve()"
)
# For the other ranks to say how they have failed, and for processes to end.
_GRACE = 2.0
# Many ranks on few cores may each import PyTorch.
_LOADING = 180.0
_PR_SET_PDEATHSIG = 1


def _load(folder: Folder, _rank: int, _directory: Path) -> None:
    folder.operator()
    folder.function("reference", folder.design.name)


def serve() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    # That shows where a job hangs.
    faulthandler.register(signal.SIGTERM, chain=True)
    directory = Path(sys.argv[1])
    rank = int(os.environ["TILEWEAVE_RANK"])
    path, jobs = pickle.loads((directory / "jobs").read_bytes())
    folder = Folder.find(str(path))
    for index, job in enumerate(jobs):
        try:
            result = job(folder, rank, directory)
        except (Exception, SystemExit) as error:
            result = Failure.of(error)
        write_atomically(directory / f"{index}-{rank}", pickle.dumps(result))
        if isinstance(result, Failure) and folder.design.ranks:
            return


@contextlib.contextmanager
def _started(
    directory: Path, ranks: int, timeout: float, heap: int
) -> Iterator[subprocess.Popen[bytes]]:
    command = [sys.executable, "-c", _START, str(directory)]
    variables = {
        "TILEWEAVE_HEAP": str(heap),
        "PYTHONFAULTHANDLER": "1",
        "PYTHONUNBUFFERED": "1",
        **os.environ,
        "TILEWEAVE_TIMEOUT": str(timeout),
        "TILEWEAVE_RANK": "0",
        "TILEWEAVE_WORLD_SIZE": "1",
    }
    if ranks > 1:
        command = [str(_installed.command()), "launch", f"--ranks={ranks}", "--", *command]
    with (directory / "log").open("wb") as log:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=sys.__stderr__, stderr=log, env=variables
        )
    try:
        yield process
    finally:
        _stop(process)


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(_GRACE)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def _with_log(headline: str, directory: Path) -> str:
    """Of the stacks, only the operator's own lines say anything."""
    own = re.compile(
        r"^Extension modules|^(Current t|T)hread 0x|/tileweave/(workflow|lang)/|"
        r"/lib/python[\d.]+/(?!site-)|<string>"
    )
    lines = (directory / "log").read_text(errors="replace").splitlines()
    return "\n".join(
        [
            headline,
            *[line for line in dict.fromkeys(lines) if line.strip() and not own.search(line)][-12:],
        ]
    )


def _ending(process: subprocess.Popen[bytes], directory: Path) -> Failure:
    status = process.returncode
    how = (
        f"was killed by {signal.Signals(-status).name}"
        if status < 0
        else f"ended with status {status}"
    )
    return Failure("crash", _with_log(f"the process {how}", directory))


def _collect(
    process: subprocess.Popen[bytes], paths: list[Path], seconds: float
) -> list[Any] | Failure:
    results: dict[int, Any] = {}
    deadline = time.monotonic() + seconds
    while True:
        has_ended = process.poll() is not None
        for rank, path in enumerate(paths):
            if rank not in results and path.exists():
                results[rank] = pickle.loads(path.read_bytes())
                path.unlink()
                if isinstance(results[rank], Failure):
                    deadline = min(deadline, time.monotonic() + _GRACE)
        if len(results) == len(paths) or has_ended or time.monotonic() > deadline:
            break
        time.sleep(0.01)
    missing = [rank for rank in range(len(paths)) if rank not in results]
    if missing and has_ended and process.returncode:
        return _ending(process, paths[0].parent)
    if failures := {
        rank: each for rank, each in sorted(results.items()) if isinstance(each, Failure)
    }:
        rank = min(failures, key=lambda rank: KINDS.index(failures[rank].kind))
        first = failures[rank]
        # The others have finished, so what it waits for was never sent.
        is_stranded = len(failures) < len(results) and "left the job" in first.message
        return Failure(
            "hang" if is_stranded else first.kind,
            f"on rank {rank}: " * (len(paths) > 1) + first.message,
        )
    if missing and has_ended:
        return _ending(process, paths[0].parent)
    if missing:
        _stop(process)
        who = f"the ranks {missing} have" if len(paths) > 1 else "it has"
        return Failure(
            "hang", _with_log(f"{who} not finished after {seconds:g} s", paths[0].parent)
        )
    return [results[rank] for rank in range(len(paths))]


def run(
    folder: Folder, jobs: Sequence[Job], ranks: int, timeout: float, most_bytes: int
) -> Generator[list[Any] | Failure, None, None]:
    """Gives each job's results by rank. A wait may take `timeout`, and a job twice as long."""
    jobs = list(jobs)
    # Only the pages that are used take memory.
    heap = (64 << 20) + 8 * most_bytes
    while jobs:
        with tempfile.TemporaryDirectory(prefix="tileweave-op-") as name:
            directory = Path(name)
            (directory / "jobs").write_bytes(pickle.dumps((folder.path, [_load, *jobs])))
            with _started(directory, ranks, timeout, heap) as process:
                paths = [
                    [directory / f"{index}-{rank}" for rank in range(ranks)]
                    for index in range(1 + len(jobs))
                ]
                if isinstance(loaded := _collect(process, paths[0], _LOADING), Failure):
                    yield from [loaded] * len(jobs)
                    return
                for each in paths[1:]:
                    results = _collect(process, each, 2 * timeout)
                    jobs.pop(0)
                    yield results
                    if isinstance(results, Failure):
                        break


def run_one(folder: Folder, job: Job, ranks: int, timeout: float, most_bytes: int = 0) -> Any:
    """Gives rank 0's result, or raises the Failure."""
    (results,) = run(folder, [job], ranks, timeout, most_bytes)
    if isinstance(results, Failure):
        raise results
    return results[0]
