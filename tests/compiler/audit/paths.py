"""Copies of a kernel that take other paths. What is added to a line keeps that line's number."""

import random
import re

NUMBERS = [0, 1, 2, 3, 4] * 4 + [5, 8, 9, 16, 17, 64, 100, 128, 129, 256, 300, 1024]
IDENTITIES = ("subblock_idx", "block_idx", "block_num")
# Enough to go round a FIFO of 8 slots.
MOST_TRIPS = 10


def with_identities(lines, source):
    """Gives back the names by which the simulator knows a core's own numbers."""
    signatures = iter(re.findall(r"func\.func [^{]*", source))
    names = {}
    for line in lines:
        if "func.func" in line:
            arguments = enumerate(re.findall(r"%(\w+)", next(signatures)))
            names = {f"%arg{i}": f"%{n}" for i, a in arguments for n in IDENTITIES if f"_{n}" in a}
        yield re.sub(r"%arg\d+", lambda name, names=names: names.get(name[0], name[0]), line)


class Path:
    """`edited[i]` has the lines that stand for line i."""

    def __init__(self, lines, module, seed, scalars=None):
        self.rng = rng = random.Random(seed)
        self.lines, self.module = lines, module
        self.edited = [[line] for line in lines]
        scalars = scalars or {}
        self.most_trips = MOST_TRIPS if scalars else rng.choice([3, 5, MOST_TRIPS])
        by_position = rng.choices(NUMBERS, k=64)
        in_memory = [3] if scalars else rng.choice([NUMBERS, [rng.choice(NUMBERS)]])
        # The branches by which the vector cores part ways. If they did not, they would race.
        self.parting, own = set(), set()
        for op, _ in module.walk():
            line = lines[op.line]
            own -= set(op.results)
            if op.name.startswith(("arith.", "scf.if")) and own & set(op.operands):
                own |= set(op.results)
                self.parting.add(op.line)
            own.add("%subblock_idx")
            if op.name == "func.func" and "private" not in line:
                self.edited[op.line] = [re.sub(r"%arg(\d+): (index|i\d+)", r"%unused\1: \2", line)]
                for position, kind in re.findall(r"%arg(\d+): (index|i\d+)", line):
                    value = scalars.get(int(position), by_position[int(position)])
                    self.edited[op.line].append(constant(f"%arg{position}", value, kind))
            elif re.search(r"(load_scalar|tgetval|fptosi).* i32$", line):
                self.edited[op.line] = [
                    line.replace(op.results[0], f"%unused_{op.line}", 1),
                    constant(op.results[0], rng.choice(in_memory), "i32"),
                ]
            elif op.name == "scf.for":
                self.limit(op, self.most_trips)

    def limit(self, loop, trips, exactly=False):
        _, first, end, step = loop.operands[:4]
        name = f"%end_{loop.line}"
        self.edited[loop.line] = [
            constant(f"{name}_trips", trips, "index"),
            f"{name}_length = arith.muli {name}_trips, {step} : index",
            f"{name}_most = arith.addi {first}, {name}_length : index",
            f"{name} = arith.minsi {name}_most, {name + '_most' if exactly else end} : index",
            self.lines[loop.line].replace(f" to {end} ", f" to {name} "),
        ]

    def decide(self, branch, holds):
        if branch.line in self.parting:
            return
        self.edited[branch.line] = [
            f"%holds_{branch.line} = arith.constant {str(holds).lower()}",
            re.sub(r"scf.if \S+", f"scf.if %holds_{branch.line}", self.lines[branch.line]),
        ]

    def force(self, around):
        """Overrules some conditions, trip counts and valid extents, and enters `around`."""
        share, full = self.rng.choice([0, 0.1, 0.3, 1]), self.rng.random() < 0.5
        bias = self.rng.choice([0.7, 1])
        for op, _ in self.module.walk():
            if op.name == "scf.if" and self.rng.random() < share:
                self.decide(op, self.rng.random() < bias)
            elif op.name == "scf.for" and self.rng.random() < share:
                trips = self.rng.choice([0, 1, 3, 5]) if bias < 1 else self.most_trips
                self.limit(op, trips, exactly=True)
            elif op.name == "pto.alloc_tile" and "valid_row" in op.rest and full:
                extents = re.search(r"(\d+)x(\d+)x", op.rest).groups()
                names = f"%rows_{op.line}", f"%cols_{op.line}"
                valid = "valid_row = {} valid_col = {}"
                self.edited[op.line] = [
                    *map(constant, names, extents, ["index"] * 2),
                    re.sub(valid.format(r"\S+", r"\S+"), valid.format(*names), self.lines[op.line]),
                ]
        for op, region in around:
            if op.name == "scf.if":
                self.decide(op, region == 0)
            elif op.name == "scf.for":
                self.limit(op, self.most_trips, exactly=True)

    def text(self):
        """The lines, and where the last one for each line of the original is."""
        lines, moved = [], []
        for group in self.edited:
            lines += group
            moved.append(len(lines) - 1)
        return lines, moved


def constant(name, value, kind):
    return f"{name} = arith.constant {value} : {kind}"
