"""Finds ways of communicating that are right but slow, in a collective kernel's program."""

from __future__ import annotations

from collections.abc import Iterator

from tileweave import ir
from tileweave.ir._nodes import Operation
from tileweave.lang.front._flow import Flow
from tileweave.lang.front._program import Program

_WAIT, _WRITES = "tile.wait", ("tile.store", "tile.put")


def _at(op: Operation) -> str:
    return f"{op.location.file}:{op.location.line}" if op.location else ""


class _Flow(Flow):
    def __init__(self, program: Program, signature_tensors: int) -> None:
        super().__init__(program.body)
        self.ops = list(self.around)
        self.rank = program.body.arguments[signature_tensors + program.words.index("rank")]
        self.shared = self.computed_from(each.pointer for each in program.tensors)

    def peer_of(self, window: ir.Value) -> ir.Value | None:
        """The rank that it lies on, unless that is plainly this one."""
        maker = self.makers[window]
        peer = maker and self.makers[maker.operands[0]]
        return (
            peer.operands[2]
            if peer and peer.name == "tile.peer" and peer.operands[2] is not self.rank
            else None
        )

    def within(self, outer: Operation) -> list[Operation]:
        return [
            op for op, around in self.around.items() if any(each is outer for each, _ in around)
        ]

    def serial_peers(self) -> Iterator[str]:
        by_rank = self.computed_from([self.rank])
        for loop in (op for op in self.ops if op.name == "scf.for"):
            within, moving = self.within(loop), self.computed_from(loop.regions[0].arguments[:1])
            transfers = {
                op: self.peer_of(op.operands[-1])
                for op in within
                if op.name in (*_WRITES, "tile.load")
            }
            peers = {op: peer for op, peer in transfers.items() if peer in moving}
            data = [op for op in peers if op.name in _WRITES]
            waits = [op for op in within if op.name == _WAIT]
            if data and waits and within.index(waits[-1]) > within.index(data[0]):
                yield (
                    f"{_at(waits[-1])}: the loop that sends to each peer also waits, so one slow "
                    "peer holds up the rest. Send to all, and wait in a second loop"
                )
            elif peers and by_rank.isdisjoint(peers.values()):
                yield (
                    f"{_at([*data, *peers][0])}: all ranks take their peers in the same order, so "
                    "they queue at each. Start at (rank + 1) % ranks"
                )

    def stalls(self) -> Iterator[str]:
        first = next(
            (index for index, op in enumerate(self.ops) if op.name == _WAIT), len(self.ops)
        )
        for op in self.ops[first:]:
            if op.name not in _WRITES or not self.shared.isdisjoint(op.operands):
                continue
            if all(
                arm in self.around[op]
                for arm in self.around[self.ops[first]]
                if arm[0].name == "scf.if"
            ):
                yield (
                    f"{_at(op)}: this needs nothing from other ranks, yet follows the wait at "
                    f"{_at(self.ops[first])}. Do it first, while their data travels"
                )


def slow_patterns(program: Program, tensors: int) -> Iterator[tuple[str, str]]:
    """The topic, and what to change."""
    flow = _Flow(program, tensors)
    yield from (("peers", message) for message in flow.serial_peers())
    yield from (("stalls", message) for message in flow.stalls())
