"""Divides a program between an NPU's cube and vector cores, which FIFOs then join.

Each core gets the whole control flow with its own ops in it, and both wait for every signal.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tileweave import ir
from tileweave.ir._core import Operation
from tileweave.lang._dtypes import BY_NAME
from tileweave.lang._program import Program
from tileweave.lang._storage import type_of
from tileweave.lang._trace import KernelError

_MAX_FIFOS = 8
# The operands that name global memory, and whether each is written.
_ACCESSES = {
    "pto.tload": {0: False},
    "pto.mgather": {0: False},
    "pto.load_scalar": {0: False},
    "pto.tstore": {1: True},
    "pto.comm.tput": {0: True, 1: False},
    "pto.store_scalar": {0: True},
}
_WRITES = tuple(name for name, operands in _ACCESSES.items() if any(operands.values()))
_EFFECTS = (*_WRITES, "pto.comm.tnotify")
_PURE = (
    "arith.",
    "pto.addptr",
    "pto.castptr",
    "pto.make_tensor_view",
    "pto.load_scalar",
    "pto.get_block",
    "pto.alloc",
    "scf.",
)
_BYTES = {dtype._pto: dtype.bytes for dtype in BY_NAME.values()}


class CannotSplitError(KernelError):
    def __init__(self, op: Operation, reason: str) -> None:
        super().__init__(
            "{}:{}:{}: error: this cannot be emitted for an NPU yet: {}".format(
                *op.location or ("", 0, 0), reason
            )
        )


def walk(block: ir.Block) -> Iterator[Operation]:
    for op in block._operations():
        yield op
        for region in op.regions:
            yield from walk(region)


def _cores(op: Operation) -> list[str]:
    """Those whose memory it names, in the order of its operands."""
    types = [str(value.type) for value in (*op.operands, *op.results)]
    return list(
        dict.fromkeys(
            "vector" if "<vec," in kind else "cube" for kind in types if "tile_buf" in kind
        )
    )


class _Splitter:
    def __init__(self, program: Program, arch: str) -> None:
        self.builder, self.body, self.arch = program.builder, program.body, arch
        self.ops = list(walk(self.body))
        self.crossings = [op for op in self.ops if op.name == "pto.tmov" and len(_cores(op)) == 2]
        self.symmetric = {each.pointer for each in program.tensors}
        self.owners: dict[Operation, str] = {}
        self.detours: list[ir.Value] = []
        self.copies: dict[ir.Value, ir.Value] = {}
        self.is_first: ir.Value | None = None

    def assign(self) -> None:
        """Gives each op its core, and refuses what needs an order that no FIFO or signal gives."""
        announced, write = set(), self.ops[0]
        for op in self.ops:
            if op.name == "pto.tget_scale_addr":
                raise CannotSplitError(op, "the cube core reads MX scales only in a packed layout")
            if op.name == "pto.comm.tnotify":
                if "tileweave.announces" not in op.attributes:
                    raise CannotSplitError(
                        op, "notify() in a kernel for both kinds of core; give the signal to put()"
                    )
                self.owners[op] = self.owners[write]
                announced.add(write)
            elif _cores(op) or op.name in _WRITES:
                self.owners[op] = (_cores(op) or ["vector"])[0]
                write = op if op.name in _WRITES else write
        if len(self.crossings) > _MAX_FIFOS:
            raise CannotSplitError(
                self.crossings[_MAX_FIFOS],
                f"tiles pass between the cores in more than {_MAX_FIFOS} places",
            )
        makers = {result: op for op in self.ops for result in op.results}
        accesses: dict[ir.Value, set[tuple[str, bool]]] = {}
        for op in self.ops:
            for index, writes in _ACCESSES.get(op.name, {}).items():
                root, core = op.operands[index], self.owners.get(op, "both")
                if core == "vector" and not writes and self.arch == "a3" and self.crossings:
                    core = "both vector cores"
                while root in makers:
                    root = makers[root].operands[0]
                if writes and op in announced and root in self.symmetric:
                    continue
                seen = accesses.setdefault(root, set())
                if any(other != core and (wrote or writes) for other, wrote in seen):
                    raise CannotSplitError(op, f"two cores use {root.name}, and one writes it")
                seen.add((core, writes))

    def slot_bytes(self, crossing: Operation) -> int:
        kind = type_of(crossing.operands[1])
        return kind.shape[0] * kind.shape[1] * _BYTES[kind.element]

    def open_fifos(self, core: str, name: str) -> None:
        b = self.builder
        for number, crossing in enumerate(self.crossings):
            consumer, size, ring = _cores(crossing)[1], self.slot_bytes(crossing), f"fifo{number}"
            space = type_of(crossing.operands[1]).space
            buffer = (
                b.reserve_buffer(name=ring, size=size, location=space, auto_alloc=True)
                if core == consumer
                else b.import_reserved_buffer(name=ring, peer_func=name)
            )
            ends: dict[str, Any] = {
                "c2v_consumer_buf" if consumer == "vector" else "v2c_consumer_buf": buffer
            }
            if self.detours:
                block = b.op("arith.index_cast", [b.get_block_idx()], ["index"])
                offset = b.op("arith.muli", [*block, b.constant(size)], ["index"])[0]
                ends["gm_slot_buffer"] = b.addptr(
                    self.detours[number], offset, self.detours[number].type
                )
            initialize = b.aic_initialize_pipe if core == "cube" else b.aiv_initialize_pipe
            initialize(
                id=number,
                dir_mask=1 if consumer == "vector" else 2,
                slot_size=size,
                slot_num=1,
                nosplit=True,
                **ends,
            )

    def cross(self, op: Operation, core: str, allocations: dict[ir.Value, Operation]) -> None:
        b, number, (source, target) = self.builder, self.crossings.index(op), op.operands
        valid = [self.copies.get(value, value) for value in allocations[target].operands]
        if core == _cores(op)[1]:
            pop = b.tpop_from_aic if core == "vector" else b.tpop_from_aiv
            rows, cols = valid or (None, None)
            self.copies[target] = pop(
                target.type, valid_row=rows, valid_col=cols, id=number, split=0
            )
            self.copies[target].name = target.name
            return
        tile = self.copies[source]
        if core == "vector" and self.arch == "a5":
            # It is written straight into the cube core's memory, so it must be in boxes already.
            rows, cols = valid or (None, None)
            tile = b.alloc_tile(
                replace(type_of(target), space="vec"), valid_row=rows, valid_col=cols
            )
            b.tmov(self.copies[source], tile)
        (b.tpush_to_aiv if core == "cube" else b.tpush_to_aic)(tile, id=number, split=0)

    def copy_op(self, op: Operation, core: str) -> None:
        b = self.builder
        if any(value not in self.copies for value in op.operands):
            # It depends on the other core's work, so this one must do without it.
            within = [op, *(each for region in op.regions for each in walk(region))]
            if op.name != "scf.yield" and not any(
                self.owners.get(each) == core
                or each in self.crossings
                or each.name == "pto.comm.twait"
                for each in within
            ):
                return
            raise CannotSplitError(op, "the cube core needs a number that the vector core computes")
        operands = [self.copies[value] for value in op.operands]
        copy = b._open(
            op.name,
            operands,
            op.attributes,
            [[a.type for a in region.arguments] for region in op.regions],
        )
        b._give_results(copy, [result.type for result in op.results])
        for old, new in zip(
            [*op.results, *(a for r in op.regions for a in r.arguments)],
            [*copy.results, *(a for r in copy.regions for a in r.arguments)],
            strict=True,
        ):
            self.copies[old], new.name = new, old.name
        for old_region, new_region in zip(op.regions, copy.regions, strict=True):
            with b.at(new_region):
                self.copy_block(old_region, core)

    def copy_block(self, block: ir.Block, core: str) -> None:
        b, ops = self.builder, list(block._operations())
        allocations = {op.results[0]: op for op in ops if op.name == "pto.alloc_tile"}
        frees: dict[Operation, list[int]] = {}
        for op in ops:
            b.location = op.location
            if op in self.crossings:
                self.cross(op, core, allocations)
                if core == _cores(op)[1]:
                    frees.setdefault(_last_user(ops, op), []).append(self.crossings.index(op))
            elif self.owners.get(op, core) == core and self.is_first and op.name in _EFFECTS:
                with b.at(b.if_(self.is_first)[0]):
                    self.copy_op(op, core)
            elif self.owners.get(op, core) == core:
                self.copy_op(op, core)
            for number in frees.get(op, []):
                (b.tfree_from_aic if core == "vector" else b.tfree_from_aiv)(id=number, split=0)

    def run(self, name: str) -> None:
        self.assign()
        b, whole = self.builder, replace(self.body)
        self.body._items = []
        if self.arch == "a3":
            self.detours = [
                ir.Value("!pto.ptr<i8>", f"fifo{number}") for number in range(len(self.crossings))
            ]
        for core in ("cube", "vector"):
            self.copies = {argument: argument for argument in self.body.arguments}
            with b.at(self.body):
                block = section = b.section(core)
            with b.at(block):
                self.open_fifos(core, name)
                if core == "vector":
                    # A block has two vector cores. The second takes part only where A2/A3's FIFOs
                    # need it.
                    first = b.op(
                        "arith.cmpi",
                        [b.get_subblock_idx(), b.constant(0, "i64")],
                        ["i1"],
                        predicate=0,
                    )[0]
                    self.is_first, block = (
                        (first, block) if self.detours else (None, b.if_(first)[0])
                    )
            with b.at(block):
                self.copy_block(whole, core)
            _sweep(section, set())
        self.body.arguments += self.detours


def _last_user(ops: list[Operation], crossing: Operation) -> Operation:
    names, last = {crossing.operands[1]}, crossing
    for op in ops[ops.index(crossing) :]:
        for inner in (op, *(each for region in op.regions for each in walk(region))):
            if names.intersection(inner.operands):
                last = op
                names.update(inner.results if inner.name == "pto.treshape" else [])
    return last


def _sweep(block: ir.Block, used: set[ir.Value]) -> None:
    """Drops what has no effect, and that nothing in `used` needs."""
    kept: list[Operation | ir.Block] = []
    for op in reversed(list(block._operations())):
        for region in op.regions:
            _sweep(region, used)
        is_empty = all(
            inner.name == "scf.yield" for region in op.regions for inner in region._operations()
        )
        if op.name == "scf.yield" or not (
            op.name.startswith(_PURE) and is_empty and used.isdisjoint(op.results)
        ):
            kept.append(op)
            used.update(op.operands)
    block._items = kept[::-1]


def place_on_cores(program: Program, arch: str) -> list[int]:
    """Gives the bytes of global memory that each block needs for each FIFO's further argument."""
    (function,) = program.builder._module._operations()
    ops = list(walk(program.body))
    cores = {core for op in ops for core in _cores(op)}
    if len(cores) < 2 and not any(op.name == "pto.tget_scale_addr" for op in ops):
        function.attributes["pto.kernel_kind"] = program.builder._choice(
            "kernel_kind", cores.pop() if cores else "vector"
        )
        _sweep(program.body, set())
        return []
    splitter = _Splitter(program, arch)
    splitter.run(str(function.attributes["sym_name"]))
    return [splitter.slot_bytes(op) for op in splitter.crossings] if splitter.detours else []
