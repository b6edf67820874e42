"""Which accesses of a run must come before which, and whether its sync sees to that."""

import collections
from typing import NamedTuple

from audit.places import Place
from audit.text import Op

PIPES = ("S", "V", "M", "MTE1", "MTE2", "MTE3", "FIX")
LONG_VECTOR_BYTES = 4096


class Access(NamedTuple):
    core: object
    pipe: str
    op: Op
    reads: tuple[Place, ...]
    writes: tuple[Place, ...]


class Flag(NamedTuple):
    core: object
    sets: bool
    source: str
    target: str
    number: object
    op: Op


class Barrier(NamedTuple):
    core: object
    drained: tuple
    waiting: tuple


class Send(NamedTuple):
    core: object
    channel: tuple
    drained: tuple


class Receive(NamedTuple):
    core: object
    channel: tuple
    waiting: tuple


def hardware_orders(earlier, written, later, place):
    """The two cases in which a pipe needs no barrier against its own write."""
    if (earlier.core, earlier.pipe) != (later.core, later.pipe):
        return False
    if earlier.op.name == later.op.name == "pto.tload":
        return written.span()[0] == place.span()[0]
    same = written.span() == place.span() and written.runs.size == place.runs.size
    return later.pipe == "V" and same and place.runs.size >= LONG_VECTOR_BYTES


class Order:
    def __init__(self, events, arch):
        self.events = events
        self.in_order = {"S", "V"} if arch == "a5" else {"S"}
        # By the number of an access: for each lane, the last one there that it must follow.
        self.needs = {}
        # By memory, by whether they write, and by place and lane: the last access.
        seen = collections.defaultdict(lambda: ({}, {}))
        for number, later in enumerate(events):
            if not isinstance(later, Access):
                continue
            touches = [(place, False) for place in later.reads if place not in later.writes]
            touches += [(place, True) for place in later.writes]
            needs = self.needs[number] = {}
            for place, writes in touches:
                for wrote in (True, False) if writes else (True,):
                    for (other, lane), last in seen[place.memory][wrote].items():
                        if (
                            last > needs.get(lane, -1)
                            and place.overlaps(other)
                            and not (wrote and hardware_orders(events[last], other, later, place))
                        ):
                            needs[lane] = last
            for place, writes in touches:
                seen[place.memory][writes][place, (later.core, later.pipe)] = number

    def race(self, without=()):
        """The ops of the first two accesses that nothing orders, if the flags on those lines go."""
        # For each lane: the last access of each lane that it knows to be complete; its own last.
        known, issued = collections.defaultdict(dict), {}
        messages = collections.defaultdict(collections.deque)

        def learn(knowledge, news):
            for lane, number in news.items():
                knowledge[lane] = max(knowledge.get(lane, -1), number)

        def finished(core, pipes):
            news = {}
            for lane in ((core, pipe) for pipe in pipes):
                learn(news, {**known[lane], lane: issued.get(lane, -1)})
            return news

        def tell(core, pipes, news):
            # The scalar unit issues the ops of all pipes.
            for pipe in PIPES if "S" in pipes else pipes:
                learn(known[core, pipe], news)

        for number, event in enumerate(self.events):
            match event:
                case Access(core, pipe):
                    if pipe in self.in_order:
                        known[core, pipe][core, pipe] = issued.get((core, pipe), -1)
                    for lane, last in self.needs[number].items():
                        if known[core, pipe].get(lane, -1) < last:
                            return self.events[last].op, event.op
                    issued[core, pipe] = number
                case Flag(core, sets, source, target, name, op) if op.line not in without:
                    queue = messages[core, source, target, name]
                    if sets:
                        queue.append(finished(core, [source]))
                    else:
                        tell(core, [target], queue.popleft())
                case Barrier(core, drained, waiting):
                    tell(core, waiting, finished(core, drained))
                case Send(core, channel, drained):
                    messages[channel].append(finished(core, drained))
                case Receive(core, channel, waiting):
                    tell(core, waiting, messages[channel].popleft())
        return None
