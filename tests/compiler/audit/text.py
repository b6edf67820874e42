"""Printed IR, as a tree of lines."""

import dataclasses
import functools
import re

VALUE = r"%[\w#-]+"
LINE = re.compile(rf"\s*(?:((?:{VALUE}(?::\d+)?,? )+)= )?([\w.^]*)(.*)")


@dataclasses.dataclass
class Op:
    line: int
    name: str
    results: list
    # What follows the name, and the values in that.
    rest: str
    operands: list
    # Why the sync pass put it there.
    reason: str = ""
    regions: list = dataclasses.field(default_factory=list)

    def number(self, key, default=None):
        found = re.search(rf"\b{key} = (\d+)\b", self.rest)
        return int(found[1]) if found else default

    def walk(self, around=()):
        """Each op within, with the (op, number of the region) that enclose it."""
        for number, region in enumerate(self.regions):
            for op in region:
                yield op, (*around, (self, number))
                yield from op.walk((*around, (self, number)))


@functools.cache
def split(line):
    code, _, reason = line.partition(" {tileweave.reason = ")
    heads, name, rest = LINE.match(code).groups()
    results = []
    for head, count in re.findall(rf"({VALUE})(?::(\d+))?", heads or ""):
        results += [f"{head}#{i}" for i in range(int(count))] if count else [head]
    return name, results, rest, re.findall(VALUE, rest), reason


def parse(lines):
    """The module. Lines are counted from 0."""
    top = Op(-1, "", [], "", [], regions=[[]])
    stack = [top]
    for number, line in enumerate(lines):
        if line.lstrip().startswith("}"):
            if line.endswith("{"):
                stack[-1].regions.append([])
            else:
                stack.pop()
        elif line.strip():
            op = Op(number, *split(line))
            stack[-1].regions[-1].append(op)
            if line.endswith("{"):
                op.regions.append([])
                stack.append(op)
    return top.regions[0][0]
