"""Runs a kernel's control flow, and lists what its cores do."""

import collections
import dataclasses
import operator
import re

from audit.order import PIPES, Access, Barrier, Flag, Receive, Send
from audit.places import ARGUMENT, Place, Tile, Window, bytes_runs, global_place, width_of

MAX_STEPS = 60_000


def divide(a, b):
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1) if b else 0


ARITHMETIC = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "ori": operator.or_,
    "divsi": divide,
    "remsi": lambda a, b: a - b * divide(a, b) if b else 0,
    "maxsi": max,
    "minsi": min,
    "select": lambda holds, a, b: a if holds else b,
    **dict.fromkeys(["index_cast", "trunci", "extsi", "fptosi"], int),
}
# Their last input is a scratch tile, which only A2/A3 uses.
WITH_SCRATCH = {"ttrans", "trowsum", "trowmax", "tgather"}
IGNORED = {"cmo.cacheinvalid", "comm.twait", "comm.tnotify", "import_reserved_buffer"}


class TooLongError(Exception):
    pass


def clamp(value, most):
    return max(0, min(value, most))


class Launch:
    def __init__(self, module):
        self.arch = "a5" if '"a5"' in module.rest else "a3"
        self.functions = {re.search(r"@\w+", f.rest)[0]: f for f in module.regions[0]}
        ops = [op for op, _ in module.walk()]
        halves = any(
            op.number("split") or (op.name != "func.func" and "%subblock_idx" in op.operands)
            for op in ops
        )
        self.cores = [
            Core(self, function, subblock)
            for function in self.functions.values()
            if "private" not in function.rest
            for subblock in range(2 if halves and "<vector>" in function.rest else 1)
        ]
        self.buffers = {
            re.search(r"<(\w+)>", op.rest)[1]: op.number("base")
            for op in ops
            if op.name == "pto.reserve_buffer"
        }
        self.events, self.steps = [], 0
        # How many messages each channel holds.
        self.pending = collections.Counter()

    def run(self):
        """The events, until all cores have ended or wait."""
        running = [core.start() for core in self.cores]
        for _ in range(MAX_STEPS):
            before = self.steps, len(self.events)
            for core in running:
                next(core, None)
            if (self.steps, len(self.events)) == before:
                return self.events
        raise TooLongError


