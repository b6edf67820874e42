"""Runs steps: any tokens of any sequences, each of which sees only its own past."""

import array
import threading
from collections.abc import Sequence as Numbers
from typing import Any, NamedTuple

import numpy as np
import torch

from tileweave.torch.replay import _fusion, _passes
from tileweave.torch.replay._arena import CAPACITY
from tileweave.torch.replay._attention import PAGE, TILE
from tileweave.torch.replay._calls import Batch, EagerCall, Span, batches
from tileweave.torch.replay._graph import Attention, Call, Graph
from tileweave.torch.replay._lowering import Lowering, Variables
from tileweave.torch.replay._pages import Layout, Pages, Sequence

# Fewer tokens of a sequence are attended to one by one, with a tile of heads.
_LEAST_TILE = 12
# A native call returns after so many milliseconds, since only then can Python handle Ctrl-C.
_SLICE = 50


class Feed(NamedTuple):
    sequence: Sequence
    tokens: Numbers[int]
    positions: Numbers[int]
    #: Of how many last tokens the logits are wanted.
    kept: int


class Program:
    def __init__(self, graph: Graph, cache_type: torch.dtype, config: Any) -> None:
        attentions = [node.op for node in graph.nodes if isinstance(node.op, Attention)]
        keys = frozenset(x.keys for x in attentions) - {x.values for x in attentions}
        has_states = any(isinstance(node.op, Call) and node.op.has_state for node in graph.nodes)
        layers = tuple(graph.layers.items())
        whole = {slab for x in attentions if x.window is None for slab in (x.keys, x.values)}
        windowed = frozenset(slab for x in attentions for slab in (x.keys, x.values)) - whole
        window = max((x.window or 0 for x in attentions), default=0)
        self.layout = Layout(
            cache_type, tuple(graph.slabs), keys, layers, has_states, windowed, window
        )
        self._config = config
        _passes.select_early(graph)
        _passes.join_products(graph)
        _fusion.fuse(graph)
        self.graph = graph
        #: All that decides which collective calls it makes.
        self.outline = [x for node in graph.nodes if (x := _passes.outline_of(node.op))]
        with torch.inference_mode(False):
            self._lowered = lowered = Lowering(graph, self.layout)
            self._logits = lowered.arena.matrix(*graph.outputs).numpy()
            inputs = *(lowered.arena.tensor(x)[0] for x in graph.inputs), lowered.slots
            # NumPy's own assignment is ten times as slow while the CPU's caches are cold.
            self._inputs = [x.numpy().data for x in (*inputs, lowered.kept)]
            self._parts = array.array("f")
        self._lock = threading.Lock()

    def run(self, pages: Pages, feeds: list[Feed]) -> Any:
        """An array of the wanted logits. If it raises, sequences are as they were, or spoilt."""
        pages.require_whole()
        lengths = [feed.sequence.length for feed in feeds]
        pages.extend([(feed.sequence, len(feed.tokens)) for feed in feeds])
        try:
            logits = [self._step(pages, chunk) for chunk in _chunks(feeds)]
        except BaseException:
            pages.is_spoilt = self.layout.has_states
            for feed, length in zip(feeds, lengths, strict=True):
                pages.is_spoilt |= not pages.can_crop(feed.sequence, length)
                pages.crop(feed.sequence, length)
            raise
        return logits[0] if len(logits) == 1 else np.concatenate(logits)

    def _step(self, pages: Pages, feeds: list[Feed]) -> Any:
        inputs = tokens, positions, slots, kept = [array.array(x.format) for x in self._inputs]
        table, tiles, singles = array.array("i"), array.array("i"), array.array("i")
        tile_keys = single_keys = most = 0
        spans: list[Span] = []
        for sequence, new, where, wanted in feeds:
            t, count, first, own = len(tokens), len(new), sequence.length, sequence.pages
            tokens.fromlist([*new])
            positions.extend(where)
            slots.extend([own[at // PAGE] * PAGE + at % PAGE for at in range(first, first + count)])
            kept.extend(range(t + count - wanted, t + count))
            if self.layout.windowed:
                pages.forget_behind_window(sequence)
            if count < _LEAST_TILE:
                for i in range(count):
                    singles.extend((t + i, 1, first + i, len(table)))
                single_keys += count * (first + count)
                most = max(most, len(own))
            else:
                # The last see the most keys, and the threads should not end with them.
                for i in reversed(range(0, count, TILE)):
                    tiles.extend((t + i, min(TILE, count - i), first + i, len(table)))
                tile_keys += count * (first + count)
            table.extend(own)
            spans.append((sequence, t, count))
            sequence.length += count
        alone = len(singles) // 4
        split = alone if most > 1 and alone < torch.get_num_threads() * 2 - 2 else 0
        pitch = most * self._lowered.part_size
        with self._lock:
            if split * pitch > len(self._parts):
                self._parts = array.array("f", [0]) * (2 * split * pitch)
            for place, values in zip(self._inputs, inputs, strict=True):
                place[: len(values)] = values
            variables = Variables(
                tokens=len(tokens),
                kept=len(kept),
                cache=pages.address,
                pages=len(pages),
                table=table.buffer_info()[0],
                entries=len(table),
                tiles=len(tiles) // 4,
                tile_work=tiles.buffer_info()[0],
                tile_keys=tile_keys,
                single_work=singles.buffer_info()[0],
                single_keys=single_keys,
                whole=alone - split,
                split=split,
                parts=most,
                part_memory=self._parts.buffer_info()[0],
            )
            self._run_parts(variables, spans)
            return self._logits[: len(kept)].copy()

    def _run_parts(self, variables: Variables, spans: list[Span]) -> None:
        calls = batches(spans, self._config) if self.layout.has_states else []
        for part in self._lowered.parts:
            if not isinstance(part, EagerCall):
                node = 0
                while node is not None:
                    node = part.run(variables, node, _SLICE)
            elif part.kind.has_state:
                for call in calls:
                    part.run(call)
            elif count := variables.tokens if part.sees_all else variables.kept:
                part.run(Batch(None, 0, count))


def _chunks(feeds: list[Feed]) -> list[list[Feed]]:
    chunks, room = [list[Feed]()], CAPACITY
    for sequence, tokens, positions, kept in feeds:
        while len(tokens) > room:
            if room:
                own = max(kept - (len(tokens) - room), 0)
                chunks[-1].append(Feed(sequence, tokens[:room], positions[:room], own))
                tokens, positions, kept = tokens[room:], positions[room:], kept - own
            chunks.append([])
            room = CAPACITY
        chunks[-1].append(Feed(sequence, tokens, positions, kept))
        room -= len(tokens)
    return chunks
