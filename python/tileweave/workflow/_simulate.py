"""Runs an operator with each of its kernels in the simulator."""

from __future__ import annotations

import json
import tempfile
import threading
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from tileweave.lang import Kernel
from tileweave.lang.run import _simulation
from tileweave.lang.run._handlers import Handler
from tileweave.workflow import _data
from tileweave.workflow._cases import Case
from tileweave.workflow._failures import Failure
from tileweave.workflow._folder import Folder
from tileweave.workflow._launches import Launch

# Few enough to be quick, and odd, so that work seldom divides evenly.
_BLOCKS = 3


@dataclass
class _Request:
    kernel: Kernel
    bound: dict[str, Any]
    blocks: int | None
    answer: Future[list[Any]] = field(default_factory=Future)


class _Rank(Handler):
    """Calls the operator on a thread, which stops at each launch until all ranks have got there."""

    def __init__(self, folder: Folder, arguments: _data.Arguments, ranks: int) -> None:
        self._ranks = ranks
        self.messages: SimpleQueue[_Request | _data.Outputs | Exception] = SimpleQueue()
        threading.Thread(target=self._run, args=(folder, arguments), daemon=True).start()

    def _run(self, folder: Folder, arguments: _data.Arguments) -> None:
        try:
            with self.installed():
                self.messages.put(_data.call(folder.design, folder.operator(), arguments))
        except (Exception, SystemExit) as error:
            self.messages.put(error if isinstance(error, Exception) else Failure.of(error))

    def count_ranks(self, group: Any) -> int:
        return self._ranks

    def refuse(self, name: str, error: Exception, group: Any) -> None:
        pass

    def constants(self, kernel: Kernel) -> Mapping[str, Any]:
        return kernel._signature.defaults

    def launch(
        self, kernel: Kernel, bound: dict[str, Any], blocks: int | None, group: Any
    ) -> list[Any]:
        request = _Request(kernel, bound, blocks)
        self.messages.put(request)
        return request.answer.result()


class Simulator:
    def __init__(self, folder: Folder, arch: str, traces: bool = False) -> None:
        self._folder, self.arch, self._traces = folder, arch, traces
        self.launches: list[Launch] = []
        self.remarks: list[str] = []
        #: Of each launch, in the runtime's format.
        self.timelines: list[dict[str, Any]] = []

    def _launch(self, requests: list[_Request]) -> None:
        kernel, signature = requests[0].kernel, requests[0].kernel._signature
        self.launches.append(Launch.of(kernel, requests[0].bound, 0, len(requests)))
        bound = requests[0].bound | {
            name: [each.bound.get(name) for each in requests] for name in signature.positional
        }
        with tempfile.TemporaryDirectory(prefix="tileweave-op-") as temporary:
            trace = Path(temporary) / "trace.json"
            run = _simulation.simulate(
                kernel._source,
                bound,
                self.arch,
                len(requests),
                min(requests[0].blocks or _BLOCKS, _BLOCKS),
                trace if self._traces else None,
                is_compared=True,
            )
            if trace.exists():
                self.timelines.append(json.loads(trace.read_text()))
                self.timelines[-1]["otherData"]["kernel"] = signature.name
        if run.findings:
            raise Failure.of_findings(run.findings, kernel._source.collective)
        self.remarks += [f"{signature.name}, {remark}" for remark in run.remarks]
        for rank, request in enumerate(requests):
            outputs = []
            for spec, arrays in zip(
                signature.outputs,
                run.outputs if len(signature.outputs) > 1 else [run.outputs],
                strict=True,
            ):
                outputs.append(arrays[rank] if len(requests) > 1 else arrays)
                if (given := request.bound.get(spec.name)) is not None:
                    given[...], outputs[-1] = outputs[-1], given
            request.answer.set_result(outputs)

    def _next(self, rank: _Rank) -> _Request | _data.Outputs | Exception:
        while (
            isinstance(message := rank.messages.get(), _Request)
            and not message.kernel._source.collective
        ):
            self._launch([message])
        return message

    def run(self, case: Case) -> list[_data.Outputs]:
        """For each rank. After a failure, the ranks' threads are left to wait."""
        self._folder.operator()
        ranks = [
            _Rank(self._folder, _data.arguments_of(self._folder, case, rank), case.ranks)
            for rank in range(case.ranks)
        ]
        while True:
            messages = [self._next(rank) for rank in ranks]
            for message in messages:
                if isinstance(message, Exception):
                    raise message
            requests = [each for each in messages if isinstance(each, _Request)]
            if not requests:
                return [each for each in messages if isinstance(each, dict)]
            if [each.kernel for each in requests] != [requests[0].kernel] * case.ranks:
                raise Failure(
                    "hang", f"only some ranks launch {requests[0].kernel._signature.name}"
                )
            self._launch(requests)


def arch_for(folder: Folder, index: int) -> str:
    """A5 has all that the language can ask for."""
    targets = folder.design.targets or ["a5"]
    return targets[index % len(targets)]