class Core:
    """Its generators yield while it waits for another."""

    def __init__(self, launch, function, subblock):
        self.launch, self.function, self.subblock = launch, function, subblock
        self.cube, self.a5 = "<cube>" in function.rest, launch.arch == "a5"
        self.name = "cube" if self.cube else subblock
        self.values, self.pushes, self.pops = {}, 0, 0

    def start(self):
        for position, name in enumerate(self.function.operands):
            self.values[name] = (position + 1) * ARGUMENT
        self.values.update({"%subblock_idx": self.subblock, "%block_idx": 0, "%block_num": 1})
        yield from self.block(self.function.regions[0])

    def block(self, ops, names=(), arguments=()):
        self.values.update(zip(names, arguments, strict=True))
        for op in ops:
            self.launch.steps += 1
            if self.launch.steps > MAX_STEPS:
                raise TooLongError
            given = [self.values.get(name) for name in op.operands]
            if op.name in ("scf.yield", "scf.condition", "return"):
                return given
            if op.regions or op.name == "func.call":
                results = yield from self.control(op, given)
            elif re.match(r"pto\.(tpush|tpop|syncall)", op.name):
                results = [(yield from self.meet(op, given))]
            else:
                results = [self.plain(op, given)]
            self.values.update(zip(op.results, results, strict=False))
        return []

    def control(self, op, given):
        if op.name == "func.call":
            callee = self.launch.functions[re.search(r"@\w+", op.rest)[0]]
            kept, self.values = self.values, {}
            results = yield from self.block(callee.regions[0], callee.operands, given)
            self.values = kept
            return results
        if op.name == "scf.if":
            return (yield from self.block([*op.regions, []][0 if given[0] else 1]))
        if op.name == "scf.for":
            carried = given[5::2]
            for counter in range(*given[1:4]):
                names = [op.operands[0], *op.operands[4::2]]
                carried = yield from self.block(op.regions[0], names, [counter, *carried])
            return carried
        carried, (head, *after) = given[1::2], op.regions[1]
        while True:
            more, *carried = yield from self.block(op.regions[0], op.operands[::2], carried)
            if not more:
                return carried
            carried = yield from self.block(after, head.operands, carried)

    def access(self, op, pipe, reads=(), writes=()):
        places = (tuple(filter(None, part)) for part in (reads, writes))
        self.launch.events.append(Access(self.name, pipe, op, *places))

    def tile(self, op, address, valid=(), kind=None, core=None):
        kind = kind or re.findall(r"tile_buf<[^<>]*>", op.rest)[-1]
        shape = tuple(map(int, re.search(r"(\d+)x(\d+)x", kind).groups()))
        stated = re.search(r"valid=(\S+?)x([\d?]+)", kind)
        if not valid:
            stated = stated.groups() if stated else "??"
            valid = [n if s == "?" else int(s) for s, n in zip(stated, shape, strict=True)]
        memory = (self.name if core is None else core, re.search(r"<(\w+)", kind)[1])
        return Tile(memory, address, kind, self.launch.arch, shape, (*map(clamp, valid, shape),))

    def plain(self, op, given):
        dialect, _, name = op.name.partition(".")
        if name == "constant":
            word = op.rest.split()[0]
            return int(word) if re.fullmatch(r"-?\d+", word) else word == "true"
        if name == "cmpi":
            return getattr(operator, op.rest.split(",")[0].strip(" s"))(*given)
        if dialect == "arith":
            return ARITHMETIC[name](*given)
        if name in IGNORED or dialect == "builtin":
            return None
        method = "flag" if "_flag" in name else re.sub(r"^ai._|_from_ai.|\w+\.", "", name)
        if hasattr(self, f"do_{method}"):
            return getattr(self, f"do_{method}")(op, *given)
        return self.compute(op, name, given)

    def compute(self, op, name, given):
        assert " outs(" in op.rest, f"{op.name} is unknown"
        *sources, target = [value for value in given if isinstance(value, Tile)]
        scratch = []
        if name in WITH_SCRATCH or (name == "trsqrt" and len(sources) == 2):
            tile = sources.pop()
            scratch = [] if self.a5 or name == "trsqrt" else [tile.place(tile.shape)]
        pipes = {"acc": "M", "left": "MTE1", "right": "MTE1"}
        pipe = "S" if name == "tci" else pipes.get(target.space, "V")
        reads, written = [tile.place() for tile in sources], target.place()
        if name == "textract":
            reads = [sources[0].place(target.valid, [max(at, 0) for at in given[1:3]])]
        elif name == "tfillpad":
            written = target.place(target.shape)
        elif name == "tmov":
            extents = (*map(min if pipe == "V" else max, sources[0].valid, target.valid),)
            reads, written = [sources[0].place(extents)], target.place(extents)
        if name == "tdivs" and re.search(r"xi(16|32)", target.kind):
            # The scalar unit divides integers, after it has waited for the vector unit.
            self.access(op, "V", reads, [written])
            self.launch.events.append(Barrier(self.name, ("V",), ("S",)))
            pipe = "S"
        self.access(op, pipe, reads, [written, *scratch])

    def do_alloc_tile(self, op, address, *valid):
        return self.tile(op, address, valid)

    def do_alloc_multi_tile(self, op, address):
        return address

    def do_multi_tile_get(self, op, address, slot):
        return self.tile(op, address + slot * self.tile(op, 0).place().runs.size)

    def do_subview(self, op, whole, row, col, *valid):
        part = self.tile(op, 0, valid)
        room = map(operator.sub, whole.shape, part.valid)
        corner = (*map(operator.add, whole.corner, map(clamp, (row, col), room)),)
        return dataclasses.replace(whole, shape=part.shape, valid=part.valid, corner=corner)

    def do_set_validshape(self, op, tile, *valid):
        tile.valid = (*map(clamp, valid, tile.shape),)

    def do_addptr(self, op, pointer, offset):
        return pointer + offset * width_of(op.rest)

    def do_make_tensor_view(self, op, pointer, *numbers):
        rank = len(numbers) // 2
        return Window(pointer, numbers[:rank], numbers[rank:], width_of(op.rest))

    def do_partition_view(self, op, whole, *numbers):
        start = whole.pointer + whole.width * sum(map(operator.mul, numbers, whole.strides))
        sizes = (max(size, 0) for size in numbers[len(whole.shape) :])
        return whole._replace(pointer=start, shape=(*sizes,))

    def do_tload(self, op, window, tile):
        far, extents = window.paired_with(tile)
        padded = "pad=" in tile.kind and tile.place()
        self.access(op, "MTE2", [far], [tile.place(tile.shape if padded else extents)])

    def do_tstore(self, op, tile, window):
        far, extents = window.paired_with(tile)
        self.access(op, "FIX" if tile.space == "acc" else "MTE3", [tile.place(extents)], [far])

    def do_tput(self, op, far, near, stage):
        def hand_over(*pipes):
            self.launch.events += [
                Flag(self.name, sets, *pipes, None, op) for sets in (True, False)
            ]

        self.access(op, "MTE2", [near.place()], [stage.place(stage.shape)])
        hand_over("MTE2", "MTE3")
        self.access(op, "MTE3", [stage.place(stage.shape)], [far.place()])
        hand_over("MTE3", "MTE2")

    def scalar(self, op, pointer, offset):
        width = width_of(op.rest)
        return global_place(pointer + offset * width, bytes_runs(width))

    def do_load_scalar(self, op, pointer, offset):
        self.access(op, "S", [self.scalar(op, pointer, offset)])
        return 3 if re.search(r"-> u?i", op.rest) else 1

    def do_store_scalar(self, op, _, pointer, offset):
        self.access(op, "S", [], [self.scalar(op, pointer, offset)])

    def do_tgetval(self, op, tile, offset):
        self.access(op, "S", [tile.element(offset)])
        return 3 if re.search(r"outs : u?i", op.rest) else 1

    def do_tsetval(self, op, offset, _, tile):
        self.access(op, "S", [], [tile.element(offset)])

    def do_declare_local_array(self, op):
        return collections.defaultdict(int)

    def do_local_array_set(self, op, array, index, value):
        array[index] = value

    def do_local_array_get(self, op, array, index):
        return array[index]

    def do_flag(self, op, number=None):
        source, target, *named = re.findall(r"<(?:PIPE_|EVENT_ID)(\w+)>", op.rest)
        number = int(named[0]) if named else number
        self.launch.events.append(Flag(self.name, "set" in op.name, source, target, number, op))

    def do_barrier(self, op):
        pipe = re.search(r"PIPE_(\w+)", op.rest)[1]
        pipes = PIPES if pipe == "ALL" else (pipe,)
        self.launch.events.append(Barrier(self.name, pipes, pipes))

    def do_barrier_all(self, op):
        self.launch.events.append(Barrier(self.name, ("S", "MTE2", "MTE3", "FIX"), PIPES))

    def do_reserve_buffer(self, op):
        return op.number("base")

    def do_initialize_pipe(self, op, *_):
        self.slot_bytes = op.number("slot_size")
        self.depth = op.number("slot_num", 4 if op.number("dir_mask") == 3 else 8)

    def partners(self, op):
        others = [core.name for core in self.launch.cores if core.cube != self.cube]
        return others[:1] if self.a5 and not op.number("split") else others

    def channel(self, kind, op, source, target):
        # On A5 a FIFO that is not split has one vector end, whichever core uses it.
        if self.a5 and not op.number("split"):
            source, target = (end if end == "cube" else 0 for end in (source, target))
        return kind, source, target

    def send(self, channel, pipes):
        self.launch.pending[channel] += 1
        self.launch.events.append(Send(self.name, channel, pipes))

    def receive(self, channel, pipe=None):
        while not self.launch.pending[channel]:
            yield
        self.launch.pending[channel] -= 1
        pipes = (pipe,) if self.a5 and pipe else PIPES
        self.launch.events.append(Receive(self.name, channel, pipes))

    def slot(self, space, turn):
        return self.launch.buffers[space] + turn % self.depth * self.slot_bytes

    def meet(self, op, given):
        if op.name == "pto.syncall":
            for core in self.launch.cores:
                self.send(("all", self.name, core.name), PIPES)
            for core in self.launch.cores:
                yield from self.receive(("all", core.name, self.name))
            return None
        if "tpush" in op.name:
            return (yield from self.push(op, given[0]))
        pipe = "MTE2" if not self.a5 else "MTE1" if self.cube else "V"
        for other in self.partners(op):
            yield from self.receive(self.channel("full", op, other, self.name), pipe)
        tile = self.tile(op, self.slot("mat" if self.cube else "vec", self.pops), given)
        self.pops += 1
        if not self.a5:
            self.access(op, pipe, [], [tile.place()])
            for other in self.partners(op):
                self.send(self.channel("free", op, self.name, other), (pipe,))
        return tile

    def push(self, op, tile):
        pipe, space = ("FIX", "vec") if self.cube else ("MTE3", "mat")
        others, slots = self.partners(op), []
        for other in others * (self.pushes >= self.depth):
            yield from self.receive(self.channel("free", op, other, self.name), pipe)
        if self.a5 and tile.place():
            runs = bytes_runs(tile.place(tile.shape).runs.size // len(others))
            slots = [Place((core, space), self.slot(space, self.pushes), runs) for core in others]
        self.pushes += 1
        self.access(op, pipe, [tile.place()], slots)
        for other in others:
            self.send(self.channel("full", op, self.name, other), (pipe,))

    def do_tfree(self, op):
        for other in self.partners(op) * self.a5:
            pipes = ("S", "MTE1" if self.cube else "V")
            self.send(self.channel("free", op, self.name, other), pipes)
