"""Searches the constants that a design lists, one at a time, and stores the best that is right."""

from __future__ import annotations

import functools
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tileweave.lang import Kernel, KernelError
from tileweave.lang.run import _tuning
from tileweave.lang.run._runtime import LaunchError
from tileweave.workflow import _bench, _check, _data, _processes
from tileweave.workflow._cases import Case
from tileweave.workflow._failures import Failure
from tileweave.workflow._folder import Folder
from tileweave.workflow._launches import Overriding, is_own
from tileweave.workflow._tables import InputError

# Less than this is noise.
_LEAST_GAIN = 1.02
_FINALISTS = 3

_Constants = tuple[tuple[str, Any], ...]


class _Noting(Overriding):
    def __init__(self, folder: Folder) -> None:
        super().__init__(folder, {})
        self.kernels: list[Kernel] = []

    def launch(
        self, kernel: Kernel, bound: dict[str, Any], blocks: int | None, group: Any
    ) -> list[Any]:
        self.kernels.append(kernel)
        return super().launch(kernel, bound, blocks, group)


def _own_kernels(folder: Folder, case: Case, rank: int) -> list[Kernel]:
    noting = _Noting(folder)
    with noting.installed():
        folder.operator()(**_data.arguments_of(folder, case, rank))
    return [kernel for kernel in dict.fromkeys(noting.kernels) if is_own(folder, kernel)]


def _search(
    case: Case, rounds: int, folder: Folder, rank: int, directory: Path, may_be_short: bool
) -> list[dict[str, Any]]:
    from tileweave.workflow import _clock, _timing

    session, kernels = (
        _timing.Session(folder, case, rank, directory),
        _own_kernels(folder, case, rank),
    )
    now = {name: value for kernel in kernels for name, value in kernel.defaults.items()}
    if unknown := folder.design.tune.keys() - now.keys():
        raise InputError(
            f"[tune] has {unknown.pop()}, which is no constant with a default of a kernel in this "
            "folder"
        )
    start = best = tuple((name, now[name]) for name in folder.design.tune)
    call = session.variant(folder.operator(), "the operator")
    wanted = {name: value.clone() for name, value in call().items()}
    tried: dict[_Constants, dict[str, Any]] = {}

    def under(handler: Overriding) -> _data.Outputs:
        with handler.installed():
            return call()

    @functools.cache
    def variant(constants: _Constants) -> _timing.Variant | None:
        made, problem = functools.partial(under, Overriding(folder, dict(constants))), None
        try:
            # All ranks must drop the same, and what is undefined cannot be compared.
            is_wrong = _timing.differs(wanted, made(), False) is not None and not may_be_short
            problem = "its result is wrong" if _clock.greatest(is_wrong) else None
        except KernelError as error:
            if isinstance(error, LaunchError) and folder.design.ranks:
                raise Failure(Failure.of(error).kind, f"with {dict(constants)}: {error}") from None
            problem = str(error).splitlines()[0]
        tried[constants] = {
            "constants": dict(constants),
            "gain": 0.0,
            "problem": problem,
            "is_finalist": False,
        }
        return None if problem else made

    def race(candidates: list[_Constants], count: int) -> list[_Constants]:
        samples = session.samples(
            {each: made for each in (start, *candidates) if (made := variant(each))}, count
        )
        for each, seconds in samples.items():
            tried[each]["gain"] = statistics.median(_bench.ratios(samples[start], seconds))
        return sorted(samples, key=lambda each: -tried[each]["gain"])

    for name, values in folder.design.tune.items():
        best = race(
            [best, *(tuple((dict(best) | {name: value}).items()) for value in values)],
            max(rounds // 3, 1),
        )[0]
    ranked = sorted(
        (each for each in tried if each != start), key=lambda each: -tried[each]["gain"]
    )
    for each in race(ranked[:_FINALISTS], rounds):
        tried[each]["is_finalist"] = each != start and tried[each]["gain"] >= _LEAST_GAIN
    return sorted(tried.values(), key=lambda each: (not each["is_finalist"], -each["gain"]))


def _store(case: Case, constants: dict[str, Any], folder: Folder, rank: int, _: Path) -> list[str]:
    paths = []
    for kernel in _own_kernels(folder, case, rank):
        own = {
            name: value for name, value in constants.items() if name in kernel._signature.constants
        }
        if own and rank == 0:
            _tuning.store(kernel._source, own)
            paths.append(str(_tuning.path_of(kernel._source)))
    return paths


def tune(folder: Folder, case: Case, rounds: int) -> Iterator[dict[str, Any]]:
    """Gives each set of constants that was tried. The one that was kept has `stored_in`."""
    if not folder.design.tune:
        raise InputError(
            f"the design of {folder.design.name} has no [tune] table, with values for each constant"
        )
    is_settled = False
    for trial in _bench.run_timed(folder, case, functools.partial(_search, case, rounds))[0]:
        if trial.pop("is_finalist") and not is_settled:
            outcomes = _check.check(
                folder, [*_check.select(folder, full=False), case], constants=trial["constants"]
            )
            if failed := [each for each in outcomes if each.failure]:
                trial["problem"] = f"the case {failed[0].case.name} fails: {failed[0].status}"
            else:
                paths = _processes.run_one(
                    folder,
                    functools.partial(_store, case, trial["constants"]),
                    case.ranks,
                    6 * _check.TIMEOUT,
                    case.bytes,
                )
                trial["stored_in"], is_settled = paths[0], True
        yield trial
