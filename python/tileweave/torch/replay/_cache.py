"""Transformers' cache, kept in pages."""

import copy
import inspect
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache, GenerationMixin

from tileweave.torch.replay._pages import Layout, Pages, Sequence
from tileweave.torch.replay._program import Feed, Program
from tileweave.torch.replay._states import is_recurrent, joined

_PARAMETERS = inspect.signature(GenerationMixin.prepare_inputs_for_generation).parameters
#: What this release of Transformers calls a cache, as an argument and in an output.
CACHE = "cache" if "cache" in _PARAMETERS else "past_key_values"


class PagedCache(DynamicCache):
    """A batch of sequences that are padded on the left. The padding takes no memory.

    Whatever asks for its `layers`, as an eager forward pass does, turns it into a DynamicCache.
    """

    is_compileable = False
    is_croppable = True

    pages: Pages
    sequences: list[Sequence]
    #: For each sequence, the column of its first token.
    starts: list[int]
    columns: int
    _empty_layers: list[Any]

    @classmethod
    def adopt(cls, cache: Any, layout: Layout) -> None:
        """Changes an empty DynamicCache in place, since its maker may look at it afterwards."""
        cache.__class__ = cls
        cache._empty_layers = vars(cache).pop("layers")
        cache.pages, cache.sequences, cache.starts, cache.columns = Pages(layout), [], [], 0

    def __getattr__(self, name: str) -> Any:
        if name != "layers":
            raise AttributeError(name)
        self.make_dense()
        return self.layers

    def make_dense(self) -> None:
        fields, columns = vars(self), self.columns
        slabs = self.pages.read(self.sequences, self.starts, columns)
        layers = sorted(self.pages.layout.layers)
        fields["layers"] = fields.pop("_empty_layers")
        if states := [each.state for each in self.sequences if each.state]:
            held = joined(states).layers
            for layer in held:
                if hasattr(layer, "cumulative_length_linear"):
                    layer.cumulative_length_linear.fill_(columns)
            pairs = zip(held, self.layers or held, strict=True)
            self.layers = [new if is_recurrent(new) else old for new, old in pairs]
        for name in ("pages", "sequences", "starts", "columns"):
            del fields[name]
        self.__class__ = DynamicCache  # type: ignore[assignment]
        for layer, (keys, values) in layers if columns else ():
            self.update(slabs[keys], slabs[values], layer)

    def __reduce_ex__(self, protocol: Any) -> Any:
        dense = copy.deepcopy(self)
        dense.make_dense()
        return object.__new__, (DynamicCache,), vars(dense)

    def __deepcopy__(self, memo: dict[int, Any]) -> "PagedCache":
        other = object.__new__(PagedCache)
        vars(other).update(copy.deepcopy(vars(self), memo))
        return other

    def __repr__(self) -> str:
        return f"PagedCache(sequences={len(self.sequences)}, length={self.columns})"

    def __len__(self) -> int:
        return len(self._empty_layers) or len(self.pages.layout.layers) * bool(self.columns)

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return self.columns

    def activate_past_recording(self, **options: Any) -> None:
        for layer in self._empty_layers:
            if hasattr(layer, "activate_past_recording"):
                layer.activate_past_recording(**options)
        if self.pages.layout.has_states:  # Only their own layers can take tokens back.
            self.make_dense()
            self.activate_past_recording(**options)

    def can_remove(self, count: int) -> bool:
        return not self.pages.layout.has_states and all(
            self.pages.can_crop(sequence, max(self.columns - count - start, 0))
            for sequence, start in zip(self.sequences, self.starts, strict=True)
        )

    def crop(self, tokens_to_remove: int) -> None:
        if tokens_to_remove > 0 or self.pages.layout.has_states:
            return super().crop(tokens_to_remove)
        if not self.can_remove(-int(tokens_to_remove)):
            raise ValueError(
                f"cannot crop {-tokens_to_remove} of this cache's {self.columns} tokens: its "
                f"layers with a window of {self.pages.layout.window} have dropped what was before"
            )
        self.columns = max(self.columns + int(tokens_to_remove), 0)
        self.starts = [min(start, self.columns) for start in self.starts]
        for sequence, start in zip(self.sequences, self.starts, strict=True):
            self.pages.crop(sequence, min(sequence.length, self.columns - start))
        return None

    def reset(self) -> None:
        self.pages, self.sequences, self.starts, self.columns = Pages(self.pages.layout), [], [], 0

    def reorder_cache(self, beam_idx: Tensor) -> None:
        old, rows = self.sequences, beam_idx.tolist()
        self.sequences = [self.pages.fork(old[row]) for row in rows]
        self.starts = [self.starts[row] for row in rows]
        for sequence in old:
            self.pages.crop(sequence, 0)

    def starts_after(
        self, mask: Tensor | None, shape: tuple[int, ...], kept: int
    ) -> list[int] | None:
        """Those that it would have with so many more tokens, unless the mask has other holes."""
        rows, columns = shape[0], self.columns + shape[1]
        if mask is None:
            starts = [0] * rows
        elif mask.shape != (rows, columns) or (mask[:, :-1].bool() > mask[:, 1:].bool()).any():
            return None
        else:
            starts = (columns - mask.count_nonzero(1)).tolist()
        is_same = not self.columns or [min(x, self.columns) for x in starts] == self.starts
        return starts if is_same and max(starts) <= columns - kept else None

    def run(
        self, program: Program, ids: Tensor, positions: Tensor, starts: list[int], kept: int
    ) -> Tensor:
        """The logits of the last `kept` columns."""
        if not self.columns:
            self.sequences = [Sequence() for _ in starts]
        feeds = []
        rows = zip(self.sequences, ids.tolist(), positions.tolist(), starts, strict=True)
        for sequence, tokens, places, start in rows:
            padding = max(start - self.columns, 0)
            feeds.append(Feed(sequence, tokens[padding:], places[padding:], kept))
        logits = program.run(self.pages, feeds)
        self.starts, self.columns = starts, self.columns + ids.shape[1]
        return torch.from_numpy(logits).view(len(starts), kept, -1).to(program.graph.logits_type)
