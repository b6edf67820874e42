"""Takes each inserted pair of flags out in turn, and says what became of it."""

import re
from typing import NamedTuple

from audit.order import Flag, Order
from audit.paths import Path, with_identities
from audit.run import Launch, TooLongError
from audit.text import Op, parse
from programs import Program
from tile_kernels import SYNC, tileweave

CAUGHT = "caught"
OTHER_INPUTS = "caught with other inputs"
ALIASED = "caught where its pointers are one memory"
FORCED = "caught on a forced path"
REDUNDANT = "redundant on every path tried"
NOT_RUN = "on no path tried"
MISSED = "a race for the second checker alone"
DISPUTED = "a race for the simulator alone"


class Pair(NamedTuple):
    # Of its set and its wait, and of those that stand around its loop.
    lines: frozenset
    wait: Op
    around: tuple


def pipes_of(flag):
    return flag.rest.rpartition(",")[0]


def find_pairs(module):
    pairs, taken = [], set()

    def take(ops, name, wanted, same=lambda op: op.rest):
        found = next(
            op
            for op in ops
            if op.name.startswith(name) and same(op) == same(wanted) and op.line not in taken
        )
        taken.add(found.line)
        return found

    def sides(op, owner, region):
        at = [other.line for other in owner.regions[region]].index(op.line)
        return owner.regions[region][:at][::-1], owner.regions[region][at + 1 :]

    # The sets before a loop are in the order of its waits, so both are gone through backwards.
    waits = [(op, around) for op, around in module.walk() if "wait_flag" in op.name and op.reason]
    for wait, around in sorted(waits, key=lambda entry: (len(entry[1]), entry[0].line))[::-1]:
        before, after = sides(wait, *around[-1])
        distance = re.search(r"(an|\d) iterations? earlier", wait.reason)
        ops = [wait, take(after if distance else before, "pto.set_flag", wait)]
        for _ in range(int(distance[1].replace("an", "1")) if distance else 0):
            before, after = sides(around[-1][0], *around[-2])
            ops.append(take(before, "pto.set_flag", wait, pipes_of))
            ops.append(take(after, "pto.wait_flag", ops[-1]))
        pairs.append(Pair(frozenset(op.line for op in ops), wait, around))
    flags = {op.line for op, _ in module.walk() if "_flag" in op.name}
    assert sorted(line for pair in pairs for line in pair.lines) == sorted(flags)
    return pairs


class Audit:
    def __init__(self, path, flags, arguments=None):
        """`arguments` has scalars by position. Without them, the simulator makes some up."""
        text = tileweave("compile", path, *flags, "--explain-sync", "--emit-pto-ir").stdout
        self.flags = [flag for flag in flags if "sync" not in flag]
        self.lines = list(with_identities(text.splitlines(), path.read_text()))
        self.module = parse(self.lines)
        self.pairs = find_pairs(self.module)
        self.words = [f"--arg={at}={value}" for at, value in (arguments or {}).items()]
        said = self.simulate(self.lines, (), self.words)
        assert "error: race" not in said, said
        made_up = re.findall(r"argument (\d+).* is made up: (\d+)", said)
        self.scalars = arguments or {-1: 0, **{int(at): int(value) for at, value in made_up}}
        self.verdicts = dict.fromkeys((pair.lines for pair in self.pairs), NOT_RUN)
        # How often both checkers have judged a removal, and where they differed.
        self.compared, self.disputes = 0, []

    def simulate(self, lines, without, words=()):
        text = "\n".join("" if i in without else line for i, line in enumerate(lines))
        result = tileweave("sim", "-", *self.flags, *words, input=text, status=None)
        return result.stdout + result.stderr

    def open_pairs(self):
        return [pair for pair in self.pairs if self.verdicts[pair.lines] in (NOT_RUN, REDUNDANT)]

    def compare(self, path, pairs, verdict):
        """Asks both checkers about the pairs that run, unless the path has a race as it is."""
        lines, moved = path.text()
        launch = Launch(parse(lines))
        try:
            order = Order(launch.run(), launch.arch)
        except TooLongError:
            return
        ran = {event.op.line for event in order.events if isinstance(event, Flag)}
        pairs = [pair for pair in pairs if moved[pair.wait.line] in ran]
        if not pairs or order.race():
            return
        if re.search(r"error: (?!deadlock|unbalanced)", self.simulate(lines, ())):
            return
        for pair in pairs:
            without = {moved[line] for line in pair.lines}
            expected, found = order.race(without), "error: race" in self.simulate(lines, without)
            self.compared += 1
            if found != bool(expected):
                self.verdicts[pair.lines] = DISPUTED if found else MISSED
                self.disputes.append((pair, expected, lines, without))
            elif self.verdicts[pair.lines] not in (CAUGHT, ALIASED):
                self.verdicts[pair.lines] = verdict if found else REDUNDANT

    def try_aliases(self):
        signature = next(
            line for line in self.lines if "func.func" in line and "private" not in line
        )
        pointers = re.findall(r"%arg(\d+): !pto.ptr<\w+>(?! \{llvm.noalias)", signature)
        words = self.words + [f"--arg={at}=arg{pointers[0]}" for at in pointers[1:]]
        pairs = [pair for pair in self.open_pairs() if " in gm: " in pair.wait.reason]
        if not pairs or "error:" in self.simulate(self.lines, (), words):
            return
        for pair in pairs:
            if "error: race" in self.simulate(self.lines, pair.lines, words):
                self.verdicts[pair.lines] = ALIASED

    def run(self, tries):
        for pair in self.pairs:
            if "error: race" in self.simulate(self.lines, pair.lines, self.words):
                self.verdicts[pair.lines] = CAUGHT
        self.try_aliases()
        self.compare(Path(self.lines, self.module, 0, self.scalars), self.pairs, OTHER_INPUTS)
        for seed in range(2 * tries):
            if not (pairs := self.open_pairs()):
                break
            path = Path(self.lines, self.module, seed)
            if seed >= tries:
                path.force(pairs[seed % len(pairs)].around)
            self.compare(path, pairs, FORCED if seed >= tries else OTHER_INPUTS)
        return self


def audit_program(seed, folder):
    program, path = Program(seed), folder / "program.pto"
    path.write_text(program.text())
    return Audit(path, SYNC, dict(list(enumerate(program.kernel.arguments))[3:]))
