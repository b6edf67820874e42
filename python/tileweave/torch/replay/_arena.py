"""Gives a graph's buffers their memory. Those that are never alive together share theirs."""

import torch
from torch import Tensor

from tileweave.torch.replay._graph import Graph, View

#: The most tokens in a step. Longer prompts take several. A product has no taller tiles.
CAPACITY = 256
_ALIGNMENT = 64


class Arena:
    """Only what is written takes memory, so that a single token's logits cost a single row."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        lives = {view.buffer: [-1, -1] for view in graph.inputs}
        for at, node in enumerate(graph.nodes):
            for view in (*node.reads(), *node.writes()):
                if view.buffer not in graph.constants:
                    lives.setdefault(view.buffer, [at, at])[1] = at
        for view in graph.outputs:
            lives[view.buffer][1] = len(graph.nodes)
        self._offsets, size = self._place(lives)
        memory = torch.empty(size, dtype=torch.uint8)
        self._typed = {x: memory.view(x) for x in {graph.buffers[at].dtype for at in lives}}

    def _place(self, lives: dict[int, list[int]]) -> tuple[dict[int, int], int]:
        offsets, size = {}, _ALIGNMENT
        alive: list[tuple[int, int, int]] = []
        for index, (born, dies) in lives.items():
            dtype, width, per_token = self._graph.buffers[index]
            length = width * dtype.itemsize * (CAPACITY if per_token else 1)
            length += -length % _ALIGNMENT
            alive, offset = sorted(each for each in alive if each[2] >= born), 0
            for begin, end, _ in alive:
                if offset + length <= begin:
                    break
                offset = max(offset, end)
            alive.append((offset, offset + length, dies))
            offsets[index], size = offset, max(size, offset + length)
        return offsets, size

    def tensor(self, view: View) -> Tensor:
        """With room for the most tokens."""
        sizes = [size * CAPACITY if at == view.axis else size for at, size in enumerate(view.sizes)]
        if (constant := self._graph.constants.get(view.buffer)) is not None:
            return constant.as_strided(sizes, _strides(view, sizes), view.offset)
        dtype = self._graph.dtype_of(view)
        offset = self._offsets[view.buffer] // dtype.itemsize + view.offset
        return self._typed[dtype].as_strided(sizes, _strides(view, sizes), offset)

    def matrix(self, view: View) -> Tensor:
        """Of one that has a row for each token."""
        sizes, strides = (1, view.sizes[-1]), (view.strides[view.axis], view.strides[-1])
        return self.tensor(View(view.buffer, view.offset, sizes, strides, 0))


def _strides(view: View, sizes: list[int]) -> list[int]:
    """An axis of one element gets that of a dense tensor, for code that asks whether it is one."""
    strides, dense = list(view.strides), 1
    for at in reversed(range(len(sizes))):
        if sizes[at] <= 1:
            strides[at] = dense
        dense = max(strides[at] * sizes[at], 1)
    return strides
