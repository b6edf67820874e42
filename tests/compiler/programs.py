"""Random programs, each with the NumPy code that runs it in order."""

import random

import numpy as np

from tile_kernels import Kernel

ROWS = 16
SHAPE = (ROWS, ROWS)
TILE = "!pto.tile_buf<vec, 16x16xf32>"
RING = "!pto.multi_tile_buf<vec, 16x16xf32, count=3>"
# Of the tensors, in tiles.
HEIGHT = 8


class Program:
    """Each statement writes its text, and returns a function that does the same to a state."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.kernel = kernel = Kernel(self.rng.choice(["a3", "a5"]))
        numbers = np.random.default_rng(seed)
        shape = (HEIGHT * ROWS, ROWS)
        arrays = [numbers.integers(-2, 3, shape).astype(np.float32) for _ in range(3)]
        self.tensors = [kernel.tensor(array) for array in arrays]
        self.state = dict(zip(self.tensors, (array.copy() for array in arrays), strict=True))
        if seed % 4 == 0:
            kernel.arguments[2] = "arg1"
            self.state[self.tensors[2]] = self.state[self.tensors[1]]
        elif seed % 2:
            kernel.parameters = [f"{each} {{llvm.noalias}}" for each in kernel.parameters]
        self.bounds = []
        for _ in range(3):
            value = self.rng.choice([0, 1, 2, 3, 4])
            self.bounds.append(kernel.argument(value, "index"))
            self.state[self.bounds[-1]] = value
        self.counters, self.tiles = [], []
        self.ring = kernel.define("pto.alloc_multi_tile", RING)
        steps = [self.fill(*self.slot(kernel.constant(i), lambda _, i=i: i)) for i in range(3)]
        steps += [self.allocate() for _ in range(3)]
        steps += [self.block(self.rng.randint(6, 14), 0)]
        steps += [self.store(name, lambda state, name=name: state[name]) for name in self.tiles]
        self.state[self.ring] = np.zeros((3, *SHAPE), np.float32)
        for step in steps:
            step(self.state)

    def expected(self):
        return [self.state[tensor] for tensor in self.tensors]

    def arith(self, op, a, b):
        return self.kernel.define(f"arith.{op} {a}, {b}", "index")

    def number(self, modulus):
        """A number below the modulus that may depend on a loop."""
        shift = self.rng.randrange(modulus)
        if not self.counters or self.rng.random() < 0.2:
            return self.kernel.constant(shift), lambda _: shift
        counter = self.rng.choice(self.counters)
        moved = self.arith("addi", counter, self.kernel.constant(shift))
        return self.arith(
            "remsi", moved, self.kernel.constant(modulus)
        ), lambda state: (state[counter] + shift) % modulus

    def condition(self):
        name, value = self.number(self.rng.choice([2, 3]))
        if self.rng.random() < 0.4:
            bound = name = self.rng.choice(self.bounds)
            value = lambda state: state[bound]  # noqa: E731
        holds = self.kernel.define(f"arith.cmpi ne, {name}, {self.kernel.constant(1)}", "index")
        return holds, lambda state: value(state) != 1

    def slot(self, name, value):
        tile = self.kernel.define(
            f"pto.multi_tile_get {self.ring}[{name}]", TILE, f"{RING} -> {TILE}"
        )
        return tile, lambda state: state[self.ring][value(state)]

    def tile(self):
        kind, a, b = self.rng.random(), *self.rng.choices(self.tiles, k=2)
        if kind < 0.25:
            return self.slot(*self.number(self.rng.choice([2, 3])))
        if kind < 0.35:
            name, holds = self.condition()
            chosen = self.kernel.define(f"arith.select {name}, {a}, {b}", TILE)
            return chosen, lambda state: state[a if holds(state) else b]
        return a, lambda state: state[a]

    def window(self, tensor):
        if self.counters and self.rng.random() < 0.6:
            counter, shift = self.rng.choice(self.counters), self.rng.randrange(4)
            index = self.arith("addi", counter, self.kernel.constant(shift))
            value = lambda state: state[counter] + shift  # noqa: E731
        else:
            index, value = self.number(HEIGHT)
        row = self.arith("muli", index, self.kernel.constant(ROWS))
        return self.kernel.window(tensor, [row, 0], SHAPE), lambda state: state[tensor][
            ROWS * value(state) :
        ][:ROWS]

    @staticmethod
    def assigning(target, function, *sources):
        return lambda state: np.copyto(
            target(state), function(*(source(state) for source in sources))
        )

    def fill(self, name, tile):
        self.kernel.op("texpands", [self.kernel.constant(1.0, "f32")], [name])
        return self.assigning(tile, lambda: 1)

    def allocate(self):
        name = self.kernel.define("pto.alloc_tile", TILE)
        load = self.load(name, lambda state: state[name])
        self.tiles.append(name)

        def step(state):
            state[name] = np.zeros(SHAPE, np.float32)
            load(state)

        return step

    def load(self, name, tile):
        window, part = self.window(self.rng.choice(self.tensors))
        self.kernel.op("tload", [window], [name])
        return self.assigning(tile, np.copy, part)

    def store(self, name, tile):
        window, part = self.window(self.rng.choice(self.tensors[1:]))
        self.kernel.op("tstore", [name], [window])
        return self.assigning(part, np.copy, tile)

    def combine(self):
        (a, x), (b, y), (d, z) = self.tile(), self.tile(), self.tile()
        op, function = self.rng.choice(
            [("tmax", np.maximum), ("tmin", np.minimum), ("tsub", np.subtract)]
        )
        self.kernel.op(op, [a, b], [d])
        return self.assigning(z, function, x, y)

    def quarter(self):
        name, tile = self.tile()
        (i, row), col = self.number(2), self.rng.choice([0, 8])
        kind = "!pto.tile_buf<vec, 8x8xf32>"
        offsets = f"{self.arith('muli', i, self.kernel.constant(8))}, {self.kernel.constant(col)}"
        part = self.kernel.define(
            f"pto.subview {name}[{offsets}] sizes [8, 8]", kind, f"{TILE} -> {kind}"
        )
        self.kernel.op("tadds", [part, self.kernel.constant(1.0, "f32")], [part])
        view = lambda state: tile(state)[8 * row(state) :][:8, col : col + 8]  # noqa: E731
        return self.assigning(view, lambda x: x + 1, view)

    def element(self):
        (a, x), (d, z), i = self.tile(), self.tile(), self.rng.randrange(ROWS)
        offset = self.kernel.constant(i)
        value = self.kernel.define(f"pto.tgetval ins({a}, {offset} : {TILE}, index) outs", "f32")
        self.kernel.op("tsetval", [offset, value], [d])
        return self.assigning(lambda state: z(state)[0, i : i + 1], lambda x: x[0, i], x)

    def product(self):
        kernel, factors = self.kernel, []
        for space in ("left", "right"):
            window, part = self.window(self.tensors[0])
            staged, tile = (
                kernel.tile(SHAPE, np.float32, "mat"),
                kernel.tile(SHAPE, np.float32, space),
            )
            kernel.op("tload", [window], [staged])
            kernel.op("tmov", [staged], [tile])
            factors.append((tile, part))
        total = kernel.tile(SHAPE, np.float32, "acc")
        kernel.op("tmatmul", [name for name, _ in factors], [total])
        window, part = self.window(self.rng.choice(self.tensors[1:]))
        kernel.op("tstore", [total], [window])
        return self.assigning(part, np.matmul, *(factor for _, factor in factors))

    def loop(self, depth):
        kernel, trips = self.kernel, self.rng.randrange(5)
        bound = self.rng.choice([*self.bounds, kernel.constant(trips)])
        counter, zero, one = f"%i{next(kernel.counter)}", kernel.constant(0), kernel.constant(1)
        plain = self.rng.random() < 0.85
        if plain:
            kernel.lines.append(f"scf.for {counter} = {zero} to {bound} step {one} {{")
        else:
            kernel.lines.append(
                f"{counter}_end = scf.while ({counter}_now = {zero}) : (index) -> index {{\n"
                f"{counter}_more = arith.cmpi slt, {counter}_now, {bound} : index\n"
                f"scf.condition({counter}_more) {counter}_now : index\n"
                f"}} do {{\n^bb0({counter}: index):"
            )
        self.counters.append(counter)
        body = self.block(self.rng.randint(1, 6), depth + 1)
        self.counters.pop()
        kernel.lines.append(
            "}" if plain else f"scf.yield {self.arith('addi', counter, one)} : index\n}}"
        )

        def step(state):
            for trip in range(state.get(bound, trips)):
                state[counter] = trip
                body(state)

        return step

    def branch(self, depth):
        name, holds = self.condition()
        self.kernel.lines.append(f"scf.if {name} {{")
        first = self.block(self.rng.randint(1, 4), depth + 1)
        count = self.rng.randrange(3)
        if count:
            self.kernel.lines.append("} else {")
        second = self.block(count, depth + 1)
        self.kernel.lines.append("}")
        return lambda state: (first if holds(state) else second)(state)

    def block(self, count, depth):
        leaves = [
            lambda: self.load(*self.tile()),
            lambda: self.store(*self.tile()),
            self.combine,
        ] * 2
        leaves += [self.quarter, self.element, self.product, self.allocate]
        nested = [lambda: self.loop(depth), lambda: self.loop(depth), lambda: self.branch(depth)]
        visible = len(self.tiles)
        steps = [self.rng.choice(leaves + nested * (depth < 3))() for _ in range(count)]
        del self.tiles[visible:]
        return lambda state: [step(state) for step in steps]

    def text(self):
        """A tile that is live throughout leaves so little room that the others must share."""
        kernel = self.kernel
        rows = {"a3": 192, "a5": 248}[kernel.arch] - self.rng.choice([18, 24, 64])
        ballast = f"!pto.tile_buf<vec, {rows}x256xf32, valid=0x0>"
        use = f"pto.tneg ins(%ballast : {ballast}) outs(%ballast : {ballast})"
        kernel.lines = [f"%ballast = pto.alloc_tile : {ballast}", use, *kernel.lines, use]
        return kernel.text()
