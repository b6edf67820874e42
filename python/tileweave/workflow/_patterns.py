"""Finds ways of communicating that are right but slow, in a collective kernel's program."""

from __future__ import annotations

from collections.abc import Iterator

from tileweave import ir
from tileweave.ir._core import Operation
from tileweave.lang._program import Program
from tileweave.lang._split import walk

_WAIT, _NOTIFY = "pto.comm.twait", "pto.comm.tnotify"
# Which operand each writes.
_TARGETS = {"pto.tstore": 1, "pto.comm.tput": 0}


def _at(op: Operation) -> str:
    return f"{op.location.file}:{op.location.line}" if op.location else ""


def _reach(ops: list[Operation], sources: set[ir.Value]) -> set[ir.Value]:
    """All that is computed from them. An op on tiles writes its last operand."""
    reached, count = set(sources), 0
    while count < len(reached):
        count = len(reached)
        for op in ops:
            inner = [
                value
                for region in op.regions
                for each in region._operations()
                if each.name == "scf.yield"
                for value in each.operands
            ]
            if not reached.isdisjoint(op.operands + inner) and op.name not in _TARGETS:
                reached.update(op.results, *(region.arguments for region in op.regions))
                reached.update(each for each in op.operands[-1:] if "tile_buf" in str(each.type))
    return reached


class _Flow:
    def __init__(self, program: Program, signature_tensors: int) -> None:
        self.ops = ops = list(walk(program.body))
        rank = program.body.arguments[signature_tensors + program.words.index("rank")]
        self.by_rank = _reach(ops, {rank})
        # A peer's address is this rank's entry of the context, less that of the peer.
        entries = [
            op
            for op in ops
            if op.name == "pto.load_scalar" and op.operands[0] is program.body.arguments[-1]
        ]
        self.peers = [
            op
            for op in entries
            if not any(rank in each.operands and op.operands[1] in each.results for each in ops)
        ]
        self.remote = _reach(ops, {op.results[0] for op in self.peers})
        self.shared = _reach(ops, {each.pointer for each in program.tensors})

    def sends(self, op: Operation) -> bool:
        return (
            op.name in (*_TARGETS, _NOTIFY) and op.operands[_TARGETS.get(op.name, 0)] in self.remote
        )

    def serial_peers(self) -> Iterator[str]:
        for loop in (op for op in self.ops if op.name == "scf.for"):
            within = list(walk(loop.regions[0]))
            moving = _reach(within, {loop.regions[0].arguments[0]})
            peers = [op for op in self.peers if op in within and op.operands[1] in moving]
            data = [op for op in within if self.sends(op) and op.name != _NOTIFY]
            waits = [op for op in within if op.name == _WAIT]
            reads = [
                op for op in within if op.name == "pto.tload" and op.operands[0] in self.remote
            ]
            if not peers or not data + reads:
                continue
            if data and waits and within.index(waits[-1]) > within.index(data[0]):
                yield (
                    f"{_at(waits[-1])}: the loop that sends to each peer also waits, so one slow "
                    "peer holds up the rest. Send to all, and wait in a second loop"
                )
            elif all(op.operands[1] not in self.by_rank for op in peers):
                yield (
                    f"{_at((data + reads)[0])}: all ranks take their peers in the same order, so "
                    "they queue "
                    "at each. Start at (rank + 1) % ranks"
                )

    def stalls(self) -> Iterator[str]:
        first = next(
            (index for index, op in enumerate(self.ops) if op.name == _WAIT), len(self.ops)
        )
        arms = [
            list(walk(region)) for op in self.ops if op.name == "scf.if" for region in op.regions
        ]
        for op in self.ops[first:]:
            if op.name not in _TARGETS or not self.shared.isdisjoint(op.operands):
                continue
            if all(op in arm for arm in arms if self.ops[first] in arm):
                yield (
                    f"{_at(op)}: this needs nothing from other ranks, yet follows the wait at "
                    f"{_at(self.ops[first])}. Do it first, while their data travels"
                )


def slow_patterns(program: Program, tensors: int) -> Iterator[tuple[str, str]]:
    """The topic, and what to change."""
    flow = _Flow(program, tensors)
    yield from (("peers", message) for message in flow.serial_peers())
    yield from (("stalls", message) for message in flow.stalls())
