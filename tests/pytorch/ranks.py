"""Runs a function on real processes."""

import multiprocessing
import multiprocessing.connection
import signal
import tempfile
import time
import traceback
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist


def _rank_main(body, rank, size, backend, store, timeout, report):
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        torch.manual_seed(0)
        if backend:
            options = {"rank": rank, "world_size": size, "timeout": timedelta(seconds=timeout)}
            dist.init_process_group(backend, f"file://{store}", **options)
        body(rank, size)
        if dist.is_initialized():
            dist.destroy_process_group()
        report.send(None)
    except BaseException:
        report.send(traceback.format_exc())


def on_ranks(size, backend="tileweave", timeout=120, lost=()):
    """A decorator that runs `body(rank, size)` at once. The `lost` ranks are to die or stall."""

    def run(body):
        context = multiprocessing.get_context("fork")
        with tempfile.TemporaryDirectory() as folder:
            processes, pipes = [], {}
            for rank in range(size):
                reader, writer = context.Pipe(duplex=False)
                arguments = (body, rank, size, backend, f"{folder}/store", timeout, writer)
                processes.append(context.Process(target=_rank_main, args=arguments))
                processes[-1].start()
                writer.close()
                if rank not in lost:
                    pipes[reader] = rank
            try:
                failures = _collect(pipes)
            finally:
                for process in processes:
                    process.kill()
                    process.join()
        if failures:
            pytest.fail("\n".join(failures), pytrace=False)

    return run


def _collect(pipes):
    failures = []
    deadline = time.monotonic() + 400
    while pipes:
        ready = multiprocessing.connection.wait(pipes, max(deadline - time.monotonic(), 0))
        if not ready:
            return [*failures, f"ranks {list(pipes.values())} did not finish"]
        for pipe in ready:
            rank = pipes.pop(pipe)
            try:
                failure = pipe.recv()
            except EOFError:
                failure = "it crashed"
            if failure:
                failures.append(f"rank {rank}: {failure}")
                deadline = min(deadline, time.monotonic() + 3)
    return failures


def assert_same_on_all(value):
    seen = [None] * dist.get_world_size()
    dist.all_gather_object(seen, value)
    for each in seen:
        torch.testing.assert_close(each, seen[0], rtol=0, atol=0)


def communication(step):
    """Returns what `step` does, and the collective operators that it ran, in order."""
    with torch.profiler.profile(record_shapes=True) as profile:
        result = step()
    events = sorted(profile.events(), key=lambda event: event.time_range.start)
    calls = []
    for event in events:
        space, _, name = event.name.partition("::")
        outer = event.name in (child.name for child in event.cpu_children)
        wraps = any(child.name.startswith("tileweave::") for child in event.cpu_children)
        local = name in ("_matmul", "_replicated_matmul", "_unpack_weight") or "_python_" in name
        if space == "c10d" or (space == "tileweave" and not (outer or wraps or local)):
            calls.append((name, event.input_shapes[0]))
    return result, calls
